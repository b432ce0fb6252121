"""plait.onnxruntime answers as ONNX Runtime does."""

import json
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

import plait
import plait.onnxruntime as ort
from onnx_files import assert_same, floats, parse
from plait.onnxruntime import _providers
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


@pytest.mark.parametrize("rate", [np.float32([2]), np.float32([[2]]), [2.0]])
def test_one_element_serves_as_a_scalar(rate):
    model = parse("net (float[2, 3] x, float rate) => (float[2, 3] y) { y = Mul(x, rate) }")
    feeds = {"x": FEEDS["x"], "rate": rate}
    got, want = (
        engine.InferenceSession(model.SerializeToString()).run(None, feeds)
        for engine in (ort, onnxruntime)
    )
    assert_same(got, want)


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


def on_both(program, *arguments):
    """What a function of the module gives, which has to be the same for ONNX Runtime's."""
    got, want = program(ort, *arguments), program(onnxruntime, *arguments)
    np.testing.assert_equal(got, want)
    return got


@pytest.mark.parametrize(
    "mistake",
    [
        lambda m, path: m.InferenceSession(path.with_name("absent")),
        lambda m, path: m.InferenceSession(b"\xff\xff no model"),
        lambda m, path: m.InferenceSession(path).run(["z"], FEEDS),
        lambda m, path: m.InferenceSession(path).run(None, FEEDS | {"z": floats(1)}),
        lambda m, path: m.InferenceSession(path).run(None, FEEDS | {"x": floats(2, 4)}),
        lambda m, path: m.InferenceSession(path).run(None, FEEDS | {"x": np.ones((2, 3))}),
        lambda m, path: m.InferenceSession(RESHAPE).run(None, {"x": floats(3)}),
    ],
)
def test_errors_have_the_same_classes(path, mistake):
    with pytest.raises(Exception) as theirs:  # noqa: B017
        mistake(onnxruntime, path)
    expected = getattr(ort.capi.onnxruntime_pybind11_state, theirs.type.__name__)
    with pytest.raises(expected) as ours:
        mistake(ort, path)
    assert isinstance(ours.value, plait.Error)


RESHAPE = parse(
    "net (float[n] x) => (float[2] y) <int64[1] two = {2}> { y = Reshape(x, two) }"
).SerializeToString()


def test_a_missing_input_is_a_value_error(path):
    with pytest.raises(ValueError, match="'words'.* is missing"):
        ort.InferenceSession(path).run(None, {"x": FEEDS["x"], "ids": FEEDS["ids"]})


def test_any_object_is_a_string():
    model = parse("net (string[n] x) => (string[n] y) { y = Identity(x) }").SerializeToString()
    feeds = {"x": np.array(["a", None, np.nan, 3], object)}
    on_both(lambda m: m.InferenceSession(model).run(None, feeds))


def test_values():
    def program(m):
        array = floats(2, 3)
        value = m.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(floats(2, 3, seed=1))
        bits = np.uint16([0x3F80])
        values = [
            value,
            m.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64),
            m.OrtValue.ortvalue_from_shape_and_type([4], onnx.TensorProto.FLOAT16, "cpu", 0),
            m.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16),
            m.OrtValue.from_dlpack(torch.ones(2, dtype=torch.int32)),
        ]
        questions = "shape data_type element_type device_name tensor_size_in_bytes is_tensor"
        answers = [getattr(v, question)() for v in values for question in questions.split()]
        shared = value.data_ptr() == array.ctypes.data == torch.from_dlpack(value).data_ptr()
        return answers, shared, array, value.numpy(), np.asarray(value)

    on_both(program)


SPLIT = parse("""net (float[n, 2] x) => (float[n, 2] y, seq(float[1, 2]) rows) {
    y = Add(x, x)
    rows = SplitToSequence(x)
}""").SerializeToString()


def test_running_on_values():
    def program(m):
        session, x = m.InferenceSession(SPLIT), m.OrtValue.ortvalue_from_numpy(floats(3, 2))
        y, rows = session.run_with_ort_values(None, {"x": x})
        about = [rows.is_tensor(), rows.is_tensor_sequence(), rows.data_type(), rows.element_type()]
        return y.numpy(), about, session.run(None, {"x": y})

    on_both(program)


def test_io_binding():
    def program(m):
        session, x, y = m.InferenceSession(SPLIT), floats(3, 2), torch.zeros(3, 2)
        binding, seen = session.io_binding(), []
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.data_ptr())
        for _ in range(2):
            binding.synchronize_inputs()
            session.run_with_iobinding(binding)
            seen.append(y.numpy().copy())
            x += 1
        state = m.OrtValue.ortvalue_from_numpy(x)
        binding.bind_ortvalue_input("x", state)
        binding.bind_ortvalue_output("y", state)
        session.run_with_iobinding(binding)
        binding.clear_binding_outputs()
        binding.bind_cpu_input("x", floats(1, 2))
        binding.bind_output("rows")
        binding.bind_output("y")
        session.run_with_iobinding(binding, m.RunOptions())
        return seen, x, binding.get_outputs()[1].numpy(), binding.copy_outputs_to_cpu()

    on_both(program)


def test_bad_bindings_are_refused():
    session, x = ort.InferenceSession(SPLIT), floats(3, 2)
    binding = session.io_binding()
    with pytest.raises(plait.Error, match="no input 'z'"):
        binding.bind_cpu_input("z", x)
    with pytest.raises(plait.Error, match="address"):
        binding.bind_input("x", "cpu", 0, np.float32, [3, 2], 0)
    binding.bind_cpu_input("x", x)
    for buffer in (floats(2, 2), x[:2]):
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(buffer))
        with pytest.raises(plait.Error, match="buffer for output 'y'"):
            session.run_with_iobinding(binding)


def test_run_async():
    session, calls, x = ort.InferenceSession(SPLIT), queue.Queue(), floats(3, 2)
    session.run_async(["y"], {"x": x}, lambda *call: calls.put(call), "mine")
    np.testing.assert_equal(calls.get(timeout=60), ([2 * x], "mine", ""))
    session.run_async(["y"], {"x": x[0]}, lambda *call: calls.put(call), None)
    assert "input 'x' must be" in calls.get(timeout=60)[2]


def test_profiling(tmp_path):
    def program(m):
        options = m.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / m.__name__)
        session = m.InferenceSession(SPLIT, options)
        outputs = [session.run(None, {"x": floats(3, 2)}) for _ in range(2)]
        events = json.loads(Path(session.end_profiling()).read_text())
        splits = [e for e in events if e["args"].get("op_name") == "SplitToSequence"]
        runs = [e for e in events if e["name"] == "model_run"]
        return outputs, [(e["cat"], sorted(e), e["args"].get("provider")) for e in splits + runs]

    on_both(program)


@pytest.mark.parametrize("way", ["values", "files", "folder", "shared"])
def test_initializers_from_the_options(tmp_path, way):
    model = parse("net (float[batch, 64] x) => (float[batch, 64] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(64), "w"))
    if way != "shared":
        onnx.save(model, tmp_path / "m", save_as_external_data=True, location="w", size_threshold=0)
    other = floats(64, seed=1)

    def program(m):
        options, value = m.SessionOptions(), m.OrtValue.ortvalue_from_numpy(other)
        options.add_free_dimension_override_by_name("batch", 2)
        if way == "values":
            options.add_external_initializers(["w"], [value])
        elif way == "files":
            options.add_external_initializers_from_files_in_memory(["w"], [other], [other.nbytes])
        elif way == "folder":
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, str(tmp_path))
        else:
            options.add_initializer("w", value)
        session = m.InferenceSession(model.SerializeToString(), options)
        return session.get_inputs()[0].shape, session.run(None, {"x": floats(2, 64)})

    on_both(program)


def test_provider_options_take_effect_or_are_reported(monkeypatch):
    with pytest.warns(UserWarning, match="no effect.*arena_extend_strategy"):
        ort.InferenceSession(
            SPLIT, providers=[(CPU, {"arena_extend_strategy": "kSameAsRequested"})]
        )
    monkeypatch.setattr(plait._core, "why_no_cuda", lambda: None)
    options = {"use_tf32": 1, "user_compute_stream": "77", "gpu_mem_limit": 9}
    monkeypatch.setattr(_providers, "_driver", lambda: None)
    with pytest.warns(UserWarning, match="plait: user_compute_stream, gpu_mem_limit$"):
        assert _providers.choose([CUDA], [options]) == _providers.Placement("cuda", "tf32")
    monkeypatch.setattr(_providers, "_driver", object)
    with pytest.warns(UserWarning, match="plait: gpu_mem_limit$"):
        assert _providers.choose([CUDA], [options]) == _providers.Placement("cuda", "tf32", 77)


@pytest.mark.cuda
def test_values_and_bindings_on_cuda():
    session = ort.InferenceSession(SPLIT, providers=[(CUDA, {"use_tf32": "1"})])
    assert session.get_provider_options()[CUDA]["use_tf32"] == "1"
    x = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, "cuda")
    y = ort.OrtValue.ortvalue_from_numpy(floats(3, 2, seed=1), "cuda")
    x.update_inplace(floats(3, 2))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    session.run_with_iobinding(binding)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    got = [y.numpy(), *binding.copy_outputs_to_cpu(), *session.run(["y"], {"x": x})]
    assert_same(got, [2 * floats(3, 2)] * 3)
