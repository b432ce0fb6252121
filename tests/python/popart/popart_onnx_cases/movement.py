"""Ops that make, rearrange or pick elements."""

import numpy as np
import torch
import torch.nn.functional as F

from popart_onnx_cases.common import Case, Const, before, ints, scalar, since, uniform, with_shapes


def top_two(x, k=None):
    values, indices = x.topk(2)
    return values, indices.int()


def unique(x):
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
    return values, torch.tensor([x.tolist().index(value) for value in values]), inverse, counts


def scatter(x, indices, updates):
    return x.scatter(1, indices, updates)


def reverse_prefixes(x, lengths):
    rows = [torch.cat([row[:n].flip(0), row[n:]]) for row, n in zip(x.T, lengths, strict=True)]
    return torch.stack(rows).T


COLUMNS = np.int64([[2, 0], [1, 3], [0, 1]])
VALUES = np.float32([[1, 2], [3, 4]])
SLICE = {"starts": [1], "ends": [-1], "axes": [1]}

CASES = [
    Case("constant", [], lambda: torch.tensor(VALUES), {"value": VALUES}),
    Case(
        "constantofshape",
        [ints(2, 3)],
        lambda _: torch.full((2, 3), 1.5),
        {"value": np.float32([1.5])},
    ),
    Case("eyelike", [Const(uniform(3, 4))], lambda _: torch.eye(3, 4)),
    Case("range", [scalar(1), scalar(4), scalar(0.5)], lambda *_: torch.arange(1, 4, 0.5)),
    Case(
        "onehot",
        [np.int32([2, 0]), scalar(3, np.int32), uniform(2)],
        lambda i, _, v: v[F.one_hot(i.long(), 3)],
    ),
    Case("shape", [uniform(2, 3)], lambda x: torch.tensor(x.shape)),
    Case("size", [uniform(2, 3)], lambda x: torch.tensor(6)),
    Case("reshape", [uniform(2, 3, 4), ints(0, -1)], lambda x, _: x.reshape(2, 12)),
    Case("flatten", [uniform(2, 3, 4)], lambda x: x.reshape(6, 4), {"axis": 2}),
    Case("squeeze", [uniform(1, 3, 1)], torch.squeeze),
    Case("squeeze", [uniform(1, 3, 1)], lambda x: x[0], {"axes": [0]}),
    Case("unsqueeze", [uniform(3)], lambda x: x[None, :, None], {"axes": [0, 2]}),
    Case("transpose", [uniform(2, 3, 4)], lambda x: x.permute(2, 1, 0)),
    Case("transpose", [uniform(2, 3, 4)], lambda x: x.permute(1, 2, 0), {"perm": (1, 2, 0)}),
    Case("expand", [uniform(3, 1), ints(2, 1, 4)], lambda x, _: x.expand(2, 3, 4)),
    Case("tile", [uniform(2, 3), ints(2, 2)], lambda x, _: x.repeat(2, 2)),
    Case("concat", [uniform(2, 3), uniform(2, 1)], lambda *xs: torch.cat(xs, 1), {"axis": 1}),
    Case("split", [uniform(4, 3)], lambda x: x.chunk(2), {"num_outputs": 2}),
    Case(
        "split",
        [uniform(2, 3)],
        lambda x: x.split([1, 2], 1),
        {"num_outputs": 2, "axis": 1, "split": [1, 2]},
    ),
    Case("slice", [uniform(3, 5)], lambda x: x[:, 1:-1], SLICE, before(10)),
    Case(
        "slice",
        [uniform(3, 5), ints(4), ints(0), ints(1), ints(-2)],
        lambda x, *_: x[:, [4, 2]],
        opsets=since(10),
    ),
    Case(
        "pad",
        [uniform(2, 3)],
        lambda x: F.pad(x, (1, 2, 0, -1), value=3),
        {"pads": [0, 1, -1, 2], "value": 3},
        before(11),
    ),
    Case(
        "pad",
        [uniform(2, 4)],
        lambda x: F.pad(x, (2, 1), "reflect"),
        {"pads": [0, 2, 0, 1], "mode": "reflect"},
        before(11),
    ),
    Case(
        "pad",
        [uniform(2, 4), ints(0, 2, 0, 1)],
        lambda x, _: F.pad(x, (2, 1), "replicate"),
        {"mode": "edge"},
        since(11),
    ),
    Case("depthtospace", [uniform(1, 4, 2, 3)], lambda x: F.pixel_shuffle(x, 2), {"blocksize": 2}),
    Case(
        "spacetodepth", [uniform(1, 1, 4, 6)], lambda x: F.pixel_unshuffle(x, 2), {"blocksize": 2}
    ),
    Case("reversesequence", [uniform(4, 2), np.int64([3, 2])], reverse_prefixes),
    Case("gather", [uniform(3, 4), COLUMNS], lambda x, i: x[:, i], {"axis": 1}),
    Case("gatherelements", [uniform(3, 4), COLUMNS], lambda x, i: x.gather(1, i), {"axis": 1}),
    Case("gathernd", [uniform(3, 4), COLUMNS], lambda x, i: x[i[:, 0], i[:, 1]]),
    Case("scatter", [uniform(3, 4), COLUMNS, uniform(3, 2)], scatter, {"axis": 1}),
    Case("scatterelements", [uniform(3, 4), COLUMNS, uniform(3, 2)], scatter, {"axis": 1}),
    Case(
        "scatternd",
        [uniform(3, 4), COLUMNS, uniform(3)],
        lambda x, i, u: x.index_put(tuple(i.T), u),
    ),
    Case("topk", [uniform(3, 4)], top_two, {"k": 2}, before(10)),
    Case("topk", [uniform(3, 4), ints(2)], top_two, opsets=since(10)),
    Case(
        "compress",
        [uniform(3), np.array([True, False, True])],
        lambda x, keep: x[keep],
        build=with_shapes("compress", [2]),
    ),
    Case(
        "nonzero",
        [np.int32([[0, 4], [5, 6]])],
        lambda x: x.nonzero().T,
        build=with_shapes("nonzero", [2, 3]),
    ),
    Case(
        "unique",
        [np.int64([5, 1, 5, 3])],
        unique,
        build=with_shapes("unique", [3], [3], [4], [3], num_outputs=4),
    ),
]
