"""The com.microsoft ops that converters write."""

import numpy as np

from onnx_files import floats
from op_cases import Case, Const


def contrib(op, inputs, attributes=None, **options):
    return Case(f"com.microsoft.{op}", inputs, attributes or {}, **options)


def well_conditioned(*shape):
    return floats(*shape) + 4 * np.eye(shape[-1], dtype=np.float32)


WORDS = np.array([["", "a", "ab"], ["abc", "abcd", "naïve Bayes"]], object)
IMAGES = floats(2, 3, 5, 6)
# The last reaches over the edge, and the second is upside down.
BOXES = np.float32([[0.11, 0.23, 0.83, 0.71], [0.93, 0.07, 0.19, 0.67], [-0.31, 0.43, 0.71, 1.27]])
WHICH = np.int32([1, 0, 1])
GRID = floats(2, 2, 3, 2) * 0.7

CASES = [
    contrib("Inverse", [well_conditioned(3, 3)], expected=np.linalg.inv),
    contrib("Inverse", [well_conditioned(2, 2, 4, 4)], expected=np.linalg.inv),
    contrib("CDist", [floats(3, 4), floats(5, 4)]),
    contrib(
        "CDist",
        [floats(3, 4), floats(5, 4)],
        {"metric": "euclidean"},
        expected=lambda a, b: np.linalg.norm(a[:, None] - b, axis=2),
    ),
    contrib("MurmurHash3", [WORDS], {"seed": 7, "positive": 0}),
    contrib("MurmurHash3", [np.int32([0, -3, 2**30])]),
    contrib("MurmurHash3", [np.int64([0, -3, 2**40])], {"seed": -1}, fixed_types="it hashes bytes"),
    contrib("MurmurHash3", [floats(4)], wrt=(), fixed_types="it hashes bytes"),
    contrib("Trilu", [floats(2, 3, 4), np.int64(1)], {"upper": 0}),
    contrib("GridSample", [IMAGES, GRID], wrt=(0,)),
    contrib("GridSample", [IMAGES, GRID], {"mode": "bicubic", "align_corners": 1}, wrt=(0,)),
    contrib("Range", [np.int32(2), np.int32(6)]),
    contrib("Range", [np.int64([9]), np.int64([2]), np.int64([-3])]),
    contrib("Range", [np.float32(0.5), np.float32(4.2), np.float32(1.1)], wrt=(0, 2)),
    contrib(
        "ExpandDims",
        [floats(2, 3), Const(-1, np.int32)],
        expected=lambda x, axis: np.expand_dims(x, int(axis)),
        onnxruntime_differs="it crashes on an axis that is stored as raw bytes",
    ),
    contrib("GatherND", [floats(2, 3, 4), np.int32([[1, 2], [0, 0]])]),
    contrib("Unique", [np.float32([2, 1, 1, 3, 2, 2])], wrt=()),
    *(
        contrib("CropAndResize", [IMAGES, BOXES, WHICH, Const(size, np.int32)], more, wrt=(0,))
        for size, more in [
            ([3, 4], {"extrapolation_value": 7.0}),
            ([1, 2], {}),
            ([4, 1], {"mode": "nearest"}),
        ]
    ),
]
