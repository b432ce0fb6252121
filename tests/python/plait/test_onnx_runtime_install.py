"""With plait.onnxruntime in its place, `import onnxruntime` gives plait."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import plait
from checkout import output_of
from onnx_files import floats, parse
from processes import run_python

MODEL = parse("net (float[n, 32] x) => (float[n, 4] y) { y = MatMul(x, w) }")
MODEL.graph.initializer.append(numpy_helper.from_array(floats(32, 4), "w"))

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys
import onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

def engine():
    try:
        InferenceSession("absent.onnx", _pybind_state.SessionOptions())
    except NoSuchFile:
        return onnxruntime.InferenceSession.__module__.split(".")[0]

if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    assert importlib.util.find_spec("onnxruntime")
    for version in (onnxruntime.__version__, importlib.metadata.version("onnxruntime")):
        assert tuple(map(int, version.split("."))) >= (1, 20)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), hasattr(onnxruntime, "datasets"), sys.argv[1:])
"""


@pytest.mark.parametrize("has_real_package", [True, False])
def test_a_program_and_its_workers_run_on_plait(tmp_path, monkeypatch, has_real_package):
    (tmp_path / "app.py").write_text(PROGRAM)
    python = [sys.executable, "-B"]
    if not has_real_package:
        python.append("-S")
        for package in (np, plait):
            (tmp_path / package.__name__).symlink_to(Path(package.__file__).parent)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    printed = output_of(*python, "-m", "plait.onnxruntime", tmp_path / "app.py", "-x", "1")
    assert printed == f"plait plait {has_real_package} ['-x', '1']\n"


def test_modules_and_code_run_too_and_keep_their_status(tmp_path, monkeypatch):
    code = "import sys, onnxruntime; print(onnxruntime.__name__, sys.argv[1:]); sys.exit(3)"
    (tmp_path / "app.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    for start in (["-m", "app"], ["-c", code]):
        command = [sys.executable, "-m", "plait.onnxruntime", *start, "a"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (3, "plait.onnxruntime ['a']\n")


@pytest.mark.parametrize("before", ["", "import onnxruntime.quantization"])
def test_the_quantisers_come_from_the_real_package(tmp_path, before):
    run_python(
        f"""
        {before}
        import plait.onnxruntime
        plait.onnxruntime.install()
        plait.onnxruntime.install()
        import onnx
        from onnxruntime import InferenceSession, quantization
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
        assert InferenceSession is plait.onnxruntime.InferenceSession

        x = np.random.default_rng(0).standard_normal((8, 32), np.float32)
        class Reader(quantization.CalibrationDataReader):
            batches = [{{"x": x}}]
            def get_next(self):
                return self.batches.pop() if self.batches else None

        quantization.quantize_static(onnx.load(sys.argv[1]), sys.argv[2] + "/8.onnx", Reader())
        quantizer = MatMulNBitsQuantizer(onnx.load(sys.argv[1]), block_size=16)
        quantizer.process()
        onnx.save(quantizer.model.model, sys.argv[2] + "/4.onnx")
        exact, *rounded = (
            InferenceSession(path).run(None, {{"x": x}})[0]
            for path in (sys.argv[1], sys.argv[2] + "/8.onnx", sys.argv[2] + "/4.onnx")
        )
        assert all(0 < np.linalg.norm(y - exact) < 0.2 * np.linalg.norm(exact) for y in rounded)
        """,
        MODEL,
        tmp_path,
    )
    assert onnx.load(tmp_path / "4.onnx").graph.node[0].op_type == "MatMulNBits"
