"""Call, If, Loop, Scan, sequences and optionals: their shapes, results and refusals."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from op_cases.flow import body_of, loop_body

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TRUE, FALSE = np.array(True), np.array(False)


@pytest.fixture(params=[False, True], ids=["reference", "optimized"])
def compile_outputs(request):
    """Gives a function from feeds to the list of the given values."""

    def compiled(b, values):
        for i, value in enumerate(values):
            b.output(f"y{i}", value)
        session = plait.Session(b.build(), optimize=request.param)
        return lambda **feeds: list(session.run(feeds).values())

    return compiled


def floats(*shape):
    return plait.Type("float32", shape)


def sizes(value):
    """None for a size that only a run tells."""
    return [None if "?" in str(size) else size for size in value.shape]


def test_a_callee_takes_each_callers_sizes(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3])
    twice = body_of(b, [floats("rows", 3)], lambda g, a: [g.concat([a, a], 0)])
    [doubled] = b.call(twice, [x])
    [quadrupled] = b.call(twice, [doubled])
    assert str(quadrupled.shape[0]) == "4*n"
    np.testing.assert_array_equal(compile_outputs(b, [quadrupled])(x=X)[0], np.tile(X, (4, 1)))


def test_a_wrong_call_is_refused_at_once():
    b = plait.Builder()
    callee = body_of(b, [floats("n", 3), floats("m", 3)], lambda g, p, q: [p + q])
    for arguments, cause in [
        ([X], "takes 2 arguments"),
        ([X, X.T], "argument 1 needs to be"),
        ([X, X.astype(np.int32)], "input 1 of callee"),
        ([X, np.tile(X, (2, 1))], "cannot be broadcast"),
    ]:
        with pytest.raises(plait.Error, match=cause):
            b.call(callee, arguments)


def test_if_keeps_what_both_branches_agree_on(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3])
    then = body_of(b, [], lambda g: [x, x])
    other = body_of(b, [], lambda g: [g.concat([x, x], 0), g.reshape(x, [-1])])
    rows, any_rank = b.if_(b.input("c", "bool", []), then, other)
    assert sizes(rows) == [None, 3]
    assert any_rank.shape is None
    assert b.if_(TRUE, then, other)[1].shape == x.shape
    run = compile_outputs(b, [rows, b.softmax(any_rank * 0)])
    assert [y.shape for y in run(x=X, c=TRUE)] == [(2, 3), (2, 3)]
    np.testing.assert_allclose(run(x=X, c=FALSE)[1], np.full(6, 1 / 6))


def test_a_fault_in_a_branch_shows_only_if_it_is_taken(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3])
    then = body_of(b, [], lambda g: [g.squeeze(x, [0])])
    other = body_of(b, [], lambda g: [g.reduce_sum(x, [0], keepdims=False)])
    run = compile_outputs(b, b.if_(b.input("c", "bool", []), then, other))
    with pytest.raises(plait.Error, match="size 1"):
        run(x=X, c=TRUE)
    assert run(x=X, c=FALSE)[0].tolist() == [3, 5, 7]


def test_branches_of_different_types_are_refused():
    b = plait.Builder()
    then, other = (body_of(b, [], lambda g, t=t: [g.constant(X.astype(t))]) for t in "fd")
    with pytest.raises(plait.Error, match="in one branch"):
        b.if_(b.input("c", "bool", []), then, other)


def test_a_loop_keeps_the_sizes_that_never_change(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3])
    body = loop_body(
        b,
        [floats(None, 3), floats(None, 3)],
        lambda g, i, go, total, rows: [go, total + x, g.concat([rows, x], 0), total],
    )
    total, rows, history = b.loop(body, b.gather(b.shape(x), 0), TRUE, [x, x])
    assert total.shape == x.shape
    assert sizes(rows) == [None, 3]
    assert [str(size) for size in history.shape] == ["n", "n", "3"]
    got = compile_outputs(b, [total, rows, history])(x=X)
    for actual, expected in zip(got, [3 * X, np.tile(X, (3, 1)), [X, 2 * X]], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_change_of_size_spreads_from_one_carried_value_to_the_next(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", [2, 3])
    count = 12
    body = loop_body(
        b, [floats(None, 3)] * count, lambda g, i, go, *v: [go, g.concat([v[0], x], 0), *v[:-1]]
    )
    last = b.loop(body, count + 1, None, [x] * count)[-1]
    assert compile_outputs(b, [b.shape(last)])(x=X)[0].tolist() == [6, 3]


@pytest.mark.parametrize(
    ("trips", "condition", "iterations"),
    [
        (9, TRUE, 3),
        (2, TRUE, 2),
        (None, TRUE, 3),
        (None, None, 3),
        (9, None, 9),
        (9, FALSE, 0),
        (-1, TRUE, 0),
    ],
)
def test_what_ends_a_loop(compile_outputs, trips, condition, iterations):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3])
    body = loop_body(b, [floats(None, 3)], lambda g, i, go, y: [g.less(i, 2), y + 1, y])
    last, history = compile_outputs(b, b.loop(body, trips, condition, [x]))(x=X)
    np.testing.assert_array_equal(last, X + iterations)
    assert history.shape == (iterations, 2, 3)


def test_a_loop_that_cannot_end_is_refused():
    b = plait.Builder()
    with pytest.raises(plait.Error, match="never end"):
        b.loop(loop_body(b, [], lambda g, i, go: [go, i]))


def test_a_loop_that_never_runs_falls_back_on_the_declared_shape():
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        [helper.make_node("NonZero", ["x"], ["found"])],
        "body",
        [info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, [])],
        [info("go", TensorProto.BOOL, []), info("found", TensorProto.INT64, [2, 5])],
    )
    graph = helper.make_graph(
        [helper.make_node("Loop", ["trips", ""], ["y"], body=body)],
        "main",
        [info("trips", TensorProto.INT64, []), info("x", TensorProto.FLOAT, [2, 3])],
        [info("y", TensorProto.INT64, None)],
    )
    session = plait.Session(helper.make_model(graph))
    assert session.run({"trips": np.array(0), "x": X})["y"].shape == (0, 2, 5)


def test_scanned_values_of_different_shapes_are_refused(compile_outputs):
    b = plait.Builder()
    body = loop_body(b, [], lambda g, i, go: [go, g.range(0, i, 1)])
    run = compile_outputs(b, b.loop(body, b.input("trips", "int64", [])))
    with pytest.raises(plait.Error, match=r"cannot stack item 1, which is int64\[1\]"):
        run(trips=np.array(2))


def test_a_deep_nest_of_growing_loops(compile_outputs):
    def grow(g, x, depth):
        if depth == 0:
            return g.concat([x, x], 0)
        # Each level starts again from a known size, so none settles in a single pass.
        body = loop_body(g, [floats(None)], lambda h, i, go, y: [go, grow(h, y, depth - 1)])
        return g.loop(body, 1, None, [g.reshape(x, [3])])[0]

    b = plait.Builder()
    [y] = compile_outputs(b, [grow(b, b.input("x", "float32", [3]), 30)])(x=X[0])
    assert y.tolist() == [0, 1, 2, 0, 1, 2]


def test_updates_in_a_loop_leave_the_input_alone(compile_outputs):
    b = plait.Builder()
    body = loop_body(
        b, [floats(2, 3)], lambda g, i, go, y: [go, g.dynamic_zero(y, i, axes=[1], sizes=[1]), y]
    )
    x = X + 1
    last, history = compile_outputs(b, b.loop(body, 3, None, [b.input("x", "float32", [2, 3])]))(
        x=x
    )
    np.testing.assert_array_equal(x, X + 1)
    assert not last.any()
    assert history[:, 0].tolist() == [[1, 2, 3], [0, 2, 3], [0, 0, 3]]


@pytest.mark.parametrize("steps", [3, 0])
def test_scan_along_other_axes_and_backwards(compile_outputs, steps):
    b = plait.Builder()
    x = b.input("x", "float32", [2, "steps"])
    body = body_of(b, [floats(2), floats(2)], lambda g, total, item: [total + item] * 2)
    options = {"scan_input_axes": [1], "scan_output_axes": [-1]}
    options |= {"scan_input_directions": [1], "scan_output_directions": [1]}
    total, sums = b.scan(body, [np.zeros(2, np.float32), x], 1, **options)
    assert sums.shape == x.shape
    total, sums = compile_outputs(b, [total, sums])(x=X[:, :steps])
    np.testing.assert_array_equal(total, X[:, :steps].sum(1))
    np.testing.assert_array_equal(sums, X[:, :steps][:, ::-1].cumsum(1)[:, ::-1], strict=True)


def test_a_wrong_scan_is_refused():
    b = plait.Builder()
    body = body_of(b, [floats(None), floats(None)], lambda g, p, q: [p])
    for count, options, cause in [
        (3, {}, "num_scan_inputs"),
        (2, {"scan_input_axes": [0, 1]}, "one length, got 2 and 3"),
        (2, {"scan_input_axes": [0]}, "needs 2 entries"),
        (2, {"scan_output_axes": [5]}, "axis 5"),
        (2, {"scan_input_directions": [0, 2]}, "only 0 and 1"),
    ]:
        with pytest.raises(plait.Error, match=cause):
            b.scan(body, [X, X], count, **options)


def test_a_sequence_grows_in_a_loop(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", [2, 3])
    body = loop_body(
        b,
        [plait.Type("float32", kind="sequence")],
        lambda g, i, go, items: [go, g.sequence_insert(items, x + g.cast(i, "float32"))],
    )
    [items] = b.loop(body, 4, None, [b.sequence_empty()])
    outputs = [b.concat_from_sequence(items, 1), b.concat_from_sequence(items, -1, new_axis=True)]
    assert [sizes(value) for value in outputs] == [[2, None], [2, 3, None]]
    joined, stacked = compile_outputs(b, outputs)(x=X)
    np.testing.assert_array_equal(joined, np.concatenate([X + i for i in range(4)], 1))
    np.testing.assert_array_equal(stacked, np.stack([X + i for i in range(4)], -1))


def test_items_that_grow_from_an_empty_sequence_keep_only_their_rank(compile_outputs):
    b = plait.Builder()
    x = b.input("x", "float32", [3])
    body = loop_body(
        b,
        [plait.Type("float32", kind="sequence"), floats(None)],
        lambda g, i, go, items, y: [go, g.sequence_insert(items, y), g.concat([y, x], 0)],
    )
    last = b.sequence_at(b.loop(body, 3, None, [b.sequence_empty(), x])[0], -1)
    assert sizes(last) == [None]
    assert compile_outputs(b, [b.shape(last)])(x=X[0])[0].tolist() == [9]


def test_editing_a_sequence_leaves_its_other_readers_alone(compile_outputs):
    b = plait.Builder()
    fed = b.input("fed", plait.Type("float32", [], kind="sequence"))
    longer = b.sequence_insert(fed, np.float32(7))
    alias = b.optional_get_element(b.optional(longer))
    shorter = b.sequence_erase(longer, 0)
    body = loop_body(b, [], lambda g, i, go: [go, g.sequence_length(g.sequence_erase(shorter))])
    run = compile_outputs(b, [fed, alias, b.loop(body, 3)[0]])
    for _ in range(2):
        *sequences, lengths = run(fed=[np.array(5, np.float32), np.array(6, np.float32)])
        assert sequences == [[5, 6], [5, 6, 7]]
        assert lengths.tolist() == [1, 1, 1]


def test_positions_in_a_sequence(compile_outputs):
    b = plait.Builder()
    items = b.split_to_sequence(b.input("x", "float32", [3]), keepdims=False)
    at = b.input("at", "int64", [])
    outputs = [b.sequence_at(items, at), b.sequence_erase(items, at), b.sequence_length(items)]
    run = compile_outputs(b, [*outputs, b.sequence_insert(items, np.float32(9), at)])
    assert run(x=X[0], at=np.array(-2)) == [1, [0, 2], 3, [0, 9, 1, 2]]
    with pytest.raises(plait.Error, match="position 3 is out of range for a sequence of 3"):
        run(x=X[0], at=np.array(3))


def test_sequence_map_pairs_items_and_repeats_tensors(compile_outputs):
    b = plait.Builder()
    items = b.input("items", plait.Type("float32", [None], kind="sequence"))
    body = body_of(b, [floats(None), floats()], lambda g, item, factor: [item * factor])
    run = compile_outputs(b, b.sequence_map(body, [items, np.float32(2)]))
    assert [item.tolist() for item in run(items=[X[0], X[1, :1]])[0]] == [[0, 2, 4], [6]]
    assert run(items=[]) == [[]]


def test_optionals(compile_outputs):
    b = plait.Builder()
    maybe = b.input("maybe", plait.Type("float32", [3], optional=True))
    held = body_of(b, [], lambda g: [g.optional(g.optional_get_element(maybe) + 1)])
    nothing = body_of(b, [], lambda g: [g.optional(type=floats(3))])
    run = compile_outputs(b, b.if_(b.optional_has_element(maybe), held, nothing))
    assert run(maybe=X[0])[0].tolist() == [1, 2, 3]
    assert run(maybe=None) == [None]


def test_an_empty_optional_has_no_element(compile_outputs):
    b = plait.Builder()
    maybe = b.input("maybe", plait.Type("float32", [3], optional=True))
    with pytest.raises(plait.Error, match="optional is empty"):
        compile_outputs(b, [b.optional_get_element(maybe)])(maybe=None)
