"""plait's own attention kernels and their gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import plait
from pattern_checks import Sample
from plait import _core

pytestmark = pytest.mark.cuda

TOLERANCES = {"fp32": 3e-6, "tf32": 2e-3, "bf16": 2e-2}


def attend(q, k, v, bias, softcap=0, sink=None):
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = (softcap * torch.tanh(scores / softcap) if softcap else scores) + bias
    if sink is None:
        return scores.softmax(-1) @ v
    sinks = sink.view(-1, 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1] @ v


def hiding(visible):
    return torch.as_tensor(np.where(visible, 0, -np.inf))


def exact(*arrays):
    return [torch.tensor(x.astype("d"), requires_grad=True) for x in arrays]


def assert_near(got, expected, precision="fp32"):
    expected = expected.detach().numpy()
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)


def check_with_gradients(s, y, reference, precision="fp32"):
    """The sample's first three feeds are q, k and v."""
    names = list(s.feeds)[:3]
    tensors = exact(*(s.feeds[name] for name in names))
    expected = reference(*tensors)
    slope = s.array(*expected.shape)
    s.b.output("y", y)
    s.b.output("loss", s.b.reduce_sum(y * slope, keepdims=False))
    model = plait.grad(s.b.build(), "loss", names)
    options = {"device": "cuda", "precision": precision}
    ops = _core.op_counts(_core.lower(model, **options))
    assert ops["cuda.Attention"] == ops["cuda.AttentionGrad"] == 1
    assert "Softmax" not in ops
    got = plait.Session(model, **options).run(s.feeds)
    assert_near(got["y"], expected, precision)
    gradients = torch.autograd.grad(expected, tensors, torch.tensor(slope))
    for name, gradient in zip(names, gradients, strict=True):
        assert_near(got[f"Gradient___{name}"], gradient, precision)


@pytest.mark.parametrize("seed", range(18))
def test_results_and_gradients_after_a_past(s, b, seed):
    random = np.random.default_rng(seed)
    queries, past = int(random.choice([1, 3, 17, 70])), int(random.choice([2, 40, 150]))
    depth, value_depth = (int(size) for size in random.choice([4, 12, 16, 72], 2))
    groups, is_causal, softcap = (1, 2, 4)[seed % 3], seed % 2 == 0, 3.0 * (seed % 4 == 1)
    keys = past + queries
    q = s.input(2, 4, queries, depth)
    k, v = s.input(2, groups, keys, depth), s.input(2, groups, keys, value_depth)
    old, new = ([b.slice(x, [i], [j], [2]) for x in (k, v)] for i, j in [(0, past), (past, keys)])
    y = b.op("Attention", [q, *new, None, *old], is_causal=is_causal, softcap=softcap, outputs=3)
    bias = hiding(np.tri(queries, keys, past if is_causal else keys))
    precision = list(TOLERANCES)[seed // 6]
    check_with_gradients(s, y[0], lambda *x: attend(*x, bias, softcap), precision)


@pytest.mark.parametrize("depth", [64, 128])
def test_the_deepest_heads_of_each_kernel(s, b, depth):
    y = b.scaled_dot_product_attention(*(s.input(1, 1, 35, depth) for _ in range(3)))
    check_with_gradients(s, y, lambda *x: attend(*x, 0))


@pytest.mark.parametrize("shape", [(37,), (2, 1, 1, 37), (3, 5, 37), (5, 1)])
@pytest.mark.parametrize("kind", ["bias", "keep", "lowest"])
def test_masks_broadcast(s, b, shape, kind):
    operands = [s.input(2, 3, tokens, 8) for tokens in (5, 37, 37)]
    if kind == "bias":
        mask = s.array(*shape)
        y, bias = b.scaled_dot_product_attention(*operands, s.feed(mask)), torch.tensor(mask)
    else:
        mask = (s.array(*shape) > 0) | (np.arange(shape[-1]) == 0)
        fill = -np.inf if kind == "keep" else float(np.finfo("f").min)
        y = b.scaled_dot_product_attention(*operands, None, s.feed(mask), fill=fill)
        bias = hiding(mask)
    check_with_gradients(s, y, lambda *x: attend(*x, bias))


def test_a_row_that_a_finite_mask_hides_has_even_weights(s, b):
    operands = [s.input(1, 1, tokens, 8) for tokens in (2, 9, 9)]
    keep = np.array([[True], [False]])
    y = b.scaled_dot_product_attention(*operands, None, s.feed(keep), fill=-1e30)
    check_with_gradients(s, y, lambda q, k, v: attend(q * torch.tensor(keep), k, v, 0))


@pytest.mark.parametrize("shapes", [[(6, 8), (9, 8)], [(3, 6, 8), (9, 8)], [(6, 8), (2, 1, 9, 8)]])
def test_operands_of_fewer_axes(s, b, shapes):
    y = b.scaled_dot_product_attention(*(s.input(*shapes[i]) for i in (0, 1, 1)))
    check_with_gradients(s, y, lambda q, k, v: (q @ k.mT / 8**0.5).softmax(-1) @ v)


@pytest.mark.parametrize("window", [-1, 5, 70])
@pytest.mark.parametrize("has_sink", [False, True])
def test_windows_and_sinks(s, b, window, has_sink):
    tokens, sink = 140, s.array(2) if has_sink else None
    inputs = [s.input(1, tokens, width) for width in (8, 4, 4)]
    inputs += [None, None, np.int32([tokens - 1]), np.int32(tokens), None, None, None, None, sink]
    attributes = {"num_heads": 2, "kv_num_heads": 1, "local_window_size": window}
    y = b.op("com.microsoft.GroupQueryAttention", inputs, **attributes, outputs=3)[0]
    bias = hiding(np.triu(np.tri(tokens), 1 - window if window > 0 else -tokens))

    def reference(*operands):
        heads = [x.unflatten(2, (-1, 4)).transpose(1, 2) for x in operands]
        mixed = attend(*heads, bias, sink=torch.tensor(sink).double() if has_sink else None)
        return mixed.transpose(1, 2).flatten(2)

    check_with_gradients(s, y, reference)


def run(s, y):
    model = s.build(y)
    assert "cuda.Attention" in _core.op_counts(_core.lower(model, device="cuda"))
    return plait.Session(model, device="cuda").run(s.feeds)["y0"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("queries", [1, 40])
def test_unwritten_cache_cells_reach_no_result(dtype, queries):
    s, lengths, steps = Sample(dtype), np.array([50, 130]), np.arange(200)
    q, k, v = s.array(2, 2, queries, 8), s.array(2, 1, 200, 8), s.array(2, 1, 200, 8)
    bias = hiding(steps <= lengths.reshape(2, 1, 1, 1) - queries + steps[:queries, None])
    expected = attend(*exact(q, k, v), bias)
    for sample, length in enumerate(lengths):
        k[sample, :, length:], v[sample, :, length:] = np.inf, np.nan
    inputs = [*map(s.feed, (q, k, v)), None, None, None, s.feed(lengths)]
    y = run(s, s.b.op("Attention", inputs, is_causal=True, outputs=1))
    assert_near(y, expected, "fp32" if dtype == "float32" else "tf32")


@pytest.mark.parametrize("keys", [20, 200])
def test_a_nan_query_gives_nan_and_only_the_mask_gives_zeros(s, b, keys):
    q, mask = s.array(1, 1, 4, 8), np.ones((4, keys), bool)
    q[..., 0, 3], mask[1] = np.nan, False
    inputs = [s.feed(q), s.input(1, 1, keys, 8), s.input(1, 1, keys, 8), s.feed(mask)]
    y = run(s, b.op("Attention", inputs, outputs=1))[0, 0]
    assert np.isnan(y[0]).all() and not y[1].any() and np.isfinite(y[2:]).all()


@pytest.mark.parametrize("keys", [20, 200])
@pytest.mark.parametrize("nan_to_zero", [False, True])
def test_a_softmax_of_no_finite_score(s, b, keys, nan_to_zero):
    bias = np.zeros((4, keys), "f")
    bias[0], bias[1, 7], bias[2, 7] = -np.inf, np.inf, np.nan
    operands = [s.input(4, 8), s.input(keys, 8), s.input(keys, 8), s.feed(bias)]
    y = run(s, b.scaled_dot_product_attention(*operands, nan_to_zero=nan_to_zero))
    assert_allclose(y[:3], 0 if nan_to_zero else np.nan)
    assert np.isfinite(y[3]).all()


def test_infinities_multiply_as_in_float32(s, b):
    q, k, v = np.ones((1, 8), "f"), s.array(9, 8), s.array(9, 8)
    k[2, 5], v[4, 1] = -np.inf, np.inf
    y = run(s, b.scaled_dot_product_attention(*map(s.feed, (q, k, v))))
    expected = attend(*(x[None] for x in exact(q, k, v)), 0)[0]
    assert_allclose(y, expected.detach(), atol=1e-6)
    assert y[0, 1] == np.inf
