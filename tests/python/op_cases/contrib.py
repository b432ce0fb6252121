"""A case for each com.microsoft op on floats. test_contrib_ops.py tries their many variants."""

import numpy as np

from op_cases import Case, Const, integers, normal, uniform


def contrib(op, inputs, *, outputs=0, wrt=None, differs="", **attributes):
    if "EmbedLayer" in op:
        differs = "it needs the tables' sizes in advance"
    options = {"outputs": outputs, "wrt": wrt, "tolerance": 5e-5, "onnxruntime_differs": differs}
    return Case(f"com.microsoft.{op}", inputs, attributes, **options)


def unsigned(*shape):
    # Half the range: without VNNI, ONNX Runtime's 8-bit products saturate.
    return integers(0, 128, *shape, dtype=np.uint8)


def signed(*shape):
    return integers(-64, 64, *shape, dtype=np.int8)


def scales(*shape):
    return uniform(0.01, 0.02, *shape)


X = normal(2, 3, 8)
IDS = np.int32([[1, 4, 0], [2, 2, 3]])
MASK = np.int32([[1, 1, 0], [1, 1, 1]])
ANGLES = [Const(f(normal(9, 8))) for f in (np.cos, np.sin)]
TABLE_SHAPES = [(5, 8), (4, 8), (2, 8), (8,), (8,)]

CASES = [
    contrib("Gelu", [X]),
    contrib("BiasGelu", [X, normal(8)]),
    contrib("FastGelu", [X, normal(8)]),
    contrib("QuickGelu", [X]),
    contrib("FusedMatMul", [X, normal(2, 5, 8)], transB=1, alpha=0.5),
    contrib("FusedGemm", [X[0], normal(8, 4), normal(4)], activation="Tanh"),
    contrib("FusedConv", [normal(1, 2, 4, 4), normal(3, 2, 3, 3), normal(3)], activation="Relu"),
    contrib("SkipLayerNormalization", [X, normal(2, 3, 8), normal(8), normal(8), normal(8)]),
    contrib("SkipSimplifiedLayerNormalization", [X, normal(2, 3, 8), normal(8)]),
    contrib(
        "EmbedLayerNormalization",
        [IDS, MASK, *(normal(*shape) for shape in TABLE_SHAPES), MASK],
        outputs=2,
    ),
    contrib("Attention", [X, normal(8, 24) / 3, normal(24), MASK], num_heads=2),
    contrib("MultiHeadAttention", [X, normal(2, 5, 8), normal(2, 5, 4), normal(20)], num_heads=2),
    contrib("RotaryEmbedding", [normal(2, 2, 3, 16), np.int64(IDS), *ANGLES]),
    contrib(
        "GroupQueryAttention",
        [
            normal(1, 3, 16),
            normal(1, 3, 8),
            normal(1, 3, 8),
            None,
            None,
            np.int32([2]),
            np.int32(3),
        ],
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
    ),
    contrib(
        "MatMulNBits", [normal(3, 32), unsigned(5, 2, 8), scales(10)], K=32, N=5, block_size=16
    ),
    contrib(
        "MatMulNBits",
        [normal(2, 3, 20), unsigned(5, 2, 8), scales(5, 2), scales(5, 2), None, Const(normal(5))],
        K=20,
        N=5,
        block_size=16,
    ),
    contrib(
        "MatMulBnb4",
        [normal(3, 32), unsigned(80), scales(5)],
        K=32,
        N=5,
        block_size=32,
        quant_type=1,
    ),
    contrib("GatherBlockQuantized", [unsigned(5, 16), IDS, scales(5, 2)], block_size=16),
    contrib("MoE", [X, normal(6, 4), normal(4, 5, 8), normal(4, 5), normal(4, 8, 5)], k=2),
    contrib(
        "QMoE",
        [
            X,
            normal(6, 4),
            Const(unsigned(4, 16, 4)),
            scales(4, 16),
            None,
            Const(unsigned(4, 8, 8)),
            scales(4, 8),
        ],
        differs="the gradient has MatMulNBits with blocks of 8, which it refuses",
        k=2,
        activation_type="silu",
    ),
    contrib("DequantizeLinear", [unsigned(2, 3), scales(), unsigned()]),
    contrib(
        "DynamicQuantizeMatMul", [X, signed(8, 4), scales(), np.int8(0), normal(4)], wrt=(2, 4)
    ),
    contrib("MatMulIntegerToFloat", [unsigned(3, 8), signed(8, 4), scales(), scales(4)]),
    contrib("QGemm", [unsigned(3, 8), scales(), unsigned(), signed(8, 4), scales(), np.int8(0)]),
    contrib(
        "QAttention",
        [unsigned(2, 3, 8), signed(8, 24), normal(24), scales(), scales()],
        num_heads=2,
    ),
    contrib(
        "QEmbedLayerNormalization",
        [
            *(IDS, MASK, *(unsigned(*shape) for shape in TABLE_SHAPES), MASK),
            *(scales() for _ in TABLE_SHAPES),
            *(unsigned() for _ in TABLE_SHAPES),
        ],
        outputs=2,
    ),
]
