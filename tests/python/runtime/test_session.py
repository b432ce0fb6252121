"""Session, from Python."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait

TABLE = np.random.default_rng(0).standard_normal((50, 8), np.float32)


@pytest.fixture(scope="module")
def model():
    b = plait.Builder()
    rows = b.name("rows", b.gather(b.weight("table", TABLE), b.input("ids", "int64", ["n"])))
    b.output("z", b.relu(rows @ TABLE.T))
    b.output("a", b.reduce_sum(rows, [1], keepdims=False))
    return b.build()


@pytest.fixture(params=[True, False], ids=["fast", "reference"])
def session(request, model):
    return plait.Session(model, optimize=request.param)


def check(results, ids):
    assert list(results) == ["z", "a"]
    assert_allclose(results["z"], np.maximum(TABLE[ids] @ TABLE.T, 0), atol=1e-5)
    assert_allclose(results["a"], TABLE[ids].sum(1), atol=1e-5)


def test_ports_describe_the_model(session):
    (ids,) = session.inputs
    assert (ids.name, ids.dtype, ids.shape, ids.has_default) == ("ids", np.int64, ("n",), False)
    assert [repr(port) for port in session.outputs] == ["z: float32[n, 50]", "a: float32[n]"]


def test_shapes_may_change_from_run_to_run(session):
    for size in (3, 0, 40, 1, 3):
        check(session.run({"ids": np.arange(size)}), np.arange(size))


def test_feeds_may_be_any_mapping(session, tmp_path):
    np.savez(tmp_path / "feeds.npz", ids=[4, 2])
    with np.load(tmp_path / "feeds.npz") as feeds:
        check(session.run(feeds), [4, 2])


def test_intermediates_may_be_asked_for(model):
    results = plait.Session(model, outputs=["a", "rows"]).run({"ids": [7]})
    assert list(results) == ["a", "rows"]
    assert_array_equal(results["rows"], TABLE[[7]])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": ["row"]}, "'row'"),
        ({"device": "abacus"}, "abacus"),
        ({"precision": "fp7"}, "fp7"),
        ({"threads": -1}, "threads"),
        ({"disabled_patterns": ["nonsense"]}, "nonsense"),
    ],
)
def test_bad_options_are_refused(model, options, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.Session(model, **options)


def test_a_default_is_used_unless_it_is_fed():
    session = plait.Session(
        onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        scaled (float[2] x, float[1] k) => (float[2] y) <float[1] k = {2}> { y = Mul(x, k) }""")
    )
    assert [port.has_default for port in session.inputs] == [False, True]
    assert session.run({"x": [1, 2], "k": [5]})["y"].tolist() == [5, 10]
    assert session.run({"x": [1, 2]})["y"].tolist() == [2, 4]


def test_outputs_go_into_the_buffers_given(session):
    buffer = np.full((2, 50), np.nan, np.float32)
    results = session.run({"ids": [1, 2]}, out={"z": buffer})
    assert results["z"] is buffer
    check(results, [1, 2])
    session.run({"ids": [3, 4]})
    check(results, [1, 2])


@pytest.mark.parametrize(
    ("feeds", "out", "cause"),
    [
        ({}, None, "'ids'.*missing"),
        ({"ids": [1], "idz": [1]}, None, "no input 'idz'.*ids"),
        ({"ids": [[1]]}, None, r"'ids'.*\[1, 1\]"),
        ({"ids": [50]}, None, "Gather.*50"),
        ([[1]], None, "dict"),
        ({"ids": [1]}, {"y": np.zeros(1, "f")}, "no output 'y'"),
        ({"ids": [1]}, {"a": np.zeros(2, "f")}, r"'a'.*\[2\]"),
        ({"ids": [1]}, {"a": np.zeros(1)}, "'a'.*float64"),
        ({"ids": [1]}, {"a": [0.0]}, "'a'.*list"),
        ({"ids": [1, 2]}, {"a": np.zeros(4, "f")[::2]}, "'a'.*contiguous"),
        ({"ids": [1]}, {"a": np.frombuffer(bytes(4), "f")}, "'a'.*read-only"),
    ],
)
def test_a_session_is_usable_after_an_error(session, feeds, out, cause):
    with pytest.raises(plait.Error, match=cause):
        session.run(feeds, out=out)
    check(session.run({"ids": [5, 6]}), [5, 6])


def test_threads_share_a_session(session):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(50):
            ids = rng.integers(0, 50, rng.integers(1, 200))
            check(session.run({"ids": ids}), ids)
            with pytest.raises(plait.Error):
                session.run({"ids": ids + 50})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_other_python_threads_run_meanwhile():
    b = plait.Builder()
    b.output("y", b.reduce_sum(b.sin(b.expand(b.input("x", "float64", []), [200_000]))))
    session = plait.Session(b.build(), threads=1, optimize=False)
    feeds = {"x": np.ones(())}
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    # From here on, the other thread gets the GIL only if this one gives it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(session.run(feeds) and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_runs_leak_no_references(session):
    ids, buffer = np.arange(3), np.zeros(3, np.float32)
    before = sys.getrefcount(ids), sys.getrefcount(buffer)
    for _ in range(10):
        session.run({"ids": ids}, out={"a": buffer})
        with pytest.raises(plait.Error):
            session.run({"ids": ids}, out={"z": buffer})
    assert (sys.getrefcount(ids), sys.getrefcount(buffer)) == before
