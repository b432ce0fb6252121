"""Caches that grow in place on the device."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
from runtime.test_session_state import STATE, decoder, expected_step, tokens

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("form", ["spelled out", "composite"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.05)])
def test_generation_follows_pytorch_as_the_buffers_fill_and_move(form, precision, tolerance):
    session = plait.Session(decoder(form), device="cuda", precision=precision, state=STATE)
    text, ends = tokens(700, 1), [3, 4, 5, 6, 7, 8, 9, 594, *range(595, 601), 700]
    for begin, end in zip([0, *ends[:-1]], ends, strict=True):
        new = text[:, :, begin:end]
        got = session.run({"x": new, "pick": -1})["y"]
        assert_allclose(got, expected_step(new, text[:, :, :end]), atol=tolerance)
    assert_array_equal(session.state()["past_keys"], text * 2)


@pytest.mark.parametrize("form", ["spelled out", "composite"])
def test_no_kernel_but_the_append_writes_the_whole_cache(form, tmp_path):
    session = plait.Session(decoder(form), device="cuda", state=STATE)
    session.run({"x": tokens(100), "pick": 0})
    session.trace({"x": tokens(1), "pick": 0}, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    whole = {e["name"] for e in events if any("101" in o for o in e["args"]["outputs"])}
    assert whole - {"ToDevice"} == {"WriteStoredCache"}


@pytest.mark.parametrize("place", [np.asarray, plait.CudaArray])
def test_feeding_the_state_replaces_it_and_is_not_written_to(place):
    session, text = plait.Session(decoder("composite"), device="cuda", state=STATE), tokens(7)
    session.run({"x": tokens(3), "pick": 0})
    saved = {"past_keys": place(text[:, :, :6] * 2), "past_values": place(text[:, :, :6] + 1)}
    got = session.run({"x": text[:, :, 6:], "pick": 0, **saved})["y"]
    assert_allclose(np.asarray(got), expected_step(text[:, :, 6:], text), atol=1e-5)
    assert_array_equal(np.asarray(saved["past_keys"]), text[:, :, :6] * 2)


@pytest.mark.parametrize("starts", [[1, 1], [0, 3]])
def test_a_run_that_fails_puts_back_the_steps_that_it_replaced(b, starts):
    steps, given = b.input("steps", "float32", [2, 2, 3]), b.input("starts", "int64", [2])
    cache = b.tensor_scatter(b.input("past", "float32", [2, 5, 3]), steps, given, axis=1)
    b.output("cache", cache)
    b.output("y", b.gather(cache, b.input("pick", "int64", []), axis=1))
    session = plait.Session(b.build(), device="cuda", state={"cache": "past"})
    expected = np.zeros((2, 5, 3), "f")
    for sample, start in enumerate(starts):
        expected[sample, start : start + 2] = 1
    session.run({"steps": np.ones((2, 2, 3), "f"), "starts": starts, "pick": 0})
    for wrong in ({"starts": starts, "pick": 5}, {"starts": [0, 4], "pick": 0}):
        with pytest.raises(plait.Error, match="index"):
            session.run({"steps": np.full((2, 2, 3), 7, "f"), **wrong})
        assert_array_equal(session.state()["past"], expected)
