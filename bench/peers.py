"""The peers as PyPI has them today. The environment's own ONNX Runtime is the tests', and older."""

import ctypes
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait" / "bench"
WHEELS = FOLDER / f"peers-{sys.implementation.cache_tag}"
PACKAGES = {
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "onnxruntime-genai": "onnxruntime-genai",
}
CONVERTERS_NEED = ["sentencepiece"]


def install() -> None:
    """Install the newest releases, in a folder of their own."""
    options = ["--quiet", "--no-deps", "--upgrade", "--root-user-action=ignore", "--target", WHEELS]
    pip = [sys.executable, "-m", "pip", "install", *map(str, options)]
    subprocess.run([*pip, *PACKAGES.values(), *CONVERTERS_NEED], check=True, stdout=sys.stderr)


def versions() -> dict[str, str]:
    """Of each peer, by its name in the tables."""
    found = {each.name: each.version for each in metadata.distributions(path=[str(WHEELS)])}
    installed = {peer: found[package] for peer, package in PACKAGES.items() if package in found}
    return {**installed, "PyTorch": metadata.version("torch")}


def put_first() -> None:
    """Make imports find those releases."""
    # A wheel would load the system's C++ library, on which the environment's packages cannot run.
    if (library := Path(sys.prefix, "lib", "libstdc++.so.6")).exists():
        ctypes.CDLL(str(library))
    sys.path.insert(0, str(WHEELS))
