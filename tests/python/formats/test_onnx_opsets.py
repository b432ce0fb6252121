"""Old versions of ops keep their meaning. ONNX Runtime is the reference from opset 7 on."""

import numpy as np
import pytest

import plait
from onnx_files import assert_gives, floats, on_onnxruntime, one_node, parse

X = floats(2, 4, 3, 5)
CHANNELS = [floats(4, seed=seed) ** 2 for seed in range(4)]
GRID = floats(2, 2, 2, 2) / 2
BOXES = np.float32([[0.5, 0.2, 3, 2]])


def scales(*values):
    return np.float32(values)


def case(op, opset, inputs=(X,), want=None, **attributes):
    return pytest.param(op, opset, inputs, attributes, want, id=f"{op}-{opset}")


CASES = [
    case("Add", 6, [X, CHANNELS[0]], X + CHANNELS[0][:, None, None], broadcast=1, axis=1),
    case("Mul", 1, [X, X[0, 0]], X * X[0, 0], broadcast=1, consumed_inputs=[0, 0]),
    case("Less", 1, [X, X[:, :, 0, 0]], X[:, :, :1, :1] > X, broadcast=1, axis=0),
    case("Gemm", 6, [X[0, 0], X[0, 1].T, X[0, 0, :, 0]], X[0, 0] @ X[0, 1].T + X[0, 0, :, 0],
         broadcast=1),
    case("Cast", 1, want=X.astype(np.float64), to="DOUBLE"),
    case("Concat", 1, [X, X], np.concatenate([X, X], 1)),
    case("Dropout", 6, want=X, is_test=1, ratio=0.5),
    case("GlobalLpPool", 1, want=np.abs(X).sum((2, 3), keepdims=True), p=1.0),
    case("Pad", 1, [X[0, 0, 0]], np.pad(X[0, 0, 0], (1, 2)), paddings=[1, 2]),
    case("Reshape", 1, want=X.reshape(2, -1), shape=[0, -1]),
    case("Tile", 1, [X, np.float32(2), np.float32(1)], np.tile(X, (1, 2, 1, 1))),
    case("Upsample", 1, want=X.repeat(2, 2).repeat(3, 3), height_scale=2.0, width_scale=3.0),
    case("BatchNormalization", 7, [X, *CHANNELS], spatial=1),
    case("BatchNormalization", 7, [X, *[floats(4, 3, 5, seed=i) ** 2 for i in range(4)]],
         spatial=0),
    case("BatchNormalization", 9, [X, *CHANNELS], epsilon=0.1),
    case("MaxPool", 8, kernel_shape=[2, 2], auto_pad=""),
    case("Clip", 7, min=-0.5),
    case("Clip", 10, min=-0.5, max=0.25),
    case("DFT", 17, [floats(2, 4, 3, 1)]),
    case("DFT", 17, [floats(2, 4, 3, 2)], axis=2),
    case("Dropout", 10, ratio=0.3),
    case("GridSample", 16, [X, GRID], mode="bilinear"),
    case("GridSample", 16, [X, GRID], mode="bicubic"),
    case("GroupNormalization", 18, [np.float32([[[1, 3], [1, 3], [0, 4], [4, 0]]]), scales(2, 3),
         scales(0, 1)], np.float32([[[-2, 2], [-2, 2], [-2, 4], [4, -2]]]), num_groups=2),
    case("Hardmax", 11),
    case("LogSoftmax", 7, axis=2),
    case("Softmax", 11, axis=-3),
    case("Softmax", 11, axis=3),
    case("Pad", 10, pads=[0, 0, 1, 2, 0, 0, 2, -1], value=1.5),
    case("ReduceMax", 13, axes=[1, -1], keepdims=0),
    case("ReduceMean", 11),
    case("ReduceSum", 11, axes=[0]),
    case("Resize", 10, [X, scales(1, 1, 2, 1.7)]),
    case("Resize", 10, [X, scales(1, 1, 1.5, 0.6)]),
    case("Resize", 10, [X, scales(1, 1, 1.5, 0.6)], mode="linear"),
    case("RoiAlign", 10, [X, BOXES, [1]], output_height=2, output_width=2),
    case("Scatter", 9, [X[0, 0], [[1, 0]], scales(7, 8)[None]]),
    case("Slice", 9, starts=[1, -2], ends=[3, 100], axes=[1, 3]),
    case("Split", 11, axis=1, split=[1, 3], outputs=2),
    case("Split", 13, axis=1, outputs=2),
    case("Squeeze", 11, [X[:1, :1]], axes=[1]),
    case("Squeeze", 11, [X[:1, :1]]),
    case("TopK", 9, k=2, outputs=2),
    case("Unsqueeze", 11, axes=[0, -1]),
    case("Upsample", 7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, [X, scales(1, 1, 2, 2)], mode="linear"),
    case("Affine", 7, alpha=2.0, beta=1.0),
    case("Crop", 7, border=[1, 0, 2, 1]),
    case("Crop", 7, border=[1, 1, 0, 0], scale=[2, 3]),
    case("DynamicSlice", 9, [X, [1], [3], [1]]),
    case("ImageScaler", 7, scale=2.0, bias=[1.0, 2.0, 3.0, 4.0]),
    case("MeanVarianceNormalization", 7),
    case("ParametricSoftplus", 7, alpha=2.0, beta=0.5),
    case("Scale", 7, scale=3.0),
    case("ScaledTanh", 7, alpha=2.0, beta=0.5),
    case("SimplifiedLayerNormalization", 14, [X, floats(5)], axis=-1, epsilon=0.01),
]  # fmt: skip


@pytest.mark.parametrize("known", ["sizes", "ranks", "nothing"])
@pytest.mark.parametrize(("op", "opset", "inputs", "attributes", "want"), CASES)
def test_old_version(op, opset, inputs, attributes, want, known):
    model, feeds = one_node(op, inputs, opset=opset, known=known, **attributes)
    assert_gives(model, feeds, on_onnxruntime(model, feeds) if want is None else [want])


def test_batch_norm_trains_when_it_is_asked_for_statistics():
    model, feeds = one_node("BatchNormalization", [X, *CHANNELS], opset=9, outputs=5, momentum=0.5)
    scale, bias, old_mean, old_variance = CHANNELS
    mean, variance = X.mean((0, 2, 3)), X.var((0, 2, 3))
    y = (X.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + 1e-5) * scale + bias
    running = [(old_mean + mean) / 2, (old_variance + variance) / 2]
    assert_gives(model, feeds, [y.transpose(0, 3, 1, 2), *running, mean, variance])


def test_scan_8_has_a_batch_axis_and_lengths():
    model = parse(
        """g (int64[2] lengths, float[2, 1] start, float[2, 3, 1] x) => (float[2, 1] end, float[2, 3, 1] y) {
            end, y = Scan <num_scan_inputs = 1, body = step (float[1] sum, float[1] item)
                           => (float[1] next, float[1] shown) {
                next = Add(sum, item)
                shown = Identity(next)
            }> (lengths, start, x)
        }""",  # noqa: E501
        opset=8,
    )
    feeds = {"lengths": np.array([3, 2]), "start": floats(2, 1), "x": floats(2, 3, 1)}
    assert_gives(model, feeds, on_onnxruntime(model, feeds))


def test_label_encoder_1_maps_both_ways():
    options = {"domain": "ai.onnx.ml", "classes_strings": ["a", "b"]}
    words = np.array(["b", "c"], object)
    assert_gives(*one_node("LabelEncoder", [words], default_int64=9, **options), [[1, 9]])
    assert_gives(*one_node("LabelEncoder", [[1, 5]], default_string="c", **options), [words])


def test_constants_of_every_form():
    model = parse("""g () => (int64 a, int64[2] b, float c, float[1] d, string e, string[1] f) {
        a = Constant <value_int = 3> ()
        b = Constant <value_ints = [1, 2]> ()
        c = Constant <value_float = 0.5> ()
        d = Constant <value_floats = [0.25]> ()
        e = Constant <value_string = "e"> ()
        f = Constant <value_strings = ["f"]> ()
    }""")
    assert_gives(model, {}, on_onnxruntime(model, {}))


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(plait.Error, match="opset 99"):
        plait.load(one_node("Relu", [X], opset=99)[0])
