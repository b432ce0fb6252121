"""What pip calls to build plait from source: scikit-build-core, run by `./dev wheel`.

The compiler and the C++ libraries are not on PyPI, so the build has to happen in their environment.
"""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    settings = {"wheel.cmake": "false"}  # the system need not have CMake
    return str(build.prepare_metadata_for_build_wheel(metadata_directory, settings))


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if sys.platform != "linux" or sys.implementation.name != "cpython":
        sys.exit("plait needs Linux and CPython")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("plait has no build for free-threaded Python")
    # pip isolates this Python through PYTHONPATH, which must not reach the environment's Python.
    rattler = importlib.util.find_spec("rattler")
    variables = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(rattler.origin).parents[1]) if rattler and rattler.origin else "",
    }
    command = ["bash", "dev", "wheel", sysconfig.get_python_version(), wheel_directory]
    return Path(subprocess.check_output(command, env=variables, text=True).strip()).name
