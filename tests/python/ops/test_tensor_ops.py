"""What the op cases do not show of tensor ops: symbolic sizes, large copies and refusals."""

import itertools

import numpy as np
import pytest

import plait
from op_cases import Case
from op_harness import build

INT64 = np.iinfo(np.int64)


def run(op, *arrays, **attributes):
    """On the reference kernels, which must also divide large copies between threads."""
    return build(Case(op, arrays, attributes)).run(threads=2, optimize=False)[0]


def sizes(value):
    return [str(size) for size in value.shape]


def test_an_exporters_shape_arithmetic_is_seen_through():
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", "steps", 12])
    leading = [b.unsqueeze(b.gather(b.shape(x), axis), [0]) for axis in (0, 1)]
    heads = b.reshape(x, b.concat([*leading, [-1, 4]], 0))
    assert sizes(heads) == ["batch", "steps", "3", "4"]
    assert sizes(b.reshape(heads, [-1, 12])) == ["batch*steps", "12"]
    assert sizes(b.reshape(b.flatten(x, axis=2), b.concat([leading[0], [-1, 6]], 0))) == [
        "batch",
        "2*steps",
        "6",
    ]
    assert sizes(b.range(0, b.gather(b.shape(x), 1), 1)) == ["steps"]
    assert sizes(b.slice(x, [0], [INT64.max], [1])) == sizes(x)
    assert sizes(b.slice(x, [-1], [INT64.min], [1], [-1])) == sizes(x)
    assert sizes(b.slice(b.concat([x, x], 1), [0], leading[1], [1])) == sizes(x)
    assert b.slice(x, [1], [INT64.max], [1]).shape == b.slice(x, [0], [-1], [1]).shape


def test_a_partly_known_shape_gives_the_rank_and_the_known_sizes():
    b = plait.Builder()
    target = b.concat([b.input("rows", "int64", [1]), [4]], 0)
    for value in b.reshape(b.input("x", "float32"), target), b.constant_of_shape(target):
        assert len(value.shape) == 2
        assert value.shape[1] == 4


def onnx_slice_size(n, start, end, step):
    start, end = (bound + n if bound < 0 else bound for bound in (start, end))
    last = n if step > 0 else n - 1
    start, end = min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last)
    return len(range(start, end, step))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_inferred_slice_sizes_hold_for_every_value_of_the_symbols(step):
    b = plait.Builder()
    x = b.input("x", "float32", ["n"])
    n, k = b.shape(x), b.shape(b.input("other", "float32", ["k"]))
    bounds = [lambda n, k: k, lambda n, k: 0 - k, lambda n, k: n - 1, lambda n, k: n - k]
    bounds += [
        lambda n, k, fixed=fixed: n * 0 + fixed for fixed in (0, 2, -2, INT64.max, INT64.min)
    ]
    pairs = list(itertools.product(bounds, bounds))
    # Once optimised, these shapes come from the inferred expressions alone.
    parts = [b.shape(b.slice(x, start(n, k), end(n, k), [0], [step])) for start, end in pairs]
    b.output("sizes", b.concat(parts, 0))
    session = plait.Session(b.build())
    for n, k in itertools.product([0, 1, 2, 5], [0, 1, 3, 7]):
        got = session.run({"x": np.zeros(n, np.float32), "other": np.zeros(k, np.float32)})
        assert got["sizes"].tolist() == [
            onnx_slice_size(n, start(n, k), end(n, k), step) for start, end in pairs
        ]


def test_an_empty_batch_keeps_its_other_sizes():
    assert run("Reshape", np.zeros((0, 3, 4), np.float32), [0, -1]).shape == (0, 12)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_large_transposes(dtype):
    x = np.random.default_rng(0).integers(0, 200, (3, 37, 10, 67)).astype(dtype)
    for perm in itertools.permutations(range(4)):
        np.testing.assert_array_equal(run("Transpose", x, perm=perm), x.transpose(perm))


def test_a_rank_above_numpys():
    b = plait.Builder()
    tall = b.reshape(b.input("x", "int32", [6]), [2, *[1] * 98, 3])
    b.output("y", b.reshape(b.tile(b.transpose(tall), [1] * 99 + [2]), [3, 4]))
    x = np.arange(6, dtype=np.int32)
    got = plait.Session(b.build(), optimize=False).run({"x": x})["y"]
    np.testing.assert_array_equal(got, np.tile(x.reshape(2, 3).T, 2))


def test_offsets_beyond_32_bits():
    x = np.zeros((3, 2**30 + 8), np.uint8)  # pages that are never touched take no memory
    x[2, -3:] = [1, 2, 3]
    assert run("Slice", x, [2, -3], [3, INT64.max]).tolist() == [[1, 2, 3]]
    assert run("GatherND", x, [[2, -1]]).tolist() == [3]
    assert run("Gather", x.reshape(-1), [x.size - 2]).tolist() == [2]
    assert run("DynamicSlice", x.reshape(-1), [x.size - 3], sizes=[2]).tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
@pytest.mark.parametrize("shape", [(1, 2), (3, 4)])
def test_padding_wider_than_the_tensor(mode, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    np.testing.assert_array_equal(
        run("Pad", x, [7, 9, 5, 13], mode=mode), np.pad(x, [(7, 5), (9, 13)], mode)
    )


def test_padding_that_crops_everything_away():
    assert run("Pad", np.ones(3), [-5, 4], np.array(7.0)).tolist() == [7, 7]


def test_nan_is_the_largest_and_is_not_lost():
    x = np.array([1, np.nan, 3], np.float32)
    np.testing.assert_array_equal(run("TopK", x, [2]), [np.nan, 3])
    np.testing.assert_array_equal(run("Unique", np.tile(x, 2)), [1, 3, np.nan])
    for reduction in "max", "min":
        got = run("ScatterElements", x, [0, 1], x[[1, 0]], reduction=reduction)
        np.testing.assert_array_equal(got, [np.nan, np.nan, 3])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, np.complex64])
@pytest.mark.parametrize(("reduction", "ufunc"), [("add", np.add), ("mul", np.multiply)])
def test_reductions_in_other_types(dtype, reduction, ufunc):
    x, updates = np.array([0, 3, 1], dtype), np.array([200, 0, 100], dtype)
    got = run("ScatterElements", x, [1, 2, 1], updates, reduction=reduction)
    ufunc.at(x, [1, 2, 1], updates)
    np.testing.assert_array_equal(got, x, strict=True)


X = np.zeros((2, 3), np.float32)
REFUSALS = [
    ("Gather", [X, [3]], {"axis": 1}, "index 3 is out of range for axis 1 of size 3"),
    ("Gather", [X, [INT64.min]], {}, "out of range for axis 0 of size 2"),
    ("Gather", [X, np.array([2**64 - 1], np.uint64)], {}, "index 18446744073709551615"),
    ("Gather", [X[:0], [0]], {}, "index 0 .* size 0"),
    ("GatherElements", [X, [[-3]]], {}, "index -3 .* size 2"),
    ("GatherElements", [X, [[0, 0, 0, 0]]], {}, "larger than x"),
    ("GatherND", [X, [[0, 5]]], {}, "index 5 .* axis 1 of size 3"),
    ("GatherND", [X, [[0, 0, 0]]], {}, "too long"),
    ("GatherND", [X, [[0]]], {"batch_dims": -1}, "too few axes"),
    ("ScatterND", [X, [[2]], X[:1]], {}, "index 2 .* size 2"),
    ("ScatterND", [X, [[0]], X], {}, r"updates need shape \[1, 3\]"),
    ("ScatterElements", [X, [[0]], X[:1, :1]], {"reduction": "mean"}, "got 'mean'"),
    ("TensorScatter", [X, X[:, :2], [2, 0]], {"axis": 1}, "index 3 .* size 3"),
    ("Reshape", [X, [4, -1]], {}, "cannot reshape"),
    ("Reshape", [X, [-1, -1]], {}, "more than one -1"),
    ("Reshape", [X, [-2, -3]], {}, "negative size"),
    ("Reshape", [X, [1, 6, 0]], {}, "no dimension to copy"),
    ("Reshape", [X, [2**62, 2**62]], {}, "cannot reshape|too large"),
    ("Reshape", [X, [2**62, 2**62, -1]], {}, "cannot reshape|too large"),
    ("Flatten", [X], {"axis": 3}, "axis 3 is out of range"),
    ("Squeeze", [X[0], [0]], {}, "size 1"),
    ("Unsqueeze", [X, [1, 1]], {}, "twice"),
    ("Transpose", [X], {"perm": [0, 0]}, "twice"),
    ("Transpose", [X], {"perm": [0]}, "each axis"),
    ("Expand", [X, [2, 4]], {}, "cannot be broadcast"),
    ("Expand", [X, [-1, 2, 3]], {}, "negative"),
    ("Tile", [X, [2**62, 2**62]], {}, "too large"),
    ("ConstantOfShape", [[2**55]], {}, "out of memory"),
    ("Concat", [X, X.T], {"axis": 0}, "may differ only along axis 0"),
    ("Split", [X, [1, 2]], {}, "add up to 2"),
    ("Split", [X, [INT64.max, INT64.max, 4]], {}, "add up to 2"),
    ("Split", [X], {"num_outputs": 2**40}, "parts"),
    ("Slice", [X, [0], [1], [0], [0]], {}, "step cannot be 0"),
    ("Slice", [X, [0, 0], [1]], {}, "one length"),
    ("Pad", [X, [0, 0, -3, 0]], {}, "remove more"),
    ("Pad", [X[:0], [1, 0, 0, 0]], {"mode": "edge"}, "nothing"),
    ("Pad", [X, [INT64.max] * 4], {}, "too large"),
    ("Range", [0, 5, 0], {}, "delta cannot be 0"),
    ("Range", [0.0, np.inf, 1.0], {}, "no end"),
    ("Range", [INT64.min, INT64.max, 1], {}, "too long"),
    ("TopK", [X, [4]], {}, "k needs to be from 0 to 3"),
    ("DepthToSpace", [X[None, None]], {"blocksize": 0}, "blocksize 0"),
    ("SpaceToDepth", [X[None, None]], {"blocksize": 2}, "multiple of 2"),
    ("ReverseSequence", [X, [1, 3, 1]], {}, "length 3"),
    ("DynamicSlice", [X, [2]], {"sizes": [1]}, "window of 1 from index 2 .* size 2"),
    ("DynamicSlice", [X, [0, 0]], {"sizes": [1]}, "an index for each"),
    ("DynamicUpdate", [X, [-1], X[:1]], {}, "from index -1"),
    ("DynamicUpdate", [X, [0], X.T], {}, "does not fit"),
    ("DynamicAdd", [X, [INT64.max], X], {}, "out of range"),
    ("DynamicZero", [X, [0]], {"sizes": [3]}, "window of 3"),
]


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "cause"), REFUSALS, ids=[r[0] for r in REFUSALS]
)
def test_a_mistake_is_named(op, arrays, attributes, cause):
    with pytest.raises(plait.Error, match=cause):
        run(op, *arrays, **attributes)
