"""Sessions that feed outputs back to inputs, and traces."""

import json
import re

import numpy as np
import pytest
import torch

import plait

HEADS, WIDTH = 3, 8
STATE = {"keys": "past_keys", "values": "past_values"}


def decoder(form):
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", HEADS, "length", WIDTH])
    past = [b.input(name, "float32", ["batch", HEADS, "past", WIDTH]) for name in STATE.values()]
    if form == "composite":
        y, keys, values, _ = b.op("Attention", [x, x * 2, x + 1, None, *past], outputs=4)
    else:
        keys, values = b.concat([past[0], x * 2], axis=2), b.concat([past[1], x + 1], axis=-2)
        y = b.softmax(x @ b.transpose(keys, [0, 1, 3, 2]) * WIDTH**-0.5) @ values
    b.output("y", b.gather(y, b.input("pick", "int64", []), axis=2))
    b.output("keys", keys)
    b.output("values", values)
    return b.build()


def expected_step(x, so_far):
    x, so_far = torch.from_numpy(x), torch.from_numpy(so_far)
    return torch.nn.functional.scaled_dot_product_attention(x, so_far * 2, so_far + 1)[:, :, -1]


def tokens(length, batch=2):
    return np.random.default_rng(length).normal(size=(batch, HEADS, length, WIDTH)).astype("f")


@pytest.mark.parametrize("form", ["spelled out", "composite"])
@pytest.mark.parametrize("optimize", [True, False])
def test_generation_follows_pytorch(form, optimize):
    session = plait.Session(decoder(form), state=STATE, optimize=optimize)
    assert [port.name for port in session.outputs] == ["y"]
    for batch in (2, 1):
        text = tokens(40, batch)
        for begin, end in zip([0, *range(5, 40)], range(5, 41), strict=True):
            got = session.run({"x": text[:, :, begin:end], "pick": -1})
            np.testing.assert_allclose(
                got["y"], expected_step(text[:, :, begin:end], text[:, :, :end]), atol=1e-5
            )
        np.testing.assert_array_equal(session.state()["past_keys"], text * 2)
        session.reset_state()
        assert session.state() == {}


@pytest.mark.parametrize("form", ["spelled out", "composite"])
def test_no_step_but_the_append_writes_the_whole_cache(form, tmp_path):
    session = plait.Session(decoder(form), state=STATE)
    session.run({"x": tokens(100), "pick": 0})
    session.trace({"x": tokens(1), "pick": 0}, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    whole = [
        e["name"]
        for e in events
        if any(f"101, {WIDTH}]" in o or "[101," in o for o in e["args"]["outputs"])
    ]
    assert whole == ["WriteStoredCache"] * 2


def repeated(b, x, form):
    """Each of the heads twice, as exporters spell that."""
    if form == "gather":
        return b.gather(x, np.arange(2 * HEADS) // 2, axis=1)
    batch, _, length, _ = x.shape
    x = b.unsqueeze(x, [2])
    shape = [batch, HEADS, 2, length, WIDTH]
    x = b.tile(x, [1, 1, 2, 1, 1]) if form == "tile" else b.expand(x, shape)
    return b.reshape(x, [batch, 2 * HEADS, length, WIDTH])


@pytest.mark.parametrize("form", ["gather", "tile", "expand"])
def test_heads_that_queries_share_are_not_copied(b, form, tmp_path):
    x = b.input("x", "float32", ["batch", HEADS, "length", WIDTH])
    past = [b.input(name, "float32", ["samples", HEADS, "past", WIDTH]) for name in STATE.values()]
    keys, values = b.concat([past[0], x * 2], axis=2), b.concat([past[1], x + 1], axis=2)
    queries = b.concat([x, -x], axis=1)
    operands = queries, repeated(b, keys, form), repeated(b, values, form)
    b.output("y", b.scaled_dot_product_attention(*operands))
    b.output("keys", keys)
    b.output("values", values)
    session, text = plait.Session(b.build(), state=STATE), tokens(101)
    so_far, new = text[:, :, :100], text[:, :, 100:]
    feeds = {"x": new, "past_keys": so_far * 2, "past_values": so_far + 1}
    got = session.trace(feeds, tmp_path / "trace.json")["y"]
    expected = expected_step(np.concatenate([new, -new], 1), text.repeat(2, 1))
    np.testing.assert_allclose(got[:, :, 0], expected, atol=1e-5)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    whole = [e["name"] for e in events if any(re.search("10[01]", o) for o in e["args"]["outputs"])]
    assert whole == ["WriteStoredCache"] * 2


@pytest.mark.parametrize("heads", [[0, 1, 0, 1], [0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1, 1]])
def test_heads_in_another_order_are_not_taken_for_shared_ones(s, b, heads):
    k, v = (b.gather(s.input(1, 2, 5, 4), heads, axis=1) for _ in range(2))
    y = b.scaled_dot_product_attention(s.input(1, len(heads), 3, 4), k, v)
    s.assert_same_results(s.build(y), "share-repeated-heads")


def test_feeding_the_state_replaces_it_and_is_not_written_to():
    session = plait.Session(decoder("spelled out"), state=STATE)
    text = tokens(7)
    session.run({"x": text[:, :, :6], "pick": 0})
    saved = session.state()
    session.run({"x": tokens(3), "pick": 0})
    got = session.run({"x": text[:, :, 6:], "pick": 0, **saved})
    np.testing.assert_allclose(got["y"], expected_step(text[:, :, 6:], text), atol=1e-5)
    np.testing.assert_array_equal(saved["past_keys"], text[:, :, :6] * 2)


def test_a_run_that_fails_leaves_the_state():
    session = plait.Session(decoder("spelled out"), state=STATE)
    session.run({"x": tokens(5), "pick": 0})
    for feeds in ({"x": tokens(1), "pick": 9}, {"x": tokens(1, batch=3), "pick": 0}):
        with pytest.raises(plait.Error):
            session.run(feeds)
    np.testing.assert_array_equal(session.state()["past_values"], tokens(5) + 1)


def test_state_may_grow_by_a_fixed_amount():
    b = plait.Builder()
    history = b.concat([b.input("past", "int64", [2, "n"]), b.input("x", "int64", [2, 1])], axis=1)
    b.output("history", history)
    b.output("sums", b.reduce_sum(history, [1], keepdims=False))
    session = plait.Session(b.build(), state={"history": "past"})
    for i in range(1, 70):
        assert session.run({"x": [[i], [-1]]})["sums"].tolist() == [i * (i + 1) // 2, -i]


@pytest.mark.parametrize("state", [{"a": "past", "b": "last"}, {"b": "past", "a": "last"}])
def test_a_growing_cache_may_be_carried_to_a_second_input_too(state):
    b = plait.Builder()
    history = b.concat([b.input("past", "int64", ["n"]), b.input("x", "int64", ["k"])], axis=0)
    b.output("a", history)
    b.output("b", b.identity(history))
    b.output("sum", b.reduce_sum(b.input("last", "int64", ["m"]), keepdims=False))
    session = plait.Session(b.build(), state=state)
    assert [session.run({"x": [1] * 100})["sum"] for _ in range(40)] == list(range(0, 4000, 100))
    assert session.state()["past"].tolist() == [1] * 4000


def test_the_past_of_a_cache_may_be_asked_for():
    session = plait.Session(decoder("spelled out"), state=STATE, outputs=["past_keys"])
    session.run({"x": tokens(5), "pick": 0})
    got = session.run({"x": tokens(1), "pick": 0})
    np.testing.assert_array_equal(got["past_keys"], tokens(5) * 2)


def counter():
    b = plait.Builder()
    total = b.input("total", "float32", [2]) + b.input("x", "float32", [2])
    b.output("sum", total)
    b.output("twice", total * 2)
    b.output("count", b.cast(total, "int64"))
    return b.build()


def test_state_of_a_fixed_size_starts_as_zeros():
    session = plait.Session(counter(), state={"sum": "total"}, outputs=["twice"])
    assert [session.run({"x": [1, 2]})["twice"].tolist() for _ in range(3)] == [
        [2, 4],
        [4, 8],
        [6, 12],
    ]


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"sum": "nowhere"}, "no input named 'nowhere'"),
        ({"nothing": "total"}, "nothing"),
        ({"count": "total"}, "cannot be fed back"),
        ({"sum": "total", "twice": "total"}, "two outputs"),
    ],
)
def test_state_that_cannot_be_carried_is_refused(state, words):
    with pytest.raises(plait.Error, match=words):
        plait.Session(counter(), state=state)


def test_a_trace_has_each_step_in_order(tmp_path):
    name = 'a "quoted"\\ name\n'
    b = plait.Builder()
    x = b.input("x", "float32", [4, 4])
    b.output("y", b.softmax(b.op("MatMul", [x, x], name=name)))
    outputs = plait.Session(b.build()).trace({"x": np.zeros((4, 4), "f")}, tmp_path / "t.json")
    np.testing.assert_array_equal(outputs["y"], np.full((4, 4), 0.25, "f"))
    first, second = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert (first["ph"], first["args"]["node"], second["name"]) == ("X", name, "Softmax")
    assert 0 <= first["ts"] <= first["ts"] + first["dur"] <= second["ts"]
