"""plait.onnxruntime answers as ONNX Runtime does."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import plait
import plait.onnxruntime as ort
from onnx_files import assert_same, floats, parse
from processes import run_python

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEEDS = {"x": floats(2, 3), "words": np.array(["a"], object), "ids": np.array([[1, 2]])}


@pytest.fixture
def path(tmp_path):
    model = parse("""net (float[batch, 3] x, string[?] words, int64[1, 2] ids, float[3] bias)
                         => (float[batch, 3] y, int64[2, found] where, double[1, 2] real) {
        y = Add(x, bias)
        where = NonZero(y)
        real = Cast <to = 11> (ids)
    }""")
    model.graph.initializer.append(numpy_helper.from_array(floats(3), "bias"))
    model.producer_name, model.doc_string, model.model_version, model.domain = "me", "hi", 3, "org"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_descriptions_match(path):
    ours, theirs = ort.InferenceSession(path), onnxruntime.InferenceSession(path)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        got, want = (
            [(arg.name, arg.type, arg.shape) for arg in getattr(session, method)()]
            for session in (ours, theirs)
        )
        assert got == want
    for field in vars(ours.get_modelmeta()):
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)


@pytest.mark.parametrize("names", [None, [], ["real", "y"]])
@pytest.mark.parametrize("more", [{}, {"bias": floats(3, seed=1)}, {"x": [[1, 2, 3]]}])
def test_results_match(path, names, more):
    got = ort.InferenceSession(path.read_bytes()).run(names, FEEDS | more)
    assert_same(got, onnxruntime.InferenceSession(path).run(names, FEEDS | more))


def test_usual_options_and_providers(path, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CoreMLExecutionProvider", {}), CPU]
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ort.InferenceSession(str(path), sess_options=options, providers=providers)
    assert session.get_providers() == [CPU]
    optimized = onnxruntime.InferenceSession(options.optimized_model_filepath)
    assert_same(session.run(None, FEEDS, ort.RunOptions()), optimized.run(None, FEEDS))


@pytest.mark.cuda
def test_cuda_runs_the_model_if_it_comes_first(path):
    assert (ort.get_available_providers(), ort.get_device()) == ([CUDA, CPU], "GPU")
    session = ort.InferenceSession(path, providers=[CUDA])
    assert session.get_providers() == [CUDA, CPU]
    assert_same(session.run(None, FEEDS), onnxruntime.InferenceSession(path).run(None, FEEDS))
    session.set_providers([CPU, CUDA])
    assert session.get_providers() == [CPU]
    with pytest.warns(UserWarning, match="device 0"):
        session.set_providers([CUDA], [{"device_id": "1"}])
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize("missing", ["module", "driver"])
def test_without_cuda_the_cpu_runs_the_model(path, tmp_path, missing):
    if missing == "driver" and Path("/proc/driver/nvidia").exists():
        pytest.skip("there is a driver")
    printed = run_python(
        f"""
        import warnings, plait.backend, plait.onnxruntime as ort
        with warnings.catch_warnings(record=True) as caught:
            session = ort.InferenceSession(sys.argv[1], providers=["{CUDA}", "{CPU}"])
        assert session.get_providers() == ort.get_available_providers() == ["{CPU}"]
        assert ort.get_device() == "CPU" and not plait.backend.supports_device("CUDA")
        print(caught[0].message)
        """,
        onnx.load(path),
        PLAIT_CUDA_MODULE=str(tmp_path / "missing.so") if missing == "module" else "",
    )
    assert "CUDA is not available" in printed


def test_an_unknown_output_is_named(path):
    with pytest.raises(plait.Error, match="no output 'z'"):
        ort.InferenceSession(path).run(["z"], FEEDS)
