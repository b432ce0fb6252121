"""The quick part of installing. `./dev try-installs` tries each way in full."""

import os
import re
import sys
from pathlib import Path

import plait
from checkout import BUILD, output_of

ASK_FOR_VERSION = """
import ctypes, sys
get_base = ctypes.CDLL(sys.argv[1]).OrtGetApiBase
get_base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p))
print(get_base()[1]().decode())
"""


def test_an_installed_plait_needs_nothing_of_the_environment(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert output_of(prefix / "bin/plait", "--version").split() == ["plait", plait.__version__]

    listing = output_of("ldd", "-r", prefix / "lib/libplait.so")
    assert f"{prefix}/lib" in listing
    assert not re.search(f"not found|undefined|{re.escape(os.environ['CONDA_PREFIX'])}", listing)

    if (BUILD / "lib/libplait_onnxruntime.so").exists():
        assert not list(prefix.rglob("*libonnxruntime*"))
        # Through a link, the library finds the rest of plait, and so has a version to give.
        (tmp_path / "libonnxruntime.so").symlink_to(prefix / "lib/libplait_onnxruntime.so")
        assert (
            output_of(sys.executable, "-c", ASK_FOR_VERSION, tmp_path / "libonnxruntime.so")[0]
            == "1"
        )


def test_the_package_leads_to_the_command_and_the_cmake_files():
    command = [sys.executable, "-m", "plait"]
    assert plait.__version__ in output_of(*command, "--version")
    assert Path(output_of(*command, "--cmake-dir").strip(), "plaitConfig.cmake").is_file()
