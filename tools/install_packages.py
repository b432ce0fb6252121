"""Installs conda-forge packages with py-rattler, on machines that have no conda.

usage: install_packages.py PREFIX SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import PrefixRecord, VirtualPackage, install, solve


async def main(prefix: Path, specs: list[str]) -> None:
    present = [PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await solve(
        ["conda-forge"], specs, locked_packages=present, virtual_packages=VirtualPackage.detect()
    )
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads may still call into Python while it shuts down, which aborts the process.
    os._exit(0)
