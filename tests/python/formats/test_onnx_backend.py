"""ONNX's own backend test runner, on the cases that ship with onnx."""

import numpy as np
import onnx
import onnx.backend.test
import pytest

import plait.backend

# docs/onnx.md explains each of these.
RANDOM = "bernoulli.*|training_dropout(_default)?(_mask)?"
DIFFERENT = "dft_inverse(_opset19)?|resize_downsample_scales_(linear|cubic)_align_corners"


class OnTheCpu(plait.backend.Backend):
    """Otherwise the runner would start CUDA, by asking about it, while tests are collected."""

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


runner = onnx.backend.test.BackendTest(OnTheCpu, __name__)
runner.exclude(f"^test_({RANDOM})_cpu$")
runner.xfail(f"^test_({DIFFERENT})_cpu$")
runner.xfail("^test_loop16_seq_none_cpu$")  # the runner fails on a scalar in a sequence
for name, cases in runner.test_cases.items():
    if name == "OnnxBackendRealModelTest":
        continue  # these download models, or write to the user's home
    for case in [case for case in vars(cases) if case.endswith("_cuda")]:
        delattr(cases, case)
    globals()[name] = cases
del cases


def test_run_node_takes_the_opset():
    x = np.ones((1, 2, 2), np.float32)
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    np.testing.assert_allclose(plait.backend.run_node(node, [x])["y"], x / 2)
    np.testing.assert_allclose(plait.backend.run_node(node, [x], opset_version=11)[0], x / 4)


def test_inputs_by_name_by_position_or_alone():
    b = plait.Builder()
    b.output("y", b.neg(b.input("x", "int64", [2])))
    prepared = plait.backend.prepare(onnx.load_from_string(b.build().to_bytes()))
    x = np.array([1, 2])
    for inputs in ({"x": x}, [x], x):
        assert prepared.run(inputs).y.tolist() == [-1, -2]
    with pytest.raises(plait.Error, match="got 2 values"):
        prepared.run([x, x])


def test_devices(device):
    assert plait.backend.supports_device(device.upper())
    node, x = onnx.helper.make_node("Neg", ["x"], ["y"]), np.float32([1, 2])
    np.testing.assert_array_equal(plait.backend.run_node(node, [x], f"{device.upper()}:0").y, -x)
    assert not plait.backend.supports_device("CUDA:1")
    with pytest.raises(plait.Error, match="device 0"):
        plait.backend.run_node(node, [x], "CUDA:1")
