"""Rows that no output needs are not computed: unread ones, and a batch's padding."""

import json

import numpy as np
import pytest
import torch
import transformers

import plait
from kernel_checks import Graph
from plait import _core

WIDTH, HEADS = 8, 2


def rows_of_products(model, feeds, folder):
    """How many rows each product computes."""
    plait.Session(model).trace(feeds, folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    shapes = [e["args"]["outputs"][0] for e in events if e["name"] == "fused.MatMul"]
    return [int(np.prod(json.loads(shape[shape.rindex("[") :])[:-1])) for shape in shapes]


def layer(g, x, bias=None, keep=None, **options):
    b = g.b

    def project(rows):
        return rows @ b.constant(g.array(WIDTH, WIDTH) / 3) + g.weight(WIDTH)

    def heads():
        return b.transpose(b.reshape(project(x), [0, 0, HEADS, WIDTH // HEADS]), [0, 2, 1, 3])

    mixed = b.scaled_dot_product_attention(heads(), heads(), heads(), bias, keep, **options)
    x = x + project(b.reshape(b.transpose(mixed, [0, 2, 1, 3]), [0, 0, WIDTH]))
    x = b.layer_normalization(x, g.weight(WIDTH))
    return x + project(b.gelu(project(x)))


def tokens(g, samples, length):
    return g.feed(g.array(samples, length, WIDTH), ["batch", "length", WIDTH])


SELECTIONS = {
    "first": (lambda b, x: b.gather(x, 0, axis=1), 1),
    "last": (lambda b, x: b.gather(x, [-1], axis=-2), 1),
    "tail": (lambda b, x: b.slice(x, [-3], [99], [1]), 3),
    "reversed": (lambda b, x: b.slice(x, [5], [0], [1], [-2]), 3),
    "none": (lambda b, x: b.slice(x, [2], [2], [1]), 0),
}


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("bias_shape", [None, (7, 7), (1, 7), (2, 1, 7, 7)])
@pytest.mark.parametrize("open_bias", [False, True])
def test_only_selected_rows_are_computed(name, bias_shape, open_bias, tmp_path):
    g, (select, count) = Graph(), SELECTIONS[name]
    declared = [None] * len(bias_shape) if bias_shape and open_bias else None
    bias = g.feed(g.array(*bias_shape), declared) if bias_shape else None
    g.check(select(g.b, layer(g, tokens(g, 2, 7), bias)))
    rows = sorted(rows_of_products(g.b.build(), g.feeds, tmp_path))
    assert rows[-2:] == [14, 14]  # keys and values
    assert rows[:3] == [2 * count] * 3


def test_rows_that_another_output_reads_are_computed_once(tmp_path):
    g = Graph()
    y = layer(g, tokens(g, 2, 7))
    g.check(g.b.gather(y, 0, axis=1), y)
    assert rows_of_products(g.b.build(), g.feeds, tmp_path) == [14] * 6


@pytest.mark.parametrize(
    "mix",
    [
        lambda b, x: b.softmax(x, axis=1),
        lambda b, x: x - b.reduce_mean(x, [1]),
        lambda b, x: b.layer_normalization(x, np.float32([2]), axis=1),
        lambda b, x: b.reshape(b.transpose(x, [0, 2, 1]), [2, 8, WIDTH]),
        lambda b, x: b.concat([x, x * 2], axis=1),
    ],
)
def test_a_selection_stops_at_an_op_that_mixes_rows(mix):
    g = Graph()
    mixed = mix(g.b, g.input(2, 8, WIDTH) @ g.weight(WIDTH, WIDTH))
    g.check(g.b.gather(mixed @ g.weight(WIDTH, 3), 5, axis=1))


def test_an_index_out_of_range_is_still_refused():
    g = Graph()
    y = g.b.gather(tokens(g, 2, 7) @ g.weight(WIDTH, 3), 7, axis=1)
    with pytest.raises(plait.Error, match="7"):
        plait.Session(g.build(y)).run(g.feeds)


PADDINGS = {
    "right": ["111111111", "110000000", "111110000"],
    "left": ["000000011", "001111111", "000011111"],
    "holes": ["101000100", "010100000", "100000000"],
    "empty sample": ["111000000", "000000000", "110000000"],
    "none": ["111", "111"],
    "one token": ["1"],
}


def real_tokens(name):
    return np.array([[digit == "1" for digit in row] for row in PADDINGS[name]])


def attention_masks(g, real, kind):
    b = g.b
    keys = b.unsqueeze(real, [1, 2])
    if kind == "keep":
        return {"keep": keys, "fill": -1e9}
    if kind == "zeroed":
        return {"keep": keys, "nan_to_zero": True}
    if kind == "both ways":
        keys = b.logical_and(keys, b.unsqueeze(real, [1, 3]))
    if kind == "causal":
        length = g.feeds["x0"].shape[1]
        keys = b.logical_and(keys, g.feed(np.tri(length, dtype=bool), ["length", "length"]))
    hidden = {"mild": -2, "bert": -1e4}.get(kind, np.finfo("f").min)
    return {"bias": b.where(keys, np.float32(0), np.float32(hidden))}


POOLS = {
    "first": lambda b, x, real: b.gather(x, 0, axis=1),
    "last": lambda b, x, real: b.slice(x, [-1], [99], [1]),
    "sum": lambda b, x, real: b.reduce_sum(x * b.cast(b.unsqueeze(real, [2]), "float32"), [1]),
    "max": lambda b, x, real: b.reduce_max(b.where(b.unsqueeze(real, [2]), x, -9.0), [1]),
    "product": lambda b, x, real: b.cast(b.unsqueeze(real, [1]), "float32") @ x,
    "of padding": lambda b, x, real: b.where(b.unsqueeze(real, [2]), 0.0, x),
}


def encoder(g, real, kind):
    x = tokens(g, *real.shape)
    mask = g.feed(real, ["batch", "length"])
    masks = attention_masks(g, mask, kind)
    return layer(g, layer(g, x, **masks), **masks), mask


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("kind", ["bias", "keep", "zeroed", "both ways", "causal", "mild"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_skipping_padding_changes_no_result(padding, kind, pool):
    g = Graph()
    assert "cpu.PackedAttention" in g.check(
        POOLS[pool](g.b, *encoder(g, real_tokens(padding), kind))
    )


@pytest.mark.parametrize("kind", ["bias", "bert", "keep", "both ways", "causal"])
@pytest.mark.parametrize("padding", ["right", "left"])
def test_products_have_a_row_for_each_real_token(padding, kind, tmp_path):
    g, real = Graph(), real_tokens(padding)
    model = g.build(POOLS["sum"](g.b, *encoder(g, real, kind)))
    assert rows_of_products(model, g.feeds, tmp_path) == [real.sum()] * 12


def test_padding_that_an_output_shows_is_computed():
    g = Graph()
    y, mask = encoder(g, real_tokens("right"), "bias")
    assert "cpu.PackedAttention" not in g.check(POOLS["sum"](g.b, y, mask), y)


def test_a_mean_without_a_mask_reads_the_padding():
    g = Graph()
    y, _ = encoder(g, real_tokens("right"), "bias")
    assert "cpu.PackedAttention" not in g.check(g.b.reduce_mean(y, [1]))


def test_two_towers_have_their_own_padding():
    g = Graph()
    towers = [POOLS["sum"](g.b, *encoder(g, real_tokens(p), "bias")) for p in ("right", "left")]
    assert g.check(g.b.concat(towers, axis=0))["cpu.NeededRows"] == 2


def test_many_masks_may_pool_one_text():
    g = Graph()
    y, _ = encoder(g, real_tokens("right")[1:2], "bias")
    spans = g.feed(real_tokens("holes"), [None, None])
    assert "cpu.PackedAttention" in g.check(POOLS["sum"](g.b, y, spans))


class Pooled(torch.nn.Module):
    def __init__(self, name, settings):
        super().__init__()
        sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
        config = transformers.AutoConfig.for_model(name, num_attention_heads=4, **sizes, **settings)
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, ids, mask, types=None):
        more = {} if types is None else {"token_type_ids": types}
        states = self.model(input_ids=ids, attention_mask=mask, **more).last_hidden_state
        weights = mask.unsqueeze(-1).expand(states.size()).float()
        return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9) + states[:, 0]


ENCODERS = {
    "bert": {"intermediate_size": 64},
    "distilbert": {"hidden_dim": 64},
    "mpnet": {"intermediate_size": 64},
    "llama": {"intermediate_size": 64, "num_key_value_heads": 4, "use_cache": False},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "dynamo"), [*((name, False) for name in ENCODERS), ("bert", True)]
)
def test_exported_encoders_skip_their_padding(name, dynamo, tmp_path):
    torch.manual_seed(0)
    module, path = Pooled(name, ENCODERS[name]).eval(), tmp_path / "model.onnx"

    names = ["ids", "mask", "types"][: 3 if name == "bert" else 2]

    def batch(*lengths):
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
        return (torch.randint(2, 50, mask.shape) * mask, mask, torch.randint_like(mask, 2))[
            : len(names)
        ]

    if dynamo:
        axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
        options = {"dynamic_shapes": [axes] * len(names)}
    else:
        options = {"dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    torch.onnx.export(module, batch(7, 3), path, input_names=names, dynamo=dynamo, **options)
    assert _core.op_counts(_core.lower(path))["cpu.PackedAttention"] == 2
    session = plait.Session(path)
    for inputs in (batch(5, 90, 17), batch(90, 2, 70), batch(1)):
        feeds = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        [got] = session.run(feeds).values()
        np.testing.assert_allclose(got, module(*inputs).detach().numpy(), 1e-4, 1e-5)
    if "bert" in name:  # past its table of positions
        with pytest.raises(plait.Error):
            session.run({name: np.ones((1, 513), np.int64) for name in names})
