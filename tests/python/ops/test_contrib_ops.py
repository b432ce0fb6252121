"""The com.microsoft ops, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from onnx_files import assert_gives, assert_same, floats, on_onnxruntime, on_plait, one_node

f = floats
i32 = np.int32


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    # Half the range: without VNNI, ONNX Runtime's 8-bit products saturate.
    return np.random.default_rng(shape).integers(limits.min // 2, limits.max // 2, shape, dtype)


def quantized(*shape, dtype=np.uint8, scale=0.05, zero=60):
    return [integers(dtype, *shape), np.float32(scale), dtype(zero)]


def case(op, *inputs, **attributes):
    return pytest.param(op, inputs, attributes, id=op)


def node_model(op, inputs, attributes):
    return one_node(op, inputs, domain="com.microsoft", **attributes)


X = f(2, 3, 16)
SKIP, GAIN, BIAS = f(2, 3, 16, seed=1), f(16), f(16, seed=1)
IDS = i32([[1, 4, 0], [2, 2, 3]])
MASK = i32([[1, 1, 0], [0, 1, 1]])
PROJECTION = [X, f(16, 48) / 4, f(48)]
QKV = [X, f(2, 5, 16), f(2, 5, 8)]
ANGLES = [np.cos(f(9, 8)), np.sin(f(9, 8))]
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
PROMPT = [f(2, 3, 64), f(2, 3, 32), f(2, 3, 32, seed=1), None, None, i32([2, 2]), i32(3)]
STEP = [f(2, 1, 64), f(2, 1, 32), f(2, 1, 32, seed=1), f(2, 2, 4, 16), f(2, 2, 4, 16, seed=1),
        i32([4, 4]), i32(5)]  # fmt: skip
# A cache with room to spare, which the two samples have filled to different lengths.
ROOMY = f(2, 2, 7, 16) * (np.arange(7)[:, None] < i32([4, 2])[:, None, None, None])
PACKED = integers(np.uint8, 5, 3, 8) * 2 + 1
OUT = [np.float32(0.1), np.uint8(100)]

FLOAT_CASES = [
    case("Gelu", X),
    case("BiasGelu", X, BIAS),
    case("FastGelu", X),
    case("FastGelu", X, BIAS),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    case("FusedMatMul", X, SKIP, transB=1, alpha=0.5),
    case("FusedMatMul", f(3, 2, 4), f(3, 2, 5), transA=1, transBatchA=1, transBatchB=1),
    case("FusedGemm", X[0], SKIP[0], f(3), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    case("FusedConv", f(1, 2, 4, 4), f(3, 2, 3, 3), f(3), pads=[1] * 4, activation="Relu"),
    case("FusedConv", f(1, 2, 4, 4), f(3, 2, 1, 1), f(3), f(1, 3, 4, 4), activation="Clip",
         activation_params=[0.0, 1.0]),
    case("FusedConv", f(1, 2, 4, 4), f(3, 2, 1, 1), activation="HardSigmoid",
         activation_params=[0.3, 0.4]),
    case("SkipLayerNormalization", X, SKIP[0], GAIN),
    case("SkipLayerNormalization", X, SKIP, GAIN, BIAS, GAIN, outputs=["y", "", "", "sum"]),
    case("SkipSimplifiedLayerNormalization", X, SKIP, GAIN, BIAS, epsilon=0.1,
         outputs=["y", "", "", "sum"]),
    case("EmbedLayerNormalization", IDS, MASK, f(5, 16), f(4, 16), f(2, 16), GAIN, BIAS, MASK,
         outputs=3),
    case("EmbedLayerNormalization", IDS, None, f(5, 16), f(4, 16), None, GAIN, BIAS, None,
         i32([[2, 0, 1]]), outputs=2),
    case("Attention", *PROJECTION, num_heads=2),
    case("Attention", *PROJECTION, i32([2, 3]), num_heads=2, scale=0.2),
    case("Attention", *PROJECTION, i32([2, 3, 0, 1]), num_heads=4),
    case("Attention", *PROJECTION, MASK, None, f(1, 2, 3, 3), num_heads=2, mask_filter_value=-2.0),
    case("Attention", *PROJECTION, i32(f(2, 3, 3) > 0) | np.eye(3, dtype=i32), num_heads=2),
    case("Attention", *PROJECTION, None, f(2, 2, 2, 4, 8), num_heads=2, unidirectional=1,
         outputs=2),
    case("Attention", *PROJECTION, num_heads=2, qkv_hidden_sizes=[20, 20, 8]),
    case("MultiHeadAttention", *QKV, f(40), i32([4, 5]), num_heads=2),
    case("MultiHeadAttention", *QKV, None, None, f(2, 1, 3, 5), num_heads=2, scale=0.3),
    case("MultiHeadAttention", X, f(2, 2, 5, 8), f(2, 2, 5, 8, seed=1), f(48), num_heads=2),
    case("MultiHeadAttention", X, SKIP, X, None, None, None, f(2, 2, 4, 8), f(2, 2, 4, 8, seed=1),
         num_heads=2, unidirectional=1, outputs=3),
    case("MultiHeadAttention", *QKV[:2], QKV[1], num_heads=2, outputs=4),
    case("RotaryEmbedding", f(2, 3, 32), [4], *ANGLES),
    case("RotaryEmbedding", f(2, 2, 3, 16), np.int64(IDS), *ANGLES, interleaved=1),
    case("RotaryEmbedding", f(2, 3, 48), np.int64(IDS), *ANGLES, num_heads=2,
         rotary_embedding_dim=16),
    case("GroupQueryAttention", *PROMPT, **GROUPS),
    case("GroupQueryAttention", f(2, 3, 128), None, None, *PROMPT[3:], *ANGLES, do_rotary=1,
         **GROUPS),
    case("GroupQueryAttention", *STEP, *ANGLES, do_rotary=1, rotary_interleaved=1, **GROUPS),
    case("GroupQueryAttention", *STEP[:3], ROOMY, -ROOMY, i32([4, 2]), i32(5), *ANGLES, do_rotary=1,
         **GROUPS),
    case("GroupQueryAttention", *STEP, local_window_size=2, scale=0.1, **GROUPS),
    case("GroupQueryAttention", *STEP, softcap=1.5, smooth_softmax=1, **GROUPS),
    case("GroupQueryAttention", *STEP, *ANGLES, [[1], [7]], f(1, 4, 1, 5), f(4), do_rotary=1,
         **GROUPS),
    case("GroupQueryAttention", *STEP, None, None, None, f(2, 1, 1, 5), **GROUPS),
    case("MatMulNBits", f(2, 3, 48), PACKED, f(15), K=48, N=5, block_size=16),
    case("MatMulNBits", f(3, 40), PACKED, f(5, 3), integers(np.uint8, 10), None, f(5), K=40, N=5,
         block_size=16),
    case("MatMulNBits", f(3, 48), PACKED, f(15), f(15, seed=1) + 8, K=48, N=5, block_size=16),
    case("MatMulNBits", f(3, 48), PACKED, f(15), None, i32(np.arange(48) % 3), K=48, N=5,
         block_size=16),
    case("MatMulNBits", f(3, 32), integers(np.uint8, 5, 2, 16), f(10) / 16, K=32, N=5, bits=8,
         block_size=16),
    case("MatMulBnb4", f(3, 48), PACKED.ravel(), f(8), K=48, N=5, block_size=32, quant_type=0),
    case("MatMulBnb4", f(3, 32), np.arange(256, dtype=np.uint8), f(8), K=32, N=16, block_size=64,
         quant_type=1),
    case("QEmbedLayerNormalization", IDS, MASK,
         *[integers(np.uint8, *shape) for shape in [(5, 8), (4, 8), (2, 8), (8,), (8,)]], MASK,
         *np.float32([0.01, 0.02, 0.03, 0.04, 0.05]), *np.uint8([1, 2, 3, 4, 5]), outputs=2),
    case("GatherBlockQuantized", PACKED.reshape(5, 24), IDS, f(5, 3), block_size=16),
    case("GatherBlockQuantized", integers(np.uint8, 5, 16), IDS, f(5, 2), integers(np.uint8, 5, 1),
         block_size=16),
    case("DynamicQuantizeMatMul", X, *quantized(16, 4, dtype=np.int8, zero=0), f(4)),
    case("MatMulIntegerToFloat", integers(np.uint8, 2, 3, 16), integers(np.int8, 16, 4),
         np.float32(0.01), f(4) / 10, np.uint8(9), integers(np.int8, 4), f(4)),
    case("QAttention", integers(np.uint8, 2, 3, 16), integers(np.int8, 16, 48), f(48),
         np.float32(0.01), np.float32(0.01), MASK, np.uint8(64), np.int8(0), num_heads=2),
    case("QGemm", *quantized(3, 8), *quantized(4, 8), i32([1, -900, 3, 4]), transB=1, alpha=0.5),
    case("DequantizeLinear", *quantized(2, 3, dtype=np.int16)),
    case("QuantizeLinear", X, np.float32(0.001), np.uint16(30000)),
]  # fmt: skip

INTEGER_CASES = [
    case("QLinearAdd", *quantized(2, 8), *quantized(8, scale=0.02), *OUT),
    case("QLinearMul", *quantized(2, 8, dtype=np.int8, zero=1), integers(np.int8, 8),
         np.float32(0.03), np.int8(0), np.float32(0.1)),
    case("QLinearSigmoid", *quantized(9), np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", *quantized(9), *OUT, alpha=0.3),
    case("QLinearSoftmax", *quantized(2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    case("QLinearSoftmax", *quantized(2, 3, 4), np.float32(1 / 256), np.uint8(0), axis=1, opset=11),
    case("QLinearGlobalAveragePool", *quantized(2, 3, 4, 4), np.float32(0.01), np.uint8(100)),
    case("QLinearAveragePool", *quantized(2, 4, 4, 3), *OUT, kernel_shape=[3, 3], pads=[1] * 4,
         channels_last=1),
    case("QLinearConcat", *OUT, *quantized(2, 3), *quantized(2, 5, scale=0.02), axis=1),
    case("QLinearWhere", f(8) > 0, *quantized(2, 8), *quantized(8, scale=0.02), *OUT),
    case("QGemm", *quantized(3, 8), *quantized(8, 4), None, *OUT),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "attributes"), FLOAT_CASES)
def test_against_onnxruntime(op, inputs, attributes):
    model, feeds = node_model(op, inputs, attributes)
    for output in model.graph.output[3:]:  # ONNX Runtime cannot infer the type of scores
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    want = on_onnxruntime(model, feeds)
    for known in ("sizes", "ranks", "nothing"):
        assert_gives(*node_model(op, inputs, attributes | {"known": known}), want, atol=1e-4)
    assert_same(on_onnxruntime(plait.load(model).to_bytes(), feeds), want)


@pytest.mark.parametrize(("op", "inputs", "attributes"), INTEGER_CASES)
def test_requantised_results_are_at_most_one_step_apart(op, inputs, attributes):
    attributes = dict(attributes)
    softmax_opset = attributes.pop("opset", None)
    model, feeds = node_model(op, inputs, attributes)
    if softmax_opset:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", softmax_opset))
    (want,) = on_onnxruntime(model, feeds)
    for optimize in (False, True):
        (got,) = on_plait(model, feeds, optimize)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.abs(got.astype(int) - want).max() <= 1


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (1, 0)])
def test_gather_from_4_bit_blocks(gather_axis, quantize_axis):
    scales = f(32, 2) if quantize_axis else f(2, 32)
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    model, feeds = node_model("GatherBlockQuantized", [None, IDS, scales], attributes)
    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    data = (integers(np.int8, 32, 32) // 8).astype(int4)
    model.graph.initializer.append(numpy_helper.from_array(data, "data"))
    model.graph.node[0].input[0] = "data"
    assert_gives(model, feeds, on_onnxruntime(model, feeds))


def test_quantised_lstm_differs_only_by_its_unrounded_activations():
    weights = [integers(np.int8, 1, 4, 12), integers(np.int8, 1, 3, 12)]
    scale = [np.float32([0.01]), np.int8([0])]
    inputs = [f(5, 2, 4), *weights, f(1, 24), *[None] * 4, *scale, *scale]
    model, feeds = node_model("DynamicQuantizeLSTM", inputs, {"hidden_size": 3, "outputs": 3})
    assert_gives(model, feeds, on_onnxruntime(model, feeds), atol=0.02)


FOUR_BIT_PRODUCT = [f(3, 48), PACKED, f(15)]
BLOCKS = {"K": 48, "N": 5, "block_size": 16}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Attention", PROJECTION, {"num_heads": 0}, "into 0 heads"),
        ("Attention", PROJECTION, {"num_heads": 5}, "into 5 heads"),
        (
            "Attention",
            PROJECTION,
            {"num_heads": 2, "do_rotary": 1, "rotary_embedding_dim": 10},
            "must lie in",
        ),
        ("MultiHeadAttention", [X], {"num_heads": 2}, "needs 5 axes"),
        ("MultiHeadAttention", [*QKV, None, None, None, ROOMY], {"num_heads": 2}, "go together"),
        ("GroupQueryAttention", PROMPT, GROUPS | {"kv_num_heads": 3}, "must be a multiple"),
        ("GroupQueryAttention", PROMPT, GROUPS | {"do_rotary": 1}, "needs its input 'cos'"),
        ("GroupQueryAttention", [*STEP[:5], i32([9, 4]), i32(5)], GROUPS, "index 9 is out"),
        (
            "MatMulNBits",
            FOUR_BIT_PRODUCT,
            BLOCKS | {"block_size": 0},
            "block_size must be positive",
        ),
        ("MatMulNBits", FOUR_BIT_PRODUCT, BLOCKS | {"K": -16}, "K must be positive"),
        ("MatMulNBits", [*FOUR_BIT_PRODUCT[:2], f(14)], BLOCKS, "cannot reshape"),
        ("FusedGemm", [X[0], SKIP[0]], {"transB": 1, "activation": "Loop"}, "got 'Loop'"),
        ("QLinearGlobalAveragePool", [*quantized(3), *OUT], {"channels_last": 1}, "spatial axes"),
    ],
)
def test_a_bad_node_is_refused(op, inputs, attributes, cause):
    with pytest.raises(plait.Error, match=f"out0.*{cause}"):
        on_plait(*node_model(op, inputs, attributes))
