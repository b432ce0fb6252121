"""Collects the licences of the conda packages whose code is in an installed plait."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Their code is compiled into plait's own binaries. So is utfcpp's, which asks for no notice there.
COMPILED_IN = {"cli11", "eigen", "libgcc", "libstdcxx", "nanobind", "nlohmann_json"}
INSTALLED = re.compile(r"share/(licenses/|doc/[^/]+/LICEN[CS]E)")


def license_files(environment: Path, package: dict[str, Any]) -> list[Path]:
    """A package keeps them in the installer's cache, or else among its installed files."""
    unpacked = package.get("extracted_package_dir")
    cached = Path(unpacked, "info/licenses").rglob("*") if unpacked else []
    installed = (environment / name for name in package["files"] if INSTALLED.match(name))
    return sorted(path for path in (*cached, *installed) if path.is_file())


def copy_licenses(environment: Path, libraries: Iterable[Path], folder: Path) -> None:
    """Writes a file for each package, which starts with its name, version and licence."""
    bundled = {str(path.resolve().relative_to(environment.resolve())) for path in libraries}
    folder.mkdir(parents=True, exist_ok=True)
    for record in environment.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        if package["name"] not in COMPILED_IN and bundled.isdisjoint(package["files"]):
            continue
        heading = f"{package['name']} {package['version']}: {package['license']}\n"
        texts = [path.read_bytes() for path in license_files(environment, package)]
        if not texts:
            print(f"warning: the text of this licence is not at hand: {heading}", file=sys.stderr)
        (folder / f"{package['name']}.txt").write_bytes(b"\n".join([heading.encode(), *texts]))
