"""A custom op with a CUDA kernel of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checkout import BUILD, HEADERS, IS_INSTALLED, PREFIX, output_of

pytestmark = pytest.mark.cuda

# In a process of its own, since an op stays registered for good.
PROGRAM = """
import sys
import numpy as np
import plait
import pytest

plait.load_plugin(sys.argv[1])
for dtype in (np.float32, np.float16):
    b = plait.Builder()
    x, steps = b.input("x", dtype, [100]), b.input("steps", "int64", [])
    b.output("y", b.op("com.example.Rotate", [-x, steps + 1]) + x)
    session, x = plait.Session(b.build(), device="cuda"), np.arange(100).astype(dtype)
    # A replay would keep the number of steps that it was recorded with.
    for steps in range(5):
        y = session.run({"x": x, "steps": steps})["y"]
        np.testing.assert_array_equal(y, x - np.roll(x, steps + 1), strict=True)
    with pytest.raises(plait.Error, match="Rotate.*steps must be 0 or more, got -2"):
        session.run({"x": x, "steps": -3})
"""


def test_a_plugins_kernel_runs_on_the_device(is_emulated, tmp_path):
    """nvcc builds it even under the emulator, to show that it takes the public headers."""
    plugin = tmp_path / "libplugin.so"
    source = Path(__file__).with_name("cuda_plugin.cu")
    headers = [f"-I{folder}" for folder in HEADERS]
    options = ["-std=c++20", "-shared", "-Xcompiler=-fPIC", "-ccbin", shutil.which("g++")]
    output_of(nvcc(), *options, *headers, source, f"-L{PREFIX / 'lib'}", "-lplait", "-o", plugin)
    if is_emulated:
        plugin = BUILD / "lib" / "libcuda_plugin_emulated.so"
    subprocess.run([sys.executable, "-c", PROGRAM, plugin], check=True)


def nvcc():
    if IS_INSTALLED:
        return shutil.which("nvcc") or pytest.skip("there is no nvcc")
    settings = (BUILD / "CMakeCache.txt").read_text()
    return settings.partition("CUDAToolkit_NVCC_EXECUTABLE:FILEPATH=")[2].partition("\n")[0]
