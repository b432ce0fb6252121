"""The two gradients of the dynamic ops, and chains of updates."""

import numpy as np
import pytest

import plait

X = np.arange(5, dtype=np.float32)


def gradients(b, loss, feeds):
    b.output("loss", b.reduce_sum(loss, keepdims=False))
    results = plait.Session(plait.grad(b.build(), of="loss", wrt=list(feeds))).run(feeds)
    return [results[f"Gradient___{name}"].tolist() for name in feeds]


@pytest.mark.parametrize(
    ("no_overlap", "expected"), [(False, [1, 11, 110, 100, 0]), (True, [1, 10, 100, 100, 0])]
)
def test_overlapping_slices_add_or_the_last_one_wins(no_overlap, expected):
    b = plait.Builder()
    x = b.input("x", "float32", [5])
    parts = [b.dynamic_slice(x, [i], sizes=[2], no_overlap=no_overlap) * 10**i for i in range(3)]
    assert gradients(b, b.sum(parts), {"x": X}) == [expected]


def test_other_readers_still_add_to_slices_that_overwrite():
    b = plait.Builder()
    x = b.input("x", "float32", [5])
    parts = [x * 10, b.dynamic_slice(x, [1], sizes=[2], no_overlap=True), x * 100]
    assert gradients(b, b.concat(parts, 0), {"x": X}) == [[110, 111, 111, 110, 110]]


@pytest.mark.parametrize(
    ("no_overlap", "expected"),
    [(False, [[0, 0, 0, 1, 1], [1, 0], [1, 1]]), (True, [[1, 1, 1, 1, 1], [1, 1], [1, 1]])],
)
def test_overwritten_elements_keep_a_gradient_only_with_no_overlap(no_overlap, expected):
    b = plait.Builder()
    y = b.input("x", "float32", [5])
    for start, name in enumerate("pq"):
        y = b.dynamic_update(y, [start], b.input(name, "float32", [2]), no_overlap=no_overlap)
    assert gradients(b, y, {"x": X, "p": X[:2], "q": X[:2]}) == expected


def test_a_window_that_is_known_to_leave_is_refused_at_once():
    b = plait.Builder()
    x = b.input("x", "float32", [5, "width"])
    with pytest.raises(plait.Error, match="window of 2 from index 4 .* size 5"):
        b.dynamic_slice(x, [4], sizes=[2])


@pytest.mark.parametrize("optimize", [False, True])
def test_updates_leave_the_input_and_earlier_values_alone(optimize):
    b = plait.Builder()
    at = b.input("at", "int64", [1])
    first = b.dynamic_zero(b.input("x", "float32", [5]), at, sizes=[1])
    second = b.dynamic_add(first, at + 1, b.dynamic_slice(first, at + 2, sizes=[2]))
    b.output("first", first)
    b.output("second", second)
    x = X.copy()
    got = plait.Session(b.build(), optimize=optimize).run({"x": x, "at": np.array([1])})
    assert x.tolist() == [0, 1, 2, 3, 4]
    assert got["first"].tolist() == [0, 0, 2, 3, 4]
    assert got["second"].tolist() == [0, 0, 5, 7, 4]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_loop_updates_and_appends_in_place(optimize):
    """With a copy of the table in each iteration, this would move terabytes."""
    rows = 50_000
    b = plait.Builder()
    table = b.input("table", "float32", [rows, 256])
    body = b.subgraph()
    i = body.input("i", "int64", [])
    body.output("go_on", body.input("go", "bool", []))
    body.output("filled", body.dynamic_add(body.input("so_far", table.type), i, np.ones(256, "f")))
    seen = body.input("seen", plait.Type("int64", kind="sequence"))
    body.output("more", body.sequence_insert(seen, i))
    filled, seen = b.loop(body, rows, None, [table, b.sequence_empty(dtype="int64")])
    b.output("least", b.reduce_min(filled, keepdims=False))
    b.output("seen", b.concat_from_sequence(seen, 0, new_axis=True))
    got = plait.Session(b.build(), optimize=optimize).run({"table": np.zeros((rows, 256), "f")})
    assert got["least"] == 1
    np.testing.assert_array_equal(got["seen"], np.arange(rows))
