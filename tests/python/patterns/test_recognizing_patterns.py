"""Norms, activations and attention in their spelled-out forms, and graphs that only look so."""

import numpy as np
import pytest

import plait
import spelled_out
from pattern_checks import Sample, ops_of
from plait import _core

FLOATS = ["float16", "float32", "float64"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", spelled_out.LAYER_NORMS)
@pytest.mark.parametrize("sizes", [[8], [3, 8]])
def test_layer_norm(form, dtype, sizes):
    s = Sample(dtype)
    axes = list(range(-len(sizes), 0))
    x, scale, bias = s.input("batch", 3, 8), s.array(*sizes), s.array(1, *sizes)
    y = spelled_out.LAYER_NORMS[form](s.b, x, scale, bias, axes, 1e-3)
    s.assert_rewrites("recognize-layer-norm", y, LayerNormalization=1)


def test_layer_norm_leaves_a_scale_for_each_row_outside(s, b):
    y = spelled_out.LAYER_NORMS["pytorch"](b, s.input(8, 8), s.array(8, 1), s.array(8), [1], 1e-3)
    s.assert_rewrites("recognize-layer-norm", y, LayerNormalization=1, Mul=1, Add=1)


def test_layer_norm_over_a_varying_size(s, b):
    y = spelled_out.LAYER_NORMS["pytorch"](b, s.input(3, "length"), 2.0, 1.0, [-1], 1e-3)
    s.assert_rewrites("recognize-layer-norm", y, LayerNormalization=1, Mul=1, Add=1)


@pytest.mark.parametrize(
    "fault", ["drops_dims", "first_axis", "mixed_axes", "other_mean", "epsilon_outside", "fourth"]
)
def test_layer_norm_lookalike(s, b, fault):
    x = s.input(6, 6)
    axis = 0 if fault == "first_axis" else 1
    keepdims = fault != "drops_dims"
    source = s.input(6, 6) if fault == "other_mean" else x
    centered = x - b.reduce_mean(source, [0 if fault == "mixed_axes" else axis], keepdims=keepdims)
    power = b.pow(centered, 4.0 if fault == "fourth" else 2.0)
    variance = b.reduce_mean(power, [axis], keepdims=keepdims)
    deviation = b.sqrt(variance) + 0.1 if fault == "epsilon_outside" else b.sqrt(variance + 0.1)
    s.assert_declines("recognize-layer-norm", centered / deviation)


def test_scale_after_a_bias_stays_outside(s, b):
    y = b.layer_normalization(s.input(2, 8), np.ones(8, np.float32), s.array(8))
    s.assert_declines("recognize-layer-norm", y * s.array(8))


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm(dtype):
    s = Sample(dtype)
    y = spelled_out.rms_norm(s.b, s.input("batch", 8), s.input(8), [-1], 1e-3)
    s.assert_rewrites("recognize-rms-norm", y, RMSNormalization=1)


def test_rms_of_another_value(s, b):
    x, other = s.input(2, 8), s.input(2, 8)
    s.assert_declines("recognize-rms-norm", x / b.sqrt(b.reduce_mean(other * other, [-1])))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", spelled_out.GELUS)
def test_gelu(form, dtype):
    s = Sample(dtype)
    # The argument is itself a product, which must not be taken for a part of the formula.
    y = spelled_out.GELUS[form](s.b, s.input("batch", 8) * 1.5)
    s.assert_rewrites("recognize-gelu", y, Mul=1, Gelu=1)


def test_gelu_lookalikes(s, b):
    x = s.input(8)
    gate = b.erf(x / spelled_out.ROOT_2)
    outputs = [
        0.5 * x * (1 + b.erf(x / 1.41)),
        0.5 * x * (2 + gate),
        0.5 * s.input(8) * (1 + gate),
        0.5 * x * (1 + b.tanh(spelled_out.TANH_SLOPE * (x + 0.044715 * x * x))),
        0.5 * x * (np.ones((1, 1), np.float32) + gate),
    ]
    s.assert_declines("recognize-gelu", outputs)


def test_swish(s, b):
    x = s.input(8)
    s.assert_rewrites("recognize-swish", [x * b.sigmoid(x), b.sigmoid(1.702 * x) * x], Swish=2)


def test_gate_from_another_value_is_no_swish(s, b):
    s.assert_declines("recognize-swish", s.input(8) * b.sigmoid(s.input(8)))


def heads(s):
    """q, the transpose of k, and v."""
    q, k, v = (s.input("batch", 3, length, 4) for length in ("length", "other", "other"))
    return q, s.b.transpose(k, [0, 1, 3, 2]), v


@pytest.mark.parametrize("scaling", spelled_out.SCALINGS)
@pytest.mark.parametrize("masking", spelled_out.MASKINGS)
def test_attention(s, b, scaling, masking):
    bias, keep = s.input("batch", 1, 1, "other"), s.mask("length", "other")
    y = spelled_out.attention(b, *heads(s), bias, keep, scaling, masking)
    on_masks = {"Not": masking == "drop", "Where": masking == "add_then_keep"}
    on_masks["Mul"] = scaling == "masked_scores" and "add" in masking
    remaining = {op: 1 for op, is_needed in on_masks.items() if is_needed}
    s.assert_rewrites("recognize-attention", y, ScaledDotProductAttention=1, **remaining)


@pytest.mark.parametrize(("fill", "guard"), [(-1e9, False), (-np.inf, False), (-np.inf, True)])
def test_query_that_may_see_no_key(s, b, fill, guard):
    keep = s.feed(np.tril(np.ones((5, 5), bool), -1))
    y = spelled_out.attention(b, *heads(s), None, keep, "q", "keep", fill, guard)
    s.assert_rewrites("recognize-attention", y, ScaledDotProductAttention=1)


def test_mask_that_widens_the_batch_only_at_run_time(s, b):
    q, k_transposed, v = s.input("one", 5, 4), s.input(4, 5), s.input(5, 4)
    y = spelled_out.attention(b, q, k_transposed, v, s.input("batch", 1, 5), None, "q", "add")
    s.assert_rewrites("recognize-attention", y, ScaledDotProductAttention=1, Transpose=1)


def test_mask_that_widens_the_queries_only_at_run_time(s, b):
    q, k_transposed, v = s.input("one", 4), s.input(4, 5), s.input(5, 4)
    y = spelled_out.attention(b, q, k_transposed, v, s.input("length", 5), None, "q", "add")
    s.assert_same_results(s.build(y), "recognize-attention")


def test_bias_of_zeros_is_dropped(s, b):
    q, k_transposed, v = heads(s)
    scores = q @ k_transposed
    y = b.softmax(scores + b.constant_of_shape(b.shape(scores))) @ v
    s.assert_rewrites("recognize-attention", y, ScaledDotProductAttention=1)


def test_attention_with_a_float32_softmax_and_dropout():
    s = Sample("float16")
    q, k_transposed, v = heads(s)
    weights = s.b.cast(s.b.softmax(s.b.cast(q @ k_transposed, "float32")), "float16")
    s.assert_rewrites("recognize-attention", s.b.dropout(weights) @ v, ScaledDotProductAttention=1)


def test_scale_from_before_the_heads_were_split(s, b):
    q = b.transpose(b.reshape(s.input(5, 12) * 0.5, [5, 3, 4]), [1, 0, 2])
    y = b.softmax(q @ b.transpose(s.input(3, 5, 4), [0, 2, 1])) @ s.input(3, 5, 4)
    s.assert_rewrites("recognize-attention", y, ScaledDotProductAttention=1, Reshape=1, Transpose=1)


def test_attention_lookalikes(s, b):
    def scores():
        return s.input(5, 5) @ s.input(5, 5)

    v, weights, guarded = s.input(5, 5), b.softmax(scores()), b.softmax(scores())
    outputs = [
        b.softmax(scores(), axis=0) @ v,
        v @ b.softmax(scores()),
        b.softmax(scores() * s.input(5, 5)) @ v,
        b.softmax(b.where(s.mask(5, 5), scores(), v)) @ v,
        b.softmax(scores()) @ s.input(5),
        b.where(b.is_nan(guarded), 1.0, guarded) @ v,
        b.softmax(s.input(5, 5) @ s.input(5, 1) + v) @ v,
        weights @ v,
        weights,
    ]
    s.assert_declines("recognize-attention", outputs)


def test_dropout_in_training_keeps_attention_apart(s, b):
    q, k_transposed, v = heads(s)
    model = s.build(b.dropout(b.softmax(q @ k_transposed), 0.5, True) @ v)
    assert ops_of(_core.simplify(model))["Softmax"] == 1


@pytest.mark.parametrize("is_split", [False, True])
def test_the_phase_of_an_empty_bin_is_zero(s, b, is_split):
    signal = s.array(1, 32, 1)
    signal[:, :16] = 0.25
    spectrum = b.stft(s.feed(signal), 8, np.ones(8, np.float32))
    if is_split:
        real, imaginary = b.split(spectrum, axis=3, num_outputs=2)
    else:
        real, imaginary = (b.gather(b.transpose(spectrum, [3, 0, 1, 2]), i) for i in (0, 1))
    got = plait.Session(s.build(b.atan(imaginary / real))).run(s.feeds)["y0"].reshape(4, 5)
    bins = np.fft.rfft(signal.reshape(4, 8)[2:].astype(np.float64))
    np.testing.assert_array_equal(got[:2], 0)
    np.testing.assert_allclose(got[2:], np.arctan(bins.imag / bins.real), atol=1e-5)


def test_any_other_zero_by_zero_stays_nan(s, b):
    zeros = np.zeros(3, np.float32)
    model = s.build(b.atan(s.feed(zeros) / s.feed(zeros)))
    assert np.isnan(plait.Session(model).run(s.feeds)["y0"]).all()
