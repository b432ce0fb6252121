"""The CPU's kernels for 16-bit floats, for 8-bit integers and for block-quantised weights."""

import re
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch

import plait
from kernel_checks import matrix_product
from plait import _core

SIZES = [(1, 16, 1), (1, 801, 70), (2, 64, 64), (7, 33, 47), (40, 1700, 17), (310, 130, 300)]


def lowered_ops(model):
    return _core.op_counts(_core.lower(model, ()))


def weight_types(model):
    """The element type of the weights of each product that runs."""
    text = _core.lower(model, ()).to_text()
    names = re.findall(r"(?:fused\.MatMul|cpu\.Conv)\(\S+, ([^,;)]+)", text)
    return [re.search(rf"{re.escape(name)}: (\w+)", text)[1] for name in names]


def assert_close(got, expected, tolerance=3e-6):
    np.testing.assert_allclose(got, expected, 0, tolerance * np.abs(expected).max())


# bfloat16


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    monkeypatch.setenv("PLAIT_EMULATE_BF16", "1")


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("transposed", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("constant", [True, False])
def test_bfloat16_rounds_operands_but_not_sums(bfloat16_cpu, size, transposed, constant):
    m, k, n = size
    random = np.random.default_rng(k)
    x, w, bias, residual = (random.normal(size=s).astype("f") for s in [(m, k), (k, n), n, (m, n)])
    b = plait.Builder()
    y, feeds = matrix_product(b, x, w, constant, transposed)
    b.output("y", b.relu(y + bias + residual))
    product = rounded(x) @ rounded(w) if constant or m >= 32 else x.astype("d") @ w
    got = plait.Session(b.build(), precision="bf16").run(feeds)["y"]
    assert_close(got, np.maximum(product + bias + residual, 0))


@pytest.mark.parametrize(("channels", "kernel", "groups"), [(3, 7, 1), (17, 1, 1), (10, 3, 2)])
def test_bfloat16_convolution(bfloat16_cpu, channels, kernel, groups):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, channels, 40, 37)).astype("f")
    w = random.normal(size=(38, channels // groups, kernel, kernel)).astype("f")
    b = plait.Builder()
    image = b.input("x", "float32", x.shape)
    b.output("y", b.conv(image, w, strides=[2, 2], pads=[1] * 4, group=groups))
    operands = map(torch.from_numpy, (rounded(x), rounded(w)))
    expected = torch.nn.functional.conv2d(*operands, stride=2, padding=1, groups=groups)
    assert_close(plait.Session(b.build(), precision="bf16").run({"x": x})["y"], expected.numpy())


def test_bfloat16_training_keeps_float32_weights(bfloat16_cpu):
    random = np.random.default_rng(0)
    x, w, targets = (random.normal(size=s).astype("f") for s in [(48, 40), (40, 24), (48, 24)])
    b = plait.Builder()
    b.output("y", b.input("x", "float32", x.shape) @ b.weight("w", w))
    # The step is far too small to move a weight that is held in bfloat16.
    rate = 1e-3
    trainer = plait.Trainer(
        b.build(), plait.MeanSquaredError("y"), plait.SGD(rate), precision="bf16"
    )
    y = trainer.step({"x": x, "targets": targets})["y"]
    assert_close(y, rounded(x) @ rounded(w))
    gradient = x.T @ (2 * (y - targets) / y.size)
    assert_close(w - trainer.weights()["w"], rate * gradient, 1e-2)


def test_bfloat16_warns_exactly_when_it_falls_back(monkeypatch):
    monkeypatch.delenv("PLAIT_EMULATE_BF16", raising=False)
    x = np.full((1, 16), 1 + 2**-10, "f")
    b = plait.Builder()
    b.output("y", b.input("x", "float32", x.shape) @ np.eye(16, dtype="f"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        y = plait.Session(b.build(), precision="bf16").run({"x": x})["y"]
    warned = any("no bfloat16 instructions" in str(warning.message) for warning in caught)
    np.testing.assert_array_equal(y, x if warned else np.ones_like(x))


# float16


def assert_rounded_once(got, exact):
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, exact, 2**-11, 1e-5 * np.abs(exact).max())


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", ["matmul", "gemm", "cast"])
def test_float16_weights_stay_16_bit(size, form):
    m, k, n = size
    random = np.random.default_rng(k)
    x, w, bias = (random.normal(size=s).astype("e") for s in [(m, k), (k, n), n])
    b = plait.Builder()
    left = b.input("x", "float32" if form == "cast" else "float16", ["rows", k])
    if form == "gemm":
        b.output("y", b.gemm(left, np.ascontiguousarray(w.T), bias, trans_b=True))
    else:
        b.output("y", left @ (b.cast(b.constant(w), "float32") if form == "cast" else w))
    # The Builder itself casts a tiny constant.
    assert weight_types(b.build()) == ["float32" if form == "cast" and w.size <= 64 else "float16"]
    got = plait.Session(b.build()).run({"x": x.astype(left.dtype)})["y"]
    exact = x.astype("d") @ w + (form == "gemm") * bias
    (assert_close if form == "cast" else assert_rounded_once)(got, exact)


@pytest.mark.parametrize(
    ("channels", "kernel", "groups"), [(3, 7, 1), (170, 1, 1), (10, 3, 2), (38, 3, 38), (33, 3, 1)]
)
@pytest.mark.parametrize("side", [5, 20])
def test_float16_convolution(channels, kernel, groups, side):
    random = np.random.default_rng(0)
    shapes = [(1, channels, side, side), (38, channels // groups, kernel, kernel), 38]
    x, w, bias = (random.normal(size=s).astype("e") for s in shapes)
    b = plait.Builder()
    b.output("y", b.conv(b.input("x", "float16", x.shape), w, bias, pads=[1] * 4, group=groups))
    assert weight_types(b.build()) == ["float16"]
    operands = (torch.from_numpy(array.astype("d")) for array in (x, w, bias))
    exact = torch.nn.functional.conv2d(*operands, padding=1, groups=groups).numpy()
    assert_rounded_once(plait.Session(b.build()).run({"x": x})["y"], exact)


def test_float16_is_only_rounded_across_a_transpose():
    random = np.random.default_rng(0)
    x, w = (random.integers(-99, 99, (24, 24)).astype(np.float16) / 256 for _ in range(2))
    b = plait.Builder()
    hidden = b.input("x", "float16", x.shape) @ w
    b.output("y", b.softmax(b.reshape(b.transpose(hidden, [1, 0]), [48, 12])))
    assert lowered_ops(b.build())["Cast"] == 2  # of the input and of the output
    logits = torch.from_numpy((x.astype("d") @ w).astype(np.float16).T.reshape(48, 12))
    got = plait.Session(b.build()).run({"x": x})["y"]
    assert_rounded_once(got, logits.double().softmax(-1).numpy())


def test_float16_weights_are_never_held_in_float32():
    w = np.ones((1024, 1024), "e")
    b = plait.Builder()
    b.output("y", b.input("x", "float16", [1, 1024]) @ w)
    session = plait.Session(b.build(), memory_limit=w.nbytes * 3 // 2)
    np.testing.assert_array_equal(session.run({"x": w[:1]})["y"], 1024 * w[:1])


def test_float16_weights_are_rounded_if_bfloat16_is_asked_for(bfloat16_cpu):
    random = np.random.default_rng(0)
    x, w = (random.normal(size=s).astype("e") for s in [(5, 40), (40, 7)])
    b = plait.Builder()
    b.output("y", b.input("x", "float16", x.shape) @ w)
    got = plait.Session(b.build(), precision="bf16").run({"x": x})["y"]
    assert_rounded_once(got, rounded(x.astype("f")) @ rounded(w.astype("f")))


# 8-bit integers


def draw_bytes(random, dtype, shape, limit=128):
    centre = 128 if dtype == "uint8" else 0
    return random.integers(centre - limit, centre + limit, shape).astype(dtype)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("a_type", ["uint8", "int8"])
@pytest.mark.parametrize("w_type", ["uint8", "int8"])
@pytest.mark.parametrize("limit", [64, 128])
def test_integer_products_are_exact(size, a_type, w_type, limit):
    m, k, n = size
    random = np.random.default_rng(k + limit)
    a, w = draw_bytes(random, a_type, (2, m, k)), draw_bytes(random, w_type, (k, n), limit)
    a[0, 0] = np.iinfo(a_type).max
    a_zero, w_zero = draw_bytes(random, a_type, ()), draw_bytes(random, w_type, n if m % 2 else ())
    b = plait.Builder()
    left, zero = b.input("a", a_type, a.shape), b.input("zero", a_type, [])
    b.output("y", b.matmul_integer(left, w, zero, w_zero))
    b.output("plain", b.matmul_integer(left, w))
    assert weight_types(b.build()) == [w_type] * 2
    got = plait.Session(b.build()).run({"a": a, "zero": a_zero})
    np.testing.assert_array_equal(got["y"], (a.astype(int) - a_zero) @ (w.astype(int) - w_zero))
    np.testing.assert_array_equal(got["plain"], a.astype(int) @ w.astype(int))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("optimize", [True, False])
def test_quantising_saturates_infinities_and_makes_nan_zero(dtype, optimize):
    b = plait.Builder()
    b.output("y", b.quantize_linear(b.input("x", "float32", [4]), np.float32(0.5), dtype(3)))
    got = plait.Session(b.build(), optimize=optimize).run({"x": [-np.inf, np.inf, np.nan, 2]})["y"]
    assert got.tolist() == [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 7]


@pytest.mark.parametrize("per_column", [True, False])
def test_a_dynamically_quantised_layer_is_two_steps(per_column):
    random = np.random.default_rng(0)
    x, bias = random.normal(size=(3, 50, 300)).astype("f"), random.normal(size=300).astype("f")
    w_scale = random.uniform(1e-3, 2e-3, 300 if per_column else ()).astype("f")
    b = plait.Builder()
    source = b.input("x", "float32", ["batch", "length", 300])
    a, scale, zero = b.dynamic_quantize_linear(source)
    sums = b.matmul_integer(a, draw_bytes(random, "int8", (300, 300)), zero)
    b.output("y", b.gelu(b.cast(sums, "float32") * (scale * w_scale) + bias + source))
    b.output("a", a)
    model = b.build()
    assert not {"Cast", "Add", "Gelu"} & set(lowered_ops(model))
    got, expected = (plait.Session(model, optimize=o).run({"x": x}) for o in (True, False))
    np.testing.assert_array_equal(got["a"], expected["a"])
    assert_close(got["y"], expected["y"])


@pytest.mark.parametrize(("axis", "on_integers"), [(0, True), (1, False)])
def test_the_qdq_form_runs_on_integers_if_its_scales_lie_along_the_result(axis, on_integers):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(9, 40)).astype("f"), draw_bytes(random, "int8", (21, 40))
    w_scale = random.uniform(0.01, 0.02, w.shape[axis]).astype("f")
    b = plait.Builder()
    scale, zero = np.float32(0.015), np.int8(-5)
    a = b.quantize_linear(b.input("x", "float32", x.shape), scale, zero)
    weights = b.dequantize_linear(b.constant(w), w_scale, axis=axis)
    b.output(
        "y", b.gemm(b.dequantize_linear(a, scale, zero), weights, np.ones(21, "f"), trans_b=True)
    )
    assert weight_types(b.build()) == ["int8" if on_integers else "float32"]
    steps = np.clip(np.round(x / scale) + zero, -128, 127) - zero
    expected = steps * scale @ (w * np.expand_dims(w_scale, 1 - axis)).T + 1
    assert_close(plait.Session(b.build()).run({"x": x})["y"], expected)


@pytest.mark.parametrize("seed", range(48))
def test_integer_convolutions_are_exact(seed):
    random = np.random.default_rng(seed)
    x_type, w_type = random.choice(["uint8", "int8"], 2).tolist()
    channels, kernel = int(random.choice([3, 8, 21, 200])), int(random.choice([1, 3]))
    groups, filters = (channels, channels) if seed % 4 == 0 else (1, 37)
    if seed % 8 == 5:
        groups, channels, filters = 3, 3 * channels, 3 * filters
    x = draw_bytes(random, x_type, (2, channels, 11, 14))
    w = draw_bytes(random, w_type, (filters, channels // groups, kernel, kernel), 64 << seed % 2)
    x_zero = draw_bytes(random, x_type, ())
    w_zero = (
        draw_bytes(random, w_type, filters)
        if seed % 3 == 0
        else np.array(128 * (w_type == "uint8"), w_type)
    )
    stride, pad = int(random.integers(1, 3)), int(random.integers(3))
    b = plait.Builder()
    image = b.input("x", x_type, x.shape)
    b.output(
        "y",
        b.conv_integer(
            image, w, x_zero, w_zero, strides=[stride] * 2, pads=[pad] * 4, group=groups
        ),
    )
    assert weight_types(b.build()) == [w_type]
    operands = map(
        torch.from_numpy, (x.astype("d") - x_zero, w.astype("d") - w_zero.reshape(-1, 1, 1, 1))
    )
    expected = torch.nn.functional.conv2d(*operands, stride=stride, padding=pad, groups=groups)
    np.testing.assert_array_equal(plait.Session(b.build()).run({"x": x})["y"], expected.numpy())


@pytest.mark.parametrize("form", ["operators", "qdq"])
def test_a_quantised_network_stays_in_bytes_and_channels_last(form):
    random = np.random.default_rng(0)
    b = plait.Builder()
    # With powers of two for scales, even the QDQ form's floats are exact.
    scale, zero = np.float32(1 / 16), np.uint8(100)

    def layer(x, filters, channels, **window):
        w = draw_bytes(random, "int8", (filters, channels, 3, 3))
        w_scale, w_zero = (
            2 ** random.integers(-10, -8, filters).astype("f"),
            np.zeros(filters, "int8"),
        )
        bias = random.integers(-999, 999, filters, "int32")
        if form == "operators":
            return b.qlinear_conv(x, scale, zero, w, w_scale, w_zero, scale, zero, bias, **window)
        weights = b.dequantize_linear(b.constant(w), w_scale, w_zero, axis=0)
        y = b.conv(
            b.dequantize_linear(x, scale, zero),
            weights,
            bias.astype("f") * w_scale * scale,
            **window,
        )
        return b.quantize_linear(y, scale, zero)

    x = draw_bytes(random, "uint8", (2, 3, 20, 17))
    y = layer(b.input("x", "uint8", x.shape), 20, 3, pads=[1] * 4)
    y = layer(b.max_pool(y, [2, 2]), 20, 1, group=20)
    b.output("y", layer(y, 9, 20))
    model = b.build()
    ops = lowered_ops(model)
    assert ops["Transpose"] == 2
    assert not ops.keys() & {"QuantizeLinear", "DequantizeLinear"}
    assert weight_types(model) == ["int8"] * 3
    got, expected = (plait.Session(model, optimize=o).run({"x": x})["y"] for o in (True, False))
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(got, expected)


# Block-quantised weights


@pytest.mark.parametrize(("dtype", "least"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
@pytest.mark.parametrize("has_zeros", [True, False])
@pytest.mark.parametrize("axis", [0, 1])
def test_dequantised_4_bit_weights_stay_in_blocks_if_those_lie_along_the_depth(
    dtype, least, has_zeros, axis
):
    random = np.random.default_rng(0)
    per_block = np.roll((3, 70), axis)
    x, scales = random.normal(size=(5, 70)).astype("f"), random.random(per_block, "f")
    values, zeros = (random.integers(least, least + 16, s) for s in [(70, 70), per_block])
    b = plait.Builder()
    given = b.constant(zeros.astype(dtype)) if has_zeros else None
    w = b.dequantize_linear(
        b.constant(values.astype(dtype)), scales, given, axis=axis, block_size=32
    )
    b.output("y", b.input("x", "float32", x.shape) @ w)
    assert weight_types(b.build()) == ["uint8" if axis == 0 else "float32"]
    zero, scale = (np.repeat(p, 32, axis)[:70, :70] for p in (zeros * has_zeros, scales))
    assert_close(plait.Session(b.build()).run({"x": x})["y"], x @ ((values - zero) * scale))
