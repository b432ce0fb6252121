"""Comparisons, logic, bits and casts."""

import ml_dtypes
import numpy as np

from op_cases import NO_NUMPY_TYPE, Case, Const, booleans, integers, normal, uniform

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5])
NEIGHBOURS = np.array([2**53, 2**53 + 1, -(2**63), 2**63 - 1])
WORDS = np.array(["a", "", "né"], object)
COMPARISONS = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
LOGIC = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


def cast(x, to, **options):
    return Case("Cast", [x], {"to": to}, expected=lambda x: x.astype(to), **options)


def bit_cast(x, to):
    return Case(
        "BitCast",
        [x],
        {"to": to},
        expected=lambda x: x.view(to),
        fixed_types="the widths must match",
    )


def shift(direction, f):
    operands = [integers(0, 256, 3, 4, dtype=np.uint8), np.uint8([0, 1, 3, 7])]
    return Case("BitShift", operands, {"direction": direction}, expected=f)


CASES = []
for op, f in COMPARISONS.items():
    CASES += [
        Case(op, [integers(0, 3, 2, 1, 4, dtype=np.float32), np.float32([[0], [1]])], expected=f),
        Case(op, [SPECIAL[:, None], SPECIAL], expected=f, name="special"),
        Case(op, [NEIGHBOURS[:, None], NEIGHBOURS], expected=f, name="int64"),
    ]
CASES += [Case(op, [booleans(3, 1, 5), booleans(4, 5)], expected=f) for op, f in LOGIC.items()]
CASES += [
    Case(op, [integers(-99, 99, 3, 4), integers(-99, 99, 4)], expected=f)
    for op, f in BITWISE.items()
]
CASES += [
    Case("Equal", [WORDS[:, None], WORDS], expected=np.equal),
    Case("Equal", [booleans(3, 4), booleans(4)], expected=np.equal),
    Case("Not", [booleans(3, 4)], expected=np.logical_not),
    Case("IsNaN", [SPECIAL], expected=np.isnan),
    Case("IsInf", [SPECIAL], expected=np.isinf),
    Case("IsInf", [SPECIAL], {"detect_negative": 0}, expected=np.isposinf),
    Case("IsInf", [SPECIAL], {"detect_positive": 0}, expected=np.isneginf),
    Case("Where", [booleans(3, 4), normal(3, 4), normal(3, 4)], expected=np.where),
    Case("Where", [booleans(2, 1, 4), normal(3, 1), normal()], expected=np.where),
    Case("Where", [np.True_, normal(3), normal(2, 1)], expected=np.where),
    Case("Where", [booleans(6), SPECIAL, SPECIAL[::-1].copy()], expected=np.where, wrt=()),
    Case("Where", [booleans(2, 3), WORDS, WORDS[2:]], expected=np.where),
    Case("BitwiseNot", [integers(-99, 99, 5)], expected=np.invert),
    shift("LEFT", np.left_shift),
    shift("RIGHT", np.right_shift),
    cast(normal(2, 3), np.float64),
    cast(normal(2, 3, dtype=np.float64), np.float32),
    cast(uniform(-99, 99, 9), np.int32),
    cast(SPECIAL, np.bool_),
    cast(NEIGHBOURS, np.float32),
    cast(NEIGHBOURS, np.int8),
    cast(booleans(5), np.float16),
    cast(integers(-8, 8, 5), ml_dtypes.int4, onnxruntime_differs=NO_NUMPY_TYPE),
    cast(normal(0, 2), np.int64),
    Case("CastLike", [normal(3), Const([1.0])], expected=lambda x, like: x.astype(like.dtype)),
    Case("CastLike", [normal(3), np.int32([])], expected=lambda x, like: x.astype(like.dtype)),
    bit_cast(SPECIAL, np.int32),
    bit_cast(NEIGHBOURS, np.uint64),
]
