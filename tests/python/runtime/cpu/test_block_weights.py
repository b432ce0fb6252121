"""Products with weights of 4 or 8 bits in blocks, and what is fused around them."""

import ml_dtypes
import numpy as np
import pytest

import plait
from plait import _core

SIZES = [(1, 16, 1), (1, 801, 70), (2, 64, 64), (7, 33, 47), (41, 1700, 17), (310, 130, 300)]


def lowered_ops(model):
    counts = _core.op_counts(_core.lower(model, ()))
    return {op: count for op, count in counts.items() if op != "Constant"}


def assert_close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got, expected, 0, tolerance * np.abs(expected).max())


def packed(values, bits):
    if bits == 8:
        return values.astype(np.uint8)
    even = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)])
    return (even[..., ::2] + 16 * even[..., 1::2]).astype(np.uint8)


class Weights:
    """A random matrix [k, n], as MatMulNBits takes it and in float64."""

    def __init__(self, k, n, bits=4, block=32, zero_form=None, scale_type="f", seed=0):
        random = np.random.default_rng([k, seed])
        blocks = -(-k // block)
        values = random.integers(2**bits, size=(n, blocks, block))
        zeros = random.integers(2**bits, size=(n, blocks)) + (zero_form == "float") / 3
        scales = random.uniform(-0.1, 0.1, (n, blocks)).astype(scale_type).astype("f")
        given = {None: None, "packed": packed(zeros, bits), "float": zeros.astype("f")}[zero_form]
        centred = values - (zeros[..., None] if zero_form else 2 ** (bits - 1))
        self.exact = (centred * scales[..., None]).reshape(n, -1)[:, :k].T
        self.inputs = [packed(values, bits), scales, given]
        self.attributes = {"K": k, "N": n, "bits": bits, "block_size": block}

    def times(self, b, x, level=0, bias=None):
        inputs = [x, *self.inputs, None, bias]
        return b.op("com.microsoft.MatMulNBits", inputs, accuracy_level=level, **self.attributes)


def in_8_bits(x, block=32):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    scales = np.abs(blocks).max(axis=2, keepdims=True) / np.float32(127)
    return (np.rint(blocks / scales) * scales).reshape(len(x), -1)[:, : x.shape[1]]


def far_from_ties(random, rows, depth, block=32):
    """Numbers that any right implementation rounds to the same bytes."""
    whole = random.integers(-126, 127, (rows, depth)) + random.uniform(-0.4, 0.4, (rows, depth))
    whole[:, ::block] = 127
    scales = np.exp(random.normal(size=(rows, -(-depth // block))))
    return (whole * np.repeat(scales, block, 1)[:, :depth] / 100).astype("f")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32), (8, 256)])
@pytest.mark.parametrize(
    ("zero_form", "scale_type"),
    [(None, ml_dtypes.bfloat16), (None, "f"), ("packed", "e"), ("float", "e")],
)
@pytest.mark.parametrize("level", [0, 4])
def test_matmul_n_bits(size, bits, block, zero_form, scale_type, level):
    m, k, n = size
    random = np.random.default_rng(k)
    x, bias = far_from_ties(random, m, k, block), random.normal(size=n).astype("f")
    w = Weights(k, n, bits, block, zero_form, scale_type)
    b = plait.Builder()
    b.output("y", b.abs(w.times(b, b.input("x", "float32", ["rows", k]), level, bias)))
    assert "fused.MatMul" in lowered_ops(b.build())
    expected = (in_8_bits(x, block) if level == 4 else x) @ w.exact + bias
    assert_close(plait.Session(b.build()).run({"x": x})["y"], np.abs(expected))


def test_activations_stay_float32_if_the_pattern_is_disabled():
    x, w = np.random.default_rng(0).normal(size=(3, 64)).astype("f"), Weights(64, 9)
    b = plait.Builder()
    b.output("y", w.times(b, b.input("x", "float32", x.shape), level=4))
    session = plait.Session(b.build(), disabled_patterns=["quantize-activations"])
    assert_close(session.run({"x": x})["y"], x @ w.exact)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 7])
def test_the_largest_codes_do_not_saturate(bits, rows):
    values = np.repeat([2**bits - 1, 0], 256).reshape(2, 1, 256)
    x = np.resize(np.float32([127, -127]), rows)[:, None] * np.ones(256, "f")
    b = plait.Builder()
    inputs = [b.input("x", "float32", x.shape), packed(values, bits), np.ones(2, "f")]
    options = {"K": 256, "N": 2, "bits": bits, "block_size": 256, "accuracy_level": 4}
    b.output("y", b.op("com.microsoft.MatMulNBits", inputs, **options))
    expected = x @ (values[:, 0].T - 2 ** (bits - 1))
    np.testing.assert_array_equal(plait.Session(b.build()).run({"x": x})["y"], expected)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("number", [np.inf, np.nan, 0, 1e-20, 1e30])
def test_unusual_activations_give_what_float32_gives(rows, level, number):
    values = np.repeat([3, 12], 16).reshape(2, 1, 16)
    x = np.ones((rows, 16), "f")
    x[0] = 0
    x[0, 5] = number
    b = plait.Builder()
    inputs = [b.input("x", "float32", x.shape), packed(values, 4), np.ones(2, "f")]
    options = {"K": 16, "N": 2, "block_size": 16, "accuracy_level": level}
    b.output("y", b.op("com.microsoft.MatMulNBits", inputs, **options))
    y = plait.Session(b.build()).run({"x": x})["y"]
    np.testing.assert_allclose(y, x.sum(axis=1, keepdims=True) * [-5, 4], 1e-6)


def rms_norm(x, scale):
    return x / np.sqrt((x.astype("d") ** 2).mean(axis=-1, keepdims=True) + 1e-5) * scale


@pytest.mark.parametrize(("rows", "width", "hidden"), [(1, 96, 7000), (2, 70, 45), (700, 64, 300)])
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_gated_block_is_two_steps(rows, width, hidden, level, threads):
    random = np.random.default_rng(0)
    x, scale = (random.normal(size=s).astype("f") for s in [(1, rows, width), width])
    gate, up = Weights(width, hidden, zero_form="packed"), Weights(width, hidden, seed=1)
    down = Weights(hidden, width)
    b = plait.Builder()
    given = b.input("x", "float32", ["batch", "length", width])
    normalized = b.rms_normalization(given, scale)
    g = gate.times(b, normalized, level)
    b.output("y", given + down.times(b, g * b.sigmoid(g) * up.times(b, normalized, level), level))
    assert lowered_ops(b.build()) == {"cpu.Projection": 1, "fused.MatMul": 1}

    n = rms_norm(x, scale)
    expected = x + ((n @ gate.exact) / (1 + np.exp(-n @ gate.exact)) * (n @ up.exact)) @ down.exact
    y = plait.Session(b.build(), threads=threads).run({"x": x})["y"]
    assert np.linalg.norm(y - expected) < (0.02 if level else 1e-5) * np.linalg.norm(expected)


@pytest.mark.parametrize("difference", ["block", "bits", "level", "bias", "rows", "read"])
def test_a_gate_that_does_not_match_keeps_its_own_step(difference):
    random = np.random.default_rng(0)
    x = far_from_ties(random, 3, 64)
    gate = Weights(64, 20, 8 if difference == "bits" else 4, 16 if difference == "block" else 32)
    up, bias = Weights(64, 20, seed=1), np.ones(20, "f") if difference == "bias" else None
    b = plait.Builder()
    given = b.input("x", "float32", x.shape)
    rows = b.neg(given) if difference == "rows" else given
    g = b.relu(gate.times(b, rows, 4 * (difference == "level"), bias))
    b.output("y", g * up.times(b, given))
    if difference == "read":
        b.output("g", g)
    assert "cpu.Projection" not in lowered_ops(b.build())
    left = {"level": in_8_bits(x), "rows": -x}.get(difference, x)
    expected = np.maximum(left @ gate.exact + (bias is not None), 0) * (x @ up.exact)
    assert_close(plait.Session(b.build()).run({"x": x})["y"], expected)


def test_a_norm_over_two_axes_is_not_fused():
    x, w = np.random.default_rng(0).normal(size=(2, 3, 32)).astype("f"), Weights(32, 5)
    b = plait.Builder()
    normalized = b.rms_normalization(b.input("x", "float32", x.shape), np.ones(32, "f"), axis=1)
    b.output("y", w.times(b, normalized))
    expected = rms_norm(x.reshape(2, -1), 1).reshape(x.shape) @ w.exact
    assert_close(plait.Session(b.build()).run({"x": x})["y"], expected)


def tied_model(w):
    """As onnxruntime-genai's builder ties a head to the embedding."""
    b = plait.Builder()
    values, scales, zeros = (None if x is None else b.constant(x) for x in w.inputs)
    table = b.reshape(values, [w.attributes["N"], -1])
    inputs = [table, b.input("ids", "int32", ["batch", "length"]), scales, zeros]
    options = {name: w.attributes[name] for name in ("bits", "block_size")}
    rows = b.op("com.microsoft.GatherBlockQuantized", inputs, **options)
    b.output("rows", rows)
    inputs = [rows, values, scales, zeros]
    b.output("logits", b.op("com.microsoft.MatMulNBits", inputs, accuracy_level=4, **w.attributes))
    return b.build()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("zero_form", "scale_type"), [(None, "f"), ("packed", "e")])
def test_a_table_that_is_also_the_head_is_held_once(bits, zero_form, scale_type):
    w = Weights(480, 4099, bits, 32, zero_form, scale_type)
    session = plait.Session(tied_model(w), memory_limit=w.inputs[0].nbytes * 7 // 4)
    ids = np.int32([[0, 4098, 4096], [77, -1, -4099]])
    results = session.run({"ids": ids})
    assert_close(results["rows"], w.exact.T[ids], 1e-6)
    assert_close(results["logits"], w.exact.T[ids] @ w.exact, 1e-2)


@pytest.mark.parametrize("index", [70, -71])
def test_an_index_outside_the_table_is_refused(index):
    with pytest.raises(plait.Error, match=f"index {index} is out of range"):
        plait.Session(tied_model(Weights(32, 70))).run({"ids": np.int32([[index]])})


def test_equal_values_with_other_scales_are_other_weights():
    x, w = np.ones((1, 256), "f"), Weights(256, 300)
    b = plait.Builder()
    given, values = b.input("x", "float32", x.shape), b.constant(w.inputs[0])
    for factor in (1, 2):
        inputs = [given, values, w.inputs[1] * factor]
        b.output(f"y{factor}", b.op("com.microsoft.MatMulNBits", inputs, **w.attributes))
    results = plait.Session(b.build()).run({"x": x})
    for factor in (1, 2):
        assert_close(results[f"y{factor}"], factor * x @ w.exact)
