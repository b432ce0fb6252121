"""Names a wheel after the oldest glibc that can run it. usage: tag_wheel.py WHEEL

auditwheel would ask for a newer system: it takes the symbol versions that libplaitrt.so supplies
for the system's.
"""

import platform
import re
import subprocess
import sys
import zipfile

# glibc 2.34 is the first whose systems all have GCC 11's runtime, which bundle.py counts on.
OLDEST_MINOR_VERSION = 34


def main(wheel: str) -> None:
    minor = OLDEST_MINOR_VERSION
    with zipfile.ZipFile(wheel) as archive:
        for content in map(archive.read, archive.namelist()):
            if content.startswith(b"\x7fELF"):
                minor = max([minor, *map(int, re.findall(rb"\0GLIBC_2\.(\d+)", content))])
    tag = f"manylinux_2_{minor}_{platform.machine()}"
    subprocess.check_call(
        [sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag", tag, wheel]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
