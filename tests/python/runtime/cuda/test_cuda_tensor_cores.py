"""The paths for the tensor cores: bfloat16, fused products, convolutions and attention, and
quantised weights."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plait
from pattern_checks import Sample
from plait import _core
from test_cuda_training import LOSS, convolutional_net, transformer

pytestmark = pytest.mark.cuda

ERRORS = {"fp32": 1e-5, "tf32": 2e-3, "bf16": 2e-2}


def error(got, exact):
    return np.linalg.norm(got.astype("d") - exact) / np.linalg.norm(exact.astype("d"))


def steps(sample, outputs, precision, tolerance=None):
    """Compare a run and its replay with the reference kernels. Return each step's op and type."""
    model = sample.build(outputs)
    expected = plait.Session(model, optimize=False).run(sample.feeds)
    session = plait.Session(model, device="cuda", precision=precision)
    for _ in range(3):
        for name, got in session.run(sample.feeds).items():
            assert got.dtype == expected[name].dtype
            assert error(got, expected[name]) <= (tolerance or ERRORS[precision])
    text = _core.lower(model, device="cuda", precision=precision).to_text()
    found = re.findall(r"^\s+\S+ (\w+)\[.* = ([\w.]+)\(", text, re.MULTILINE)
    return [(op, dtype) for dtype, op in found if op not in ("Constant", "Reshape", "DimValues")]


def weight(s, *shape):
    return s.b.constant(s.array(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("columns", [1, 24])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_product_and_its_epilogue_are_one_step(s, b, precision, columns, activation):
    y = s.input(3, 7, 16) @ weight(s, 16, columns) + weight(s, columns) + s.input(3, 7, columns)
    y = b.relu(y) if activation == "relu" else b.gelu(y, approximate="tanh")
    assert [op for op, _ in steps(s, y, precision) if op != "Cast"] == ["fused.MatMul"]


def test_activations_stay_16_bit_between_products(s, b):
    x = s.input(2, 5, 16) @ weight(s, 16, 16)
    for _ in range(2):
        hidden = b.layer_normalization(x, weight(s, 16), weight(s, 16))
        x = x + b.gelu(hidden @ weight(s, 16, 32) + weight(s, 32)) @ weight(s, 32, 16)
    *inner, last = steps(s, x, "bf16")
    assert {dtype for _, dtype in inner} == {"bfloat16"}
    assert [op for op, _ in (*inner, last)].count("Cast") == 2


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("group", [1, 4])
def test_convolutions_stay_channels_last_with_their_epilogues(s, b, precision, group):
    x = b.relu(b.conv(s.input(2, 3, 9, 8), weight(s, 8, 3, 3, 3), weight(s, 8), strides=[2, 1]))
    inner = b.conv(
        x, weight(s, 8, 8 // group, 3, 3), pads=[2, 1] * 2, dilations=[2, 1], group=group
    )
    y = b.sigmoid(b.conv(b.relu(inner + x), weight(s, 5, 8, 1, 1), weight(s, 5)))
    ops = [op for op, _ in steps(s, y, precision)]
    assert (ops.count("cuda.Conv"), ops.count("Transpose")) == (3, 2)
    assert not {"Relu", "Add"} & set(ops)
    assert ops.count("fused.Elementwise") == 1  # the sigmoid


@pytest.mark.parametrize("mask", [None, "causal", "padding", "empty row", "bias"])
@pytest.mark.parametrize(("tokens", "groups"), [(1, 2), (9, 2), (9, 4)])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_and_its_gradient_are_fused(mask, tokens, groups, dtype):
    s = Sample(dtype)
    b, inputs = s.b, [s.input(2, tokens, heads, 8) for heads in (4, groups, groups)]
    keep = np.arange(tokens) < np.reshape([tokens, tokens // 2 + 1], (2, 1, 1, 1))
    given = {
        "padding": keep,
        "empty row": keep & (np.arange(tokens)[:, None] != 3),
        "bias": s.array(4, tokens, tokens),
    }.get(mask)
    operands = [b.transpose(x, [0, 2, 1, 3]) for x in inputs]
    operands.append(None if given is None else s.feed(given))
    y = b.op("Attention", operands, is_causal=mask == "causal", outputs=1)
    slope = s.array(2, 4, tokens, 8)
    b.output("y", y)
    b.output("loss", b.reduce_sum(y * slope, keepdims=False))
    model = plait.grad(b.build(), "loss", ["x0", "x1", "x2"])
    ops = _core.op_counts(_core.lower(model, device="cuda", precision="bf16"))
    assert ops["cuda.SelfAttention"] == ops["cuda.SelfAttentionGrad"] == 1
    assert "Softmax" not in ops

    got = plait.Session(model, device="cuda", precision="bf16").run(s.feeds)
    tensors = [
        torch.tensor(s.feeds[f"x{i}"], dtype=torch.float64, requires_grad=True) for i in range(3)
    ]
    if given is not None:
        given = torch.tensor(given if given.dtype == bool else given.astype("d"))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in tensors), given, is_causal=mask == "causal", enable_gqa=True
    )
    assert_allclose(got["y"], expected.detach(), atol=0.04)
    for i, gradient in enumerate(torch.autograd.grad(expected, tensors, torch.tensor(slope))):
        assert_allclose(got[f"Gradient___x{i}"], gradient, atol=0.06)


@pytest.mark.parametrize("make", [convolutional_net, transformer])
def test_training_in_bfloat16_follows_float32(make):
    model, batch = make()
    exact, narrow = (
        plait.Trainer(model, LOSS, plait.SGD(0.02), **options)
        for options in ({}, {"device": "cuda", "precision": "bf16"})
    )
    expected, losses = ([t.step(batch(4))["loss"] for _ in range(6)] for t in (exact, narrow))
    assert losses[-1] < 0.9 * losses[0]
    assert_allclose(losses, expected, rtol=0.05)
    for name in narrow.trainable:
        weights = narrow.weights()[name]
        assert (weights != weights.astype(ml_dtypes.bfloat16)).any()


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("precision", ERRORS)
def test_a_step_makes_no_needless_pass_over_a_gradient(s, b, precision, approximate):
    def linear(x, name, outputs):
        w = b.weight(f"{name}.weight", s.array(outputs, x.shape[-1]) / np.float32(4))
        return x @ b.transpose(w) + b.weight(f"{name}.bias", s.array(outputs))

    hidden = b.gelu(linear(s.input(4, 160, 16), "widen", 24), approximate=approximate)
    b.output("logits", linear(hidden, "head", 5))
    model, batch = b.build(), s.feeds | {"labels": s.numbers.integers(0, 5, (4, 160))}
    options = {"device": "cuda", "precision": precision}
    ops = _core.op_counts(_core.lower(_core.step_of(model, LOSS, plait.SGD(1)), **options))
    assert not {"Transpose", "LogSoftmaxGrad"} & set(ops)
    assert ("cuda.WideSum" in ops) == (precision == "bf16")

    exact, on_cuda = (plait.Trainer(model, LOSS, plait.SGD(1), **o) for o in ({}, options))
    before = exact.weights()
    for trainer in (exact, on_cuda):
        trainer.step(batch)
    for name, first in before.items():
        changes = [trainer.weights()[name] - first for trainer in (on_cuda, exact)]
        assert error(*changes) <= ERRORS[precision], name


@pytest.mark.parametrize("a_type", ["uint8", "int8"])
@pytest.mark.parametrize("w_type", ["uint8", "int8"])
@pytest.mark.parametrize("zeros", [None, (), (12,)])
def test_products_of_bytes_are_exact_on_cublas(s, b, a_type, w_type, zeros):
    def draw(dtype, shape):
        return s.numbers.integers(0, 256, shape, np.uint8).view(dtype)

    a, w = draw(a_type, (2, 5, 600)), draw(w_type, (600, 12))
    a_zero, w_zero = (None, None) if zeros is None else (draw(a_type, ()), draw(w_type, zeros))
    model = s.build(b.matmul_integer(s.feed(a), w, a_zero, w_zero))
    assert "cuda.ByteMatMul" in _core.op_counts(_core.lower(model, device="cuda"))
    if zeros is not None:
        a, w = a.astype(int) - a_zero, w.astype(int) - w_zero
    expected = a.astype(int) @ w.astype(int)
    assert_array_equal(plait.Session(model, device="cuda").run(s.feeds)["y0"], expected)


@pytest.mark.parametrize("rows", [1, 4, 9])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
def test_block_quantised_weights_stay_so(s, b, rows, bits, zeros):
    depth, columns, blocks = 300, 7, 19

    def draw(*shape):
        return s.numbers.integers(0, 256, shape, np.uint8)

    points = {"packed": draw(columns, -(-blocks * bits // 8)), "floats": s.array(columns, blocks)}
    inputs = [s.input(rows, depth), draw(columns, blocks, 2 * bits), s.array(columns, blocks)]
    inputs += [points.get(zeros), None, s.array(columns)]
    y = b.op("com.microsoft.MatMulNBits", inputs, K=depth, N=columns, bits=bits, block_size=16)
    assert ("com.microsoft.MatMulNBits", "float32") in steps(s, y, "fp32")
