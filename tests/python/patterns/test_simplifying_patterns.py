"""Each simplifying pattern: graphs that it rewrites, and near misses that it must leave."""

import numpy as np
import pytest

import plait
from pattern_checks import ops_of
from plait import _core

END = 2**63 - 1


def branches(b, then_value, else_value):
    bodies = b.subgraph(), b.subgraph()
    for body, value in zip(bodies, (then_value, else_value), strict=True):
        body.output("y", value(body))
    return bodies


def test_nested_calls_are_inlined(s, b):
    x = s.input("batch", 3)
    outer = b.subgraph()
    inner = outer.subgraph()
    inner.output("y", inner.add(inner.input("p", "float32", [None, 3]), x))
    outer.output("y", outer.call(inner, [outer.relu(outer.input("q", "float32", [None, 3]))])[0])
    s.assert_rewrites("inline-calls", b.call(outer, [x]), Add=1, Relu=1)


@pytest.mark.parametrize(("width", "remaining"), [(3, "Relu"), (4, "Exp")])
def test_branch_on_a_fixed_size_is_inlined(s, b, width, remaining):
    x = s.input("batch", width)
    bodies = branches(b, lambda t: t.relu(x), lambda e: e.exp(x))
    y = b.if_(b.equal(b.shape(x, start=1), 3), *bodies)
    s.assert_rewrites("inline-known-branches", y, **{remaining: 1})


def test_branch_on_a_varying_size_stays(s, b):
    x = s.input("batch", 3)
    bodies = branches(b, lambda t: t.relu(x), lambda e: e.exp(x))
    s.assert_declines("inline-known-branches", b.if_(b.equal(b.shape(x, end=1), 3), *bodies))


def test_identity_goes_and_stop_gradient_stays(s, b):
    y = b.stop_gradient(b.identity(s.input(3)))
    s.assert_rewrites("remove-identities", y, StopGradient=1)


def test_inference_dropout_keeps_everything(s, b):
    y, mask = b.op("Dropout", [s.input(2, 3), 0.5, False], outputs=2)
    s.assert_rewrites("remove-dropout", [b.relu(y), mask], Relu=1)


@pytest.mark.parametrize("fed", [False, True])
def test_dropout_that_may_be_training_stays(s, b, fed):
    model = s.build(b.dropout(s.input(3), 0.5, s.feed(True) if fed else True))
    assert ops_of(_core.simplify(model)) == {"Dropout": 1}


def test_weights_are_folded(s, b):
    w = b.exp(b.transpose(b.weight("w", s.array(30, 20))))
    s.assert_rewrites("fold-constants", s.input(2, 20) @ w, MatMul=1)


def test_size_that_depends_on_constant_data_is_folded(s, b):
    indices = b.non_zero(s.array(100) > 0)
    s.assert_rewrites("fold-constants", b.gather(s.input(100), indices), Gather=1)


def test_captured_weights_are_folded_in_a_body(s, b):
    x, w = s.input(2, 20), b.weight("w", s.array(20, 20))
    bodies = branches(b, lambda t: t.matmul(x, t.exp(w)), lambda e: e.matmul(x, w))
    s.assert_rewrites("fold-constants", b.if_(s.feed(True), *bodies), If=1, MatMul=2)


def test_small_constant_is_not_blown_up(s, b):
    s.assert_declines("fold-constants", b.tile(s.array(1, 2), [1000, 500]))


def test_updates_of_a_large_constant_are_left_to_run_in_place(s, b):
    s.assert_declines("fold-constants", b.dynamic_update(s.array(300, 100), [2], s.array(1, 100)))


def test_random_draws_are_not_folded(s, b):
    assert ops_of(_core.simplify(s.build(b.random_normal([3])))) == {"RandomNormal": 1}


def test_fault_while_folding_is_left_to_the_run(s, b):
    table, indices = b.weight("table", s.array(100, 2)), b.add(np.arange(100), 4901)
    bodies = branches(b, lambda t: t.gather(table, indices), lambda e: e.identity(table))
    session = plait.Session(s.build(b.if_(s.feed(False), *bodies)))
    assert session.run(s.feeds)["y0"].shape == (100, 2)
    with pytest.raises(plait.Error, match="4901"):
        session.run({"x0": np.array(True)})


def test_weights_are_widened_for_a_run_but_not_for_a_file(s, b):
    w = b.cast(b.weight("w", s.array(20, 20).astype(np.float16)), "float32")
    model = s.build(b.add(s.input(20), w))
    assert ops_of(_core.simplify(model)) == {"Add": 1, "Cast": 1}
    assert _core.lower(model).to_text() != _core.lower(model, ["widen-weights"]).to_text()
    assert "float16" not in _core.lower(model).to_text()
    s.assert_same_results(model, "widen-weights")


def test_shape_arithmetic_becomes_one_node(s, b):
    x = s.input("batch", "length", 6)
    batch, length = (b.unsqueeze(b.gather(b.shape(b.exp(x)), i), [0]) for i in range(2))
    sizes = b.concat([b.mul(batch, length), [2, 3]], 0)
    s.assert_rewrites("fold-shapes", sizes, DimValues=1)


def test_fed_integers_are_no_shape(s, b):
    s.assert_declines("fold-shapes", b.concat([s.feed([2, 3]), [4]], 0))


NO_OPS = {
    "cast": lambda b, x: b.cast(x, "float32"),
    "reshape": lambda b, x: b.reshape(x, [0, 3, 3]),
    "expand": lambda b, x: b.expand(x, [3, 1]),
    "tile": lambda b, x: b.tile(x, [1, 1, 1]),
    "slice": lambda b, x: b.slice(x, [0, 0], [END, 3]),
    "pad": lambda b, x: b.pad(x, [0] * 6),
    "concat": lambda b, x: b.concat([np.zeros((0, 3, 3), np.float32), x], 0),
    "split": lambda b, x: b.split(x, [3], axis=1)[0],
}
SHAPE_KEEPERS = {
    "reversal": lambda b, x: b.slice(x, [-1], [-END], [1], [-1]),
    "slice_that_may_cut": lambda b, x: b.slice(x, [0], [100], [0]),
    "shift": lambda b, x: b.pad(x, [0, 1, 0, 0, -1, 0]),
}


@pytest.mark.parametrize("name", NO_OPS)
def test_no_op_is_removed(s, b, name):
    s.assert_rewrites("remove-no-ops", b.relu(NO_OPS[name](b, s.input("batch", 3, 3))), Relu=1)


@pytest.mark.parametrize("name", SHAPE_KEEPERS)
def test_keeping_the_shape_is_not_enough(s, b, name):
    s.assert_declines("remove-no-ops", SHAPE_KEEPERS[name](b, s.input("batch", 3, 3)))


def test_reshapes_merge(s, b):
    y = b.reshape(b.unsqueeze(b.flatten(s.input(2, 3, 4)), [0]), [6, -1])
    s.assert_rewrites("merge-reshapes", y, Reshape=1)


def test_merged_reshape_copies_the_size_that_the_second_saw(s, b):
    y = b.reshape(b.reshape(s.input("batch", 3, 4), [-1, 4]), [0, 2, 2])
    s.assert_rewrites("merge-reshapes", y, Reshape=1, DimValues=1)


def test_reshape_to_a_fed_shape_does_not_merge(s, b):
    y = b.reshape(b.reshape(s.input(2, 3, 4), [6, 4]), s.feed([0, 2, 2]))
    s.assert_declines("merge-reshapes", y)


@pytest.mark.parametrize(("perm", "remaining"), [([0, 2, 1], {"Transpose": 1}), ([2, 0, 1], {})])
def test_transposes_merge(s, b, perm, remaining):
    y = b.transpose(b.transpose(s.input(3, 3, 3), [1, 2, 0]), perm)
    s.assert_rewrites("merge-transposes", b.relu(y), Relu=1, **remaining)


def test_transposes_around_a_softmax_do_not_merge(s, b):
    s.assert_declines("merge-transposes", b.transpose(b.softmax(b.transpose(s.input(3, 3)))))


def test_moving_axes_of_size_one_is_a_reshape(s, b):
    s.assert_rewrites("transpose-to-reshape", b.transpose(s.input(2, 1, 4), [0, 2, 1]), Reshape=1)


def test_moving_no_axis_is_nothing(s, b):
    s.assert_rewrites("transpose-to-reshape", b.relu(b.transpose(s.input(3, 3), [0, 1])), Relu=1)


def test_axis_that_only_happens_to_be_of_size_one_is_transposed(s, b):
    s.assert_declines("transpose-to-reshape", b.transpose(s.input(2, "one", 4), [0, 2, 1]))


def flat_transpose(s, flat):
    y = s.b.transpose(s.b.reshape(s.input(2, 3, 4, 5), flat), [0, 2, 1])
    return s.b.reshape(y, [2, 3, 5, 4])


def test_transpose_of_flattened_matrices(s):
    s.assert_rewrites("unflatten-transpose", flat_transpose(s, [-1, 4, 5]), Transpose=1)


def test_transpose_of_other_matrices(s):
    s.assert_declines("unflatten-transpose", flat_transpose(s, [-1, 5, 4]))


def flat_linear(s, bias_shape):
    y = s.b.reshape(s.input(2, 3, 4), [-1, 4]) @ s.array(4, 5) + s.array(*bias_shape)
    return s.b.reshape(y, [2, 3, 5])


def test_product_of_flattened_rows(s):
    s.assert_rewrites("unflatten-matmul", flat_linear(s, [5]), MatMul=1, Add=1)


def test_bias_for_each_flattened_row(s):
    s.assert_declines("unflatten-matmul", flat_linear(s, [6, 5]))


def test_expand_before_a_broadcast_goes(s, b):
    x = s.input("batch", 3)
    s.assert_rewrites("remove-expand", x + b.expand(s.input(3), b.shape(x)), Add=1)


def test_expand_to_a_size_that_may_be_larger_stays(s, b):
    expanded = b.expand(s.input(3), b.shape(s.input("batch", 3)))
    s.assert_declines("remove-expand", s.input("one", 3) + expanded)


def test_equal_names_in_a_file_prove_nothing(s, b):
    x, like = s.input("batch", 3), s.input("batch", 3)
    simplified = _core.simplify(s.build(b.expand(x, b.shape(like))).to_bytes())
    assert [port.shape for port in simplified.inputs] == [("batch", 3)] * 2
    feeds = {"x0": s.array(1, 3), "x1": s.array(4, 3)}
    assert plait.Session(simplified.to_bytes()).run(feeds)["y0"].shape == (4, 3)


def test_expand_moves_past_arithmetic_until_it_goes(s, b):
    mask = b.cast(b.expand(s.mask(2, 1), [2, 3]), "float32")
    y = s.input(2, 3) + (1 - mask) * -100
    s.assert_rewrites("delay-expand", y, Cast=1, Sub=1, Mul=1, Add=1)


def test_expand_does_not_move_past_a_sum(s, b):
    s.assert_declines("delay-expand", b.reduce_sum(b.expand(s.input(2, 1), [2, 3])))


def cast_chain(s, first, *others):
    value = s.feed(np.array([0, 1, 2.7, 127.5, 300.1, 2**24 + 1]).astype(np.int64).astype(first))
    for dtype in others:
        value = s.b.cast(value, dtype)
    return value


@pytest.mark.parametrize(
    "chain",
    ["bool int64 float32", "int32 int64 uint8", "uint8 float16 int32", "float32 float64 int64"],
)
def test_exact_cast_merges(s, chain):
    s.assert_rewrites("merge-casts", cast_chain(s, *chain.split()), Cast=1)


@pytest.mark.parametrize(
    "chain",
    [
        "float32 int32 float32",
        "int32 float32 int64",
        "int64 uint8 int64",
        "int8 uint16 int64",
        "int32 bool float32",
        "float32 bfloat16 float64",
        "int32 float64 int8",
    ],
)
def test_lossy_cast_stays(s, chain):
    s.assert_declines("merge-casts", cast_chain(s, *chain.split()))


def test_cast_like_needs_only_the_type(s, b):
    s.assert_rewrites("merge-casts", b.cast_like(s.mask(3), b.exp(s.input(3))), Cast=1)


def test_neutral_operands_go(s, b):
    floats = b.pow(np.ones(3, np.float32) * s.input(2, 3) / 1 - 0.0 + -0.0, 1.0)
    integers = 0 + s.feed([1, 2])
    outputs = [b.relu(floats), b.relu(integers)]
    s.assert_rewrites("remove-neutral-operands", outputs, Relu=2)


def test_operands_that_are_nearly_neutral_stay(s, b):
    x = s.feed(np.array([-0.0, 2, np.nan], np.float32))
    outputs = [1 / (x + 0.0), 1 / x, 0.0 - x, x * 0.0, x * np.ones((2, 3), np.float32)]
    s.assert_declines("remove-neutral-operands", outputs)


def test_negations_cancel(s, b):
    x = s.input(3)
    y = b.where(b.logical_not(s.mask(3)), b.neg(b.neg(x)), 0.0)
    s.assert_rewrites("remove-negations", y, Where=1)


def test_negations_around_another_op_stay(s, b):
    s.assert_declines("remove-negations", -b.relu(-s.input(3)))


def test_where_with_a_uniform_condition(s, b):
    y = b.where(np.zeros(3, bool), b.exp(s.input(3)), b.relu(s.input(3)))
    s.assert_rewrites("select-known-side", y, Relu=1)


def test_where_that_mixes_or_broadcasts_stays(s, b):
    x, y = s.input(2), s.input(3, 2)
    outputs = [b.where(np.array([True, False]), y, x), b.where(np.array(True), x, y)]
    s.assert_declines("select-known-side", outputs)


def test_small_powers_become_products(s, b):
    s.assert_rewrites("multiply-out-powers", b.pow(s.input(3), 3.0), Mul=2)


def test_other_powers_stay(s, b):
    x = b.abs(s.input(2))
    s.assert_declines("multiply-out-powers", [b.pow(x, 2.5), b.pow(x, [2.0, 3.0])])


def convolution(s, op="Conv", x=None, **attributes):
    """From 4 channels to 6, in two groups. Its result is as wide as it is deep."""
    x = x or s.input("batch", 4, *([8, 8] if op == "Conv" else [4, 4]))
    w = s.array(6, 2, 3, 3) if op == "Conv" else s.array(4, 3, 3, 3)
    return s.b.op(op, [x, w, s.array(6)], group=2, **attributes)


def batch_norm(s, x, **attributes):
    statistics = [s.array(6), s.array(6), s.array(6), 1 + np.abs(s.array(6))]
    return s.b.op("BatchNormalization", [x, *statistics], **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_batch_norm_folds(s, op):
    s.assert_rewrites("fold-batch-norm", batch_norm(s, convolution(s, op)), **{op: 1})


def test_batch_norm_in_training_stays(s):
    s.assert_declines("fold-batch-norm", batch_norm(s, convolution(s), training_mode=True))


def test_convolution_with_another_reader_is_not_folded_into(s):
    y = convolution(s)
    s.assert_declines("fold-batch-norm", [y, batch_norm(s, y)])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_channel_arithmetic_folds(s, op):
    y = (s.array(6, 1, 1) * convolution(s, op) + s.array(1, 6, 1, 1) - 2) / 3
    s.assert_rewrites("fold-channel-arithmetic", y, **{op: 1})


def test_arithmetic_along_other_axes_stays(s):
    outputs = [convolution(s) * s.array(6), 2 - convolution(s), convolution(s) * np.inf]
    s.assert_declines("fold-channel-arithmetic", outputs)


def test_zero_pad_folds(s, b):
    padded = b.pad(s.input(1, 4, 5, 5), [1, 0, 0, 2], None, [2, -1])
    s.assert_rewrites("fold-pad", convolution(s, x=padded, pads=[1, 1, 0, 0]), Conv=1)


def test_other_pads_stay(s, b):
    x, pads = s.input(1, 4, 5, 5), [0, 0, 1, 1] * 2
    outputs = [
        convolution(s, x=b.pad(x, pads, 1.0)),
        convolution(s, x=b.pad(x, pads, mode="edge")),
        convolution(s, x=b.pad(x, [1, 0, 1, 1] * 2)),
        convolution(s, x=b.pad(x, [0, 0, -1, 1] * 2)),
        convolution(s, x=b.pad(x, pads), auto_pad="SAME_UPPER"),
        b.max_pool(b.pad(x, pads), [2, 2]),
    ]
    s.assert_declines("fold-pad", outputs)
