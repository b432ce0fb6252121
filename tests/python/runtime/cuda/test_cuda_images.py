"""Convolution, batch normalisation and pooling in both layouts, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import plait
from plait import _core

pytestmark = pytest.mark.cuda

ERRORS = {"fp32": 2e-6, "tf32": 2e-3, "bf16": 2e-2}


def check(s, y, reference, precision, tolerance=None):
    """Compare y and the gradients of all feeds. Return the ops that ran."""
    tensors = [torch.tensor(x.astype("d"), requires_grad=True) for x in s.feeds.values()]
    expected = {"y": reference(*tensors)}
    slope = s.array(*expected["y"].shape)
    gradients = torch.autograd.grad(expected["y"], tensors, torch.tensor(slope))
    expected |= {f"Gradient___{name}": x for name, x in zip(s.feeds, gradients, strict=True)}
    s.b.output("y", y)
    s.b.output("loss", s.b.reduce_sum(y * slope, keepdims=False))
    model = plait.grad(s.b.build(), "loss", list(s.feeds))
    got = plait.Session(model, device="cuda", precision=precision).run(s.feeds)
    for name, tensor in expected.items():
        exact = tensor.detach().numpy()
        error = np.linalg.norm(got[name] - exact) / np.linalg.norm(exact)
        assert error <= (tolerance or ERRORS[precision]), name
    return _core.op_counts(_core.lower(model, device="cuda", precision=precision))


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize(("group", "stride", "dilation"), [(1, 1, 1), (2, 2, 1), (4, 1, 2)])
def test_a_convolution_and_its_gradients(s, b, precision, group, stride, dilation):
    x, w, bias = s.input(2, 4, 9, 8), s.input(8, 4 // group, 3, 2), s.input(8)
    y = b.conv(
        x, w, bias, strides=[stride] * 2, pads=[2, 1] * 2, dilations=[dilation] * 2, group=group
    )
    ops = check(s, y, lambda *x: functional.conv2d(*x, stride, (2, 1), dilation, group), precision)
    prefix = "" if precision == "fp32" else "cuda."
    assert {f"{prefix}Conv{kind}" for kind in ("", "InputGrad", "WeightGrad")} <= set(ops)


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_where_cudnn_has_no_engine_a_plain_kernel_runs_and_says_so(s, b, precision, is_emulated):
    if not is_emulated:
        pytest.skip("the emulator has no engine for this dilation")
    y = b.conv(s.input(2, 3, 10, 9), s.input(5, 3, 2, 2), s.input(5), dilations=[7, 1])
    with pytest.warns(RuntimeWarning, match="no engine"):
        check(s, y, lambda *x: functional.conv2d(*x, dilation=(7, 1)), precision)


def after_a_convolution(s, x):
    """The same numbers, which now have their channels last unless the precision is fp32."""
    return s.b.conv(x, np.eye(x.shape[1], dtype="f")[:, :, None, None])


def whole_numbers(s, *shape):
    """Neither TF32 nor bfloat16 rounds them."""
    return s.feed(s.numbers.integers(-100, 100, shape).astype("f"))


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize(
    ("size", "stride", "pad", "dilation", "ceil"),
    [(3, 2, 1, 1, False), (2, 3, 0, 1, True), (3, 1, 1, 2, False)],
)
def test_max_pooling(s, b, precision, size, stride, pad, dilation, ceil):
    x = after_a_convolution(s, whole_numbers(s, 2, 3, 10, 7))
    options = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2}
    y = b.max_pool(x, [size] * 2, ceil_mode=ceil, **options)
    arguments = size, stride, pad, dilation, ceil
    ops = check(s, y, lambda x: functional.max_pool2d(x, *arguments), precision)
    assert ("cuda.MaxPool" in ops) == ("cuda.MaxPoolGrad" in ops) == (precision != "fp32")


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
@pytest.mark.parametrize("counts_pads", [False, True])
def test_average_pooling(s, b, precision, counts_pads):
    x = after_a_convolution(s, whole_numbers(s, 2, 3, 10, 7))
    options = {"strides": [2, 2], "pads": [1] * 4, "count_include_pad": counts_pads}
    model = s.build(b.average_pool(x, [3, 3], ceil_mode=True, **options))
    got = plait.Session(model, device="cuda", precision=precision).run(s.feeds)["y0"]
    expected = functional.avg_pool2d(torch.tensor(s.feeds["x0"]), 3, 2, 1, True, counts_pads)
    np.testing.assert_allclose(got, expected, atol=1e-6)
    ops = _core.op_counts(_core.lower(model, device="cuda", precision=precision))
    assert ("cuda.AveragePool" in ops) == (precision != "fp32")


def normalized(s, x, channels):
    statistics = np.zeros(channels, "f"), np.ones(channels, "f")
    scale, bias = s.input(channels), s.input(channels)
    return s.b.batch_normalization(x, scale, bias, *statistics, training_mode=True)


def pytorchs_normalized(x, scale, bias):
    return functional.batch_norm(x, None, None, scale, bias, training=True)


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("shape", [(2, 5, 3, 3), (4, 3, 12, 11), (3, 2, 60, 50)])
def test_batch_normalization(s, precision, shape):
    y = normalized(s, after_a_convolution(s, s.input(*shape)), shape[1])
    check(s, y, pytorchs_normalized, precision)


def test_batch_normalization_of_a_small_spread_about_a_large_mean(s):
    y = normalized(s, s.feed(1000 + s.array(50, 3)), 3)
    check(s, y, pytorchs_normalized, "fp32", tolerance=1e-4)  # The mean is a float32.
