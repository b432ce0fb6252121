"""Sessions and Trainers on CUDA: loading, tensors on the device, replays, and the host's share."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
from checkout import PREFIX
from training_models import (
    assert_same_bits,
    batch,
    classifier,
    noisy_classifier,
    normal,
    train,
    trainer_of,
)

REAL_MODULE = PREFIX / "lib" / "libplait_cuda.so"
cuda = pytest.mark.cuda


def error_of_asking(**environment):
    code = """
import plait
b = plait.Builder()
b.output("y", -b.input("x", "float32", [1]))
try:
    plait.Session(b.build(), device="cuda")
except plait.Error as error:
    print(error)
"""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_without_the_module_the_error_names_it(tmp_path):
    assert "there is no module" in error_of_asking(PLAIT_CUDA_MODULE=str(tmp_path / "absent.so"))
    (tmp_path / "text.so").write_text("not a library")
    assert "cannot be loaded" in error_of_asking(PLAIT_CUDA_MODULE=str(tmp_path / "text.so"))


@pytest.mark.skipif(not REAL_MODULE.exists(), reason="nvcc was not found")
@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="there is a driver")
def test_without_a_driver_the_error_says_so():
    assert "no NVIDIA driver" in error_of_asking(PLAIT_CUDA_MODULE="")


@cuda
def test_without_a_device_the_error_says_so():
    assert "finds no CUDA device" in error_of_asking(CUDA_VISIBLE_DEVICES="")


def test_each_device_has_its_own_precisions():
    with pytest.raises(plait.Error, match="'fp32', 'int16' or 'bf16' on 'cpu'"):
        plait.Session(classifier(), precision="tf32")
    with pytest.raises(plait.Error, match="'fp32', 'tf32' or 'bf16' on 'cuda'"):
        plait.Session(classifier(), device="cuda", precision="int16")


# Tensors on the device


class Foreign:
    """Another library's array, of which only DLPack is known."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class ForeignView(Foreign):
    """A copy of `base` on the device, seen as `view` sees `base`. Both have the same rank."""

    def __init__(self, base, view):
        self.array, self.view = plait.CudaArray(base), view
        self.offset = view.ctypes.data - base.ctypes.data
        self.__dlpack_device__ = self.array.__dlpack_device__

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        opener = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
        tensor = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
        tensor.byte_offset = self.offset
        for axis in range(self.view.ndim):
            tensor.shape[axis] = self.view.shape[axis]
            tensor.strides[axis] = self.view.strides[axis] // self.view.itemsize
        return capsule


def doubler(dtype="float32"):
    b = plait.Builder()
    x = b.input("x", dtype, ["n"])
    b.output("twice", x + x)
    b.output("same", b.identity(x))
    b.output("size", b.size(x))
    return b.build()


@cuda
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
def test_results_stay_on_the_device_if_a_feed_is_there(dtype):
    x = np.arange(5).astype(dtype)
    session = plait.Session(doubler(dtype), device="cuda")
    first = session.run({"x": Foreign(plait.CudaArray(x))})
    assert all(isinstance(value, plait.CudaArray) for value in first.values())
    assert (first["twice"].shape, first["twice"].dtype) == ((5,), dtype)
    second = session.run({"x": Foreign(first["twice"])})
    assert_array_equal(np.asarray(second["twice"]), x * dtype(4), strict=True)
    assert_array_equal(np.asarray(first["same"]), x, strict=True)
    assert np.asarray(first["size"]) == 5
    assert isinstance(session.run({"x": x})["twice"], np.ndarray)


@cuda
def test_a_producer_is_told_the_stream_on_which_its_tensor_must_be_ready():
    array, streams = plait.CudaArray(normal(0, 3)), []
    feed = Foreign(array)
    feed.__dlpack__ = lambda stream=None: streams.append(stream) or array.__dlpack__()
    plait.Session(doubler(), device="cuda").run({"x": feed})
    assert streams == [1]  # the legacy default stream, which a run waits for


@cuda
def test_a_tensor_that_pytorch_is_still_making_on_its_own_stream_is_waited_for():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch on a GPU")
    session = plait.Session(doubler(), device="cuda")
    for step in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(200_000_000)
            assert_array_equal(np.asarray(session.run({"x": x.add_(step)})["twice"]), 2 * step)


@cuda
def test_buffers_and_feeds_may_be_on_either_side():
    x, session = normal(0, 6), plait.Session(doubler(), device="cuda")
    for feed in (x, plait.CudaArray(x)):
        on_host, on_device = np.zeros_like(x), plait.CudaArray(np.zeros_like(x))
        session.run({"x": feed}, out={"same": on_host, "twice": Foreign(on_device)})
        assert_array_equal(on_host, x)
        assert_array_equal(np.asarray(on_device), 2 * x)
        assert_array_equal(np.asarray(feed), x)
    with pytest.raises(plait.Error, match="overlaps input 'x'"):
        session.run({"x": on_device}, out={"twice": on_device})


@cuda
def test_a_strided_feed_is_read_as_it_lies():
    b = plait.Builder()
    b.output("y", -b.input("x", "float32", ["rows", "columns"]))
    session, x = plait.Session(b.build(), device="cuda"), normal(0, 4, 6)
    for view in (x.T, x[1:], x[::2, 1::3], x[::-1], np.broadcast_to(x[2], (3, 6))):
        assert_array_equal(np.asarray(session.run({"x": ForeignView(x, view)})["y"]), -view)
    with pytest.raises(plait.Error, match="C-contiguous"):
        session.run({"x": x.T}, out={"y": ForeignView(x, x.T)})


@cuda
@pytest.mark.parametrize(
    "op", ["Conv", "AveragePool", "BatchNormalization", "ScaledDotProductAttention"]
)
def test_a_feed_and_a_buffer_may_start_at_any_element(op):
    b = plait.Builder()
    x = b.input("x", "float32", [1, 3, 3, 4])
    others = {"Conv": [normal(1, 3, 3, 1, 1)], "AveragePool": []}
    others |= {"BatchNormalization": [np.ones(3, "f")] * 4, "ScaledDotProductAttention": [x, x]}
    options = {"kernel_shape": [1, 1]} if op == "AveragePool" else {}
    b.output("y", b.op(op, [x, *others[op]], **options))
    on_cpu, on_cuda = (plait.Session(b.build(), device=device) for device in ("cpu", "cuda"))
    numbers = normal(0, 1, 1, 1, 37)
    part = numbers[..., 1:].reshape(1, 3, 3, 4)
    feed, buffer = (ForeignView(numbers, part) for _ in range(2))
    for _ in range(3):
        on_cuda.run({"x": feed}, out={"y": buffer})
    expected = np.concatenate([numbers.ravel()[:1], on_cpu.run({"x": part})["y"].ravel()])
    assert_allclose(np.asarray(buffer.array).ravel(), expected, atol=1e-6)


@cuda
def test_the_cpu_refuses_what_lies_on_the_device():
    x, session = normal(0, 3), plait.Session(doubler())
    for feed, out in ((plait.CudaArray(x), None), (x, {"twice": plait.CudaArray(x)})):
        with pytest.raises(plait.Error, match='on CUDA needs device="cuda"'):
            session.run({"x": feed}, out=out)
    with pytest.raises(plait.Error, match="cannot hold"):
        plait.CudaArray(["text"])


# Replays


def lookup():
    b = plait.Builder()
    rows = b.gather(b.weight("table", normal(0, 7, 4)), b.input("ids", "int64", ["n"]))
    b.output(
        "y", b.softmax(rows @ b.weight("w", normal(1, 4, 4)) + b.input("shift", "float32", [4]))
    )
    return b.build()


def lookup_feeds(seed, size=3):
    return {"ids": np.random.default_rng(seed).integers(0, 7, size), "shift": normal(seed, 4)}


@cuda
@pytest.mark.parametrize("wrap", [np.asarray, plait.CudaArray])
def test_a_replay_sees_new_inputs_and_spares_old_results(wrap):
    on_cpu, on_cuda = (plait.Session(lookup(), device=device) for device in ("cpu", "cuda"))
    kept = []
    for seed, size in enumerate([3, 3, 3, 3, 200, 200, 200, 3, 3, 3]):
        feeds = lookup_feeds(seed, size)
        result = on_cuda.run({name: wrap(x) for name, x in feeds.items()})["y"]
        # Dropping a result brings its address round again.
        kept.append((result if seed % 4 == 3 else np.asarray(result), on_cpu.run(feeds)["y"]))
        del result
    for actual, expected in kept:
        assert_allclose(np.asarray(actual), expected, rtol=1e-5)


@cuda
def test_a_replay_reports_a_bad_index():
    session = plait.Session(lookup(), device="cuda")
    expected = [session.run(lookup_feeds(0))["y"] for _ in range(3)][0]
    with pytest.raises(plait.Error, match="index 7 is out of range for axis 0 of size 7"):
        session.run(lookup_feeds(0) | {"ids": [0, 7, 1]})
    assert_array_equal(session.run(lookup_feeds(0))["y"], expected)


@cuda
def test_threads_share_a_session():
    on_cpu, on_cuda = (plait.Session(lookup(), device=device) for device in ("cpu", "cuda"))
    feeds = [lookup_feeds(seed, 2 + seed % 3) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for given, result in zip(feeds, pool.map(on_cuda.run, feeds), strict=True):
            assert_allclose(result["y"], on_cpu.run(given)["y"], rtol=1e-5)


# The host's share


def mixed_model():
    b = plait.Builder()
    x = b.input("x", "float32", ["n"])
    picked = b.gather(x, b.reshape(b.non_zero(b.greater(x, 0)), [-1]))
    halves = b.split_to_sequence(b.exp(picked), b.cast(b.shape(picked), "int64") * [0, 1])
    b.output("y", b.sequence_at(halves, 1) * 2)
    return b.build()


@cuda
def test_host_ops_and_sizes_that_depend_on_data():
    session = plait.Session(mixed_model(), device="cuda")
    for seed in range(4):
        x = normal(seed, 9)
        assert_allclose(session.run({"x": x})["y"], 2 * np.exp(x[x > 0]), rtol=1e-6)


@cuda
def test_inspect_lists_what_stays_on_the_host(tmp_path):
    def listed(model):
        model.save(tmp_path / "model.onnx")
        command = ["plait", "inspect", tmp_path / "model.onnx", "--device", "cuda"]
        text = subprocess.check_output(command, text=True)
        return [line.split()[:3] for line in text.partition("On the host: ")[2].splitlines()]

    assert listed(lookup()) == [["0", "nodes"]]
    assert listed(mixed_model())[1:] == [
        ["DimValues", "shape", "arithmetic"],
        ["SplitToSequence", "host", "op"],
        ["SequenceAt", "host", "op"],
    ]


@cuda
def test_a_fault_in_a_body_names_both_nodes():
    b = plait.Builder()
    x = b.input("x", "float32", [3])
    body = b.subgraph("body")
    i, go = body.input("i", "int64", []), body.input("go", "bool", [])
    body.output("go_on", go)
    body.output("item", body.gather(x, i))
    b.output("y", b.loop(body, b.input("trips", "int64", []))[0])
    errors = []
    for device in ("cpu", "cuda"):
        session = plait.Session(b.build(), device=device)
        with pytest.raises(plait.Error, match="index 3 is out of range") as caught:
            session.run({"x": normal(0, 3), "trips": 5})
        errors.append(str(caught.value))
        assert_array_equal(session.run({"x": normal(0, 3), "trips": 2})["y"], normal(0, 3)[:2])
    assert errors[0] == errors[1]


# Trainers


@cuda
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": plait.SGD(0.1, momentum=0.9, nesterov=True), "accumulate": 2},
        {"optimizer": plait.AdamW(0.05), "schedule": plait.linear_schedule(6)},
        {"optimizer": plait.LAMB(0.05)},
        {"optimizer": plait.RMSProp(0.01, centered=True), "clip_norm": 0.1},
        {"optimizer": plait.Adagrad(0.1), "lora": plait.LoRA(["w"], 2)},
    ],
    ids=lambda options: type(options["optimizer"]).__name__,
)
def test_each_way_of_training_follows_the_cpu(options):
    model = noisy_classifier(training_mode=True)
    on_cpu, on_cuda = (trainer_of(model, device=device, **options) for device in ("cpu", "cuda"))
    assert_allclose(train(on_cuda, range(6)), train(on_cpu, range(6)), rtol=1e-4)
    weights = on_cuda.weights()
    for name, weight in on_cpu.weights().items():
        assert_allclose(weights[name], weight, atol=1e-4, err_msg=name)


@cuda
def test_a_bad_label_changes_nothing():
    trainer, untouched = (trainer_of(noisy_classifier(True), device="cuda") for _ in range(2))
    assert train(trainer, range(3)) == train(untouched, range(3))
    with pytest.raises(plait.Error, match="the label 3 in row 0"):
        trainer.step(batch(0) | {"labels": np.full(8, 3)})
    assert train(trainer, range(2)) == train(untouched, range(2))
    assert_same_bits(trainer.weights(), untouched.weights())


@cuda
def test_checkpoints_and_weights_pass_between_devices(tmp_path):
    on_cuda, resumed = (trainer_of(classifier(), device="cuda") for _ in range(2))
    on_cpu = trainer_of(classifier())
    train(on_cuda, range(3))
    on_cuda.save_checkpoint(tmp_path / "checkpoint")
    on_cuda.save(tmp_path / "trained.onnx")
    assert_same_bits(trainer_of(tmp_path / "trained.onnx").weights(), on_cuda.weights())
    for trainer in (resumed, on_cpu):
        trainer.load_checkpoint(tmp_path / "checkpoint")
    expected = train(on_cuda, range(3))
    assert train(resumed, range(3)) == expected
    assert_allclose(train(on_cpu, range(3)), expected, rtol=1e-5)

    resumed.set_weights({name: plait.CudaArray(x) for name, x in on_cpu.weights().items()})
    assert_same_bits(resumed.weights(), on_cpu.weights())
    on_device = {name: plait.CudaArray(x) for name, x in batch(0).items()}
    assert_allclose(resumed.step(on_device)["loss"], on_cpu.step(batch(0))["loss"], rtol=1e-5)
