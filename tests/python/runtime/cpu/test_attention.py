"""Attention's kernels and their gradients, against PyTorch in float64."""

import json

import numpy as np
import pytest
import torch

import plait
from plait import _core


def attend(q, k, v, visible, softcap=0):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v


def draw(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype("f") for shape in shapes]


def exact(*arrays):
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected.detach().numpy(), 1e-4, 2e-5)


@pytest.mark.parametrize("seed", range(24))
def test_results_and_gradients(seed):
    random = np.random.default_rng(seed)
    queries, past = int(random.choice([1, 3, 17, 150])), int(random.choice([0, 2, 200]))
    depth, value_depth = (int(size) for size in random.choice([5, 16, 72], 2))
    groups, is_causal, softcap = (1, 2, 4)[seed % 3], seed % 2 == 0, 3.0 * (seed % 4 == 1)
    keys = past + queries
    shapes = (2, 4, queries, depth), (2, groups, keys, depth), (2, groups, keys, value_depth)
    *operands, slope = draw(seed, *shapes, (2, 4, queries, value_depth))
    feeds = dict(zip("qkv", operands, strict=True))

    b = plait.Builder()
    q, k, v = (b.input(name, "float32", x.shape) for name, x in feeds.items())
    old, new = ([b.slice(x, [i], [j], [2]) for x in (k, v)] for i, j in [(0, past), (past, keys)])
    attributes = {"is_causal": is_causal, "softcap": softcap}
    y = b.op("Attention", [q, *new, None, *old], **attributes, outputs=3)[0]
    b.output("y", y)
    b.output("loss", b.reduce_sum(y * slope, keepdims=False))
    model = plait.grad(b.build(), "loss", list(feeds))
    ops = _core.op_counts(_core.lower(model))
    assert "cpu.FlashAttentionGrad" in ops
    assert "Softmax" not in ops

    got = plait.Session(model, threads=3).run(feeds)
    visible = torch.ones(queries, keys, dtype=torch.bool).tril(past if is_causal else keys)
    tensors = exact(*operands)
    expected = attend(*tensors, visible, softcap)
    assert_close(got["y"], expected)
    gradients = torch.autograd.grad(expected, tensors, torch.tensor(slope))
    for name, gradient in zip(feeds, gradients, strict=True):
        assert_close(got[f"Gradient___{name}"], gradient)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("queries", [1, 40])
def test_unwritten_cache_cells_reach_no_result(optimize, queries):
    lengths = np.array([50, 130])
    q, k, v = draw(0, (2, 2, queries, 8), *[(2, 1, 200, 8)] * 2)
    steps = torch.arange(200)
    # The last query is the last of the keys that have been written.
    visible = steps <= torch.tensor(lengths).view(2, 1, 1, 1) - queries + steps[:queries, None]
    expected = attend(*exact(q, k, v), visible)
    for sample, length in enumerate(lengths):
        k[sample, :, length:], v[sample, :, length:] = np.inf, np.nan
    b = plait.Builder()
    feeds = {"q": q, "k": k, "v": v, "lengths": lengths}
    *operands, given = (b.input(name, x.dtype, x.shape) for name, x in feeds.items())
    inputs = [*operands, None, None, None, given]
    b.output("y", b.op("Attention", inputs, is_causal=True, outputs=1))
    assert_close(plait.Session(b.build(), optimize=optimize).run(feeds)["y"], expected)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("queries", [3, 40])
def test_a_nan_query_gives_nan_and_only_the_mask_gives_zeros(optimize, queries):
    q, k, v = draw(0, (1, 1, queries, 8), *[(1, 1, 90, 8)] * 2)
    mask = np.ones((queries, 90), bool)
    q[..., 0, 3], mask[1] = np.nan, False
    b = plait.Builder()
    feeds = {"q": q, "k": k, "v": v, "mask": mask}
    inputs = [b.input(name, x.dtype, x.shape) for name, x in feeds.items()]
    b.output("y", b.op("Attention", inputs, outputs=1))
    y = plait.Session(b.build(), optimize=optimize).run(feeds)["y"][0, 0]
    assert np.isnan(y[0]).all()
    assert not y[1].any()
    assert np.isfinite(y[2:]).all()


@pytest.mark.parametrize("window", [-1, 7])
def test_grouped_query_attention_grows_its_cache_in_place(window, tmp_path):
    b, total = plait.Builder(), 100
    widths = {"q": 32, "k": 16, "v": 16}
    operands = [b.input(name, "float32", [1, "new", width]) for name, width in widths.items()]
    past = [b.input(f"past_{name}", "float32", [1, 2, "past", 8]) for name in "kv"]
    lengths = b.input("last", "int32", [1]), b.input("total", "int32", [])
    attributes = {"num_heads": 4, "kv_num_heads": 2, "local_window_size": window}
    inputs = [*operands, *past, *lengths]
    results = b.op("com.microsoft.GroupQueryAttention", inputs, **attributes, outputs=3)
    for name, value in zip(["y", "keys", "values"], results, strict=True):
        b.output(name, value)
    session = plait.Session(b.build(), state={"keys": "past_k", "values": "past_v"})

    text = dict(zip(widths, draw(0, *((1, total, n) for n in widths.values())), strict=True))
    visible = (
        torch.ones(total, total, dtype=torch.bool).tril().triu(1 - window if window > 0 else -total)
    )
    heads = [x.unflatten(2, (-1, 8)).transpose(1, 2) for x in exact(*text.values())]
    expected = attend(*heads, visible).transpose(1, 2).flatten(2)
    for begin, end in zip([0, 20, *range(25, total)], [20, *range(25, total + 1)], strict=True):
        feeds = {name: x[:, begin:end] for name, x in text.items()}
        feeds |= {"last": np.int32([end - 1]), "total": np.int32(end)}
        assert_close(session.trace(feeds, tmp_path / "trace.json")["y"], expected[:, begin:end])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    whole = [e["name"] for e in events if any(str(total) in o for o in e["args"]["outputs"])]
    assert whole == ["WriteStoredCache"] * 2
