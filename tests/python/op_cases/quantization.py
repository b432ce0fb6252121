"""Quantised tensors and their products."""

import ml_dtypes
import numpy as np

from op_cases import NO_NUMPY_TYPE, ONNX_REFERENCE, Case, Const, integers, normal, uniform

HALVES = np.array([-1000, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1000], np.float32)
SATURATES = "without VNNI it saturates sums of two products"


def signed(*shape):
    return integers(-128, 128, *shape, dtype=np.int8)


def unsigned(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def scale(value):
    return Const(value, np.float32)


def exact_product(a, b, a_zero=0, b_zero=0):
    return ((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


def bright(*shape):
    """Sums of products of these soon pass 2^24, beyond which float32 skips integers."""
    return integers(250, 256, *shape, dtype=np.uint8)


CASES = [
    Case("QuantizeLinear", [HALVES, scale(1), Const(1, np.int8)]),
    Case("QuantizeLinear", [normal(3, 19), scale(0.01)]),
    Case("QuantizeLinear", [normal(2, 3, 4), uniform(0.01, 0.1, 3), unsigned(3)]),
    Case(
        "QuantizeLinear",
        [normal(2, 7), uniform(0.01, 0.1, 2, 3), signed(2, 3)],
        {"block_size": 3},
    ),
    *[
        Case(
            "QuantizeLinear",
            [HALVES, scale(1), Const(0, dtype)],
            expected=ONNX_REFERENCE,
            wrt=(),
            onnxruntime_differs="" if dtype == np.int16 else NO_NUMPY_TYPE,
        )
        for dtype in (np.int16, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e4m3fn)
    ],
    Case("DequantizeLinear", [unsigned(3, 19), uniform(0.1, 1), unsigned()]),
    Case("DequantizeLinear", [signed(3, 4), uniform(0.1, 1, 3), signed(3)], {"axis": 0}),
    Case("DequantizeLinear", [integers(-(2**20), 2**20, 5, dtype=np.int32), scale([0.5])]),
    Case("DequantizeLinear", [signed(2, 7), uniform(0.1, 1, 2, 2)], {"block_size": 4}),
    *[
        Case("DynamicQuantizeLinear", [x], wrt=())
        for x in (normal(3, 19), uniform(1, 2, 7), np.zeros(3, np.float32))
    ],
    Case("MatMulInteger", [unsigned(2, 3, 19), unsigned(19, 5), unsigned(), unsigned(5)]),
    Case(
        "MatMulInteger",
        [unsigned(3, 300), Const(signed(300, 7)), unsigned()],
        expected=exact_product,
        onnxruntime_differs=SATURATES,
    ),
    *[
        Case("MatMulInteger", [bright(2, depth), bright(depth, 3)], expected=exact_product)
        for depth in (258, 1001, 17001)
    ],
    Case(
        "ConvInteger", [unsigned(2, 3, 5, 6), unsigned(4, 3, 3, 2), unsigned()], {"pads": [1] * 4}
    ),
    Case("ConvInteger", [bright(1, 70, 4, 4), Const(bright(3, 70, 3, 3))]),
    Case("ConvInteger", [bright(1, 140, 4, 4), bright(2, 70, 3, 3)], {"group": 2}),
    Case(
        "QLinearMatMul",
        [
            *(unsigned(2, 3, 19), scale(0.02), unsigned()),
            *(unsigned(19, 5), scale(0.01), unsigned()),
            *(scale(0.3), Const(120, np.uint8)),
        ],
    ),
    Case(
        "QLinearConv",
        [
            *(unsigned(1, 4, 5, 6), scale(0.02), unsigned()),
            *(Const(unsigned(6, 2, 3, 3)), uniform(0.01, 0.02, 6), Const(128, np.uint8)),
            *(scale(0.3), Const(120, np.uint8)),
            integers(-999, 999, 6, dtype=np.int32),
        ],
        {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]},
    ),
]
