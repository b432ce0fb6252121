"""What the op cases cannot say of the neural-network ops: kinks, statistics, limits and errors."""

import numpy as np
import pytest

import plait
from op_cases import Case
from op_harness import apply, build, result_and_gradients


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("op", "attributes", "x", "slopes"),
    [
        ("Relu", {}, [0], [0]),
        ("LeakyRelu", {"alpha": 0.25}, [0], [0.25]),
        ("Elu", {"alpha": 2.0}, [0, 1e4], [2, 1]),
        ("HardSigmoid", {"alpha": 0.25}, [-2, 0, 2], [0, 0.25, 0]),
        ("HardSwish", {}, [-3, 3], [0, 1]),
        ("Softplus", {}, [-1e4, 0, 1e4], [0, 0.5, 1]),
        ("Mish", {}, [-1e4, 0, 1e4], [0, 0.6, 1]),
        ("Gelu", {"approximate": "tanh"}, [-1e4, 0, 1e4], [0, 0.5, 1]),
    ],
)
def test_slopes_at_kinks_and_extremes(op, attributes, x, slopes):
    _, dx = result_and_gradients(op, floats(*x), **attributes)
    np.testing.assert_allclose(dx, slopes, atol=1e-6)


def test_the_first_of_equal_maxima_gets_the_gradient():
    _, dx = result_and_gradients("MaxPool", ones(1, 1, 4), kernel_shape=[3])
    assert dx.ravel().tolist() == [1, 1, 0, 0]


def test_an_ignored_sample_may_have_an_infinite_score():
    scores = floats([-np.inf, 0], [-2, -1])
    loss, dx = result_and_gradients("NegativeLogLikelihoodLoss", scores, [9, 1], ignore_index=9)
    assert loss == 1
    assert dx.tolist() == [[0, 0], [0, -1]]


def test_too_few_labels_are_refused_at_run_time():
    b = plait.Builder()
    scores, labels = b.input("scores", "float32", ["n", 3]), b.input("labels", "int64", ["m"])
    b.output("loss", b.softmax_cross_entropy_loss(scores, labels))
    session = plait.Session(b.build())
    with pytest.raises(plait.Error, match=r"labels needs shape \[4\], got \[2\]"):
        session.run({"scores": ones(4, 3), "labels": np.array([0, 1])})


def test_dropout_keeps_its_share_and_its_gradient_has_the_same_mask():
    y, dx, _ = result_and_gradients("Dropout", ones(40_000), np.float32(0.75), True)
    assert set(y) == {0, 4}
    assert abs((y == 0).mean() - 0.75) < 0.015  # seven standard deviations
    np.testing.assert_array_equal(dx, y)


def test_seeded_dropout_differs_between_runs_but_not_between_sessions():
    built = build(Case("Dropout", [ones(200), np.float32(0.5), True], {"seed": 1}))

    def two_runs():
        session = plait.Session(built.builder.build())
        return [session.run(built.feeds)["y0"].tolist() for _ in range(2)]

    first = two_runs()
    assert first == two_runs()
    assert first[0] != first[1]


def test_attention_gives_zeros_to_a_query_that_sees_no_key():
    mask = np.array([[False, False], [True, False]])
    y, dq, _, _ = result_and_gradients("Attention", *[ones(1, 1, 2, 3)] * 3, mask)
    assert y[0, 0].tolist() == [[0, 0, 0], [1, 1, 1]]
    assert not dq.any()


def test_a_recurrence_of_no_steps_gives_back_its_state():
    state = floats([[1, 2]])
    inputs = [ones(0, 1, 3), ones(1, 6, 3), ones(1, 6, 2), None, None, state]
    y, last = build(Case("GRU", inputs)).run()
    assert y.shape == (0, 1, 1, 2)
    np.testing.assert_array_equal(last, state)


def test_resize_with_aligned_corners_ends_on_the_last_input():
    attributes = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    y = apply("Resize", floats(1, 2, 3, 4), None, floats(0.6), **attributes)
    assert y.tolist() == [1, 4]


def test_resize_saturates_the_overshoot_of_integers():
    y = apply("Resize", np.array([0, 0, 255, 255], np.uint8), None, floats(4), mode="cubic")
    assert y[0] == 0 and y[-1] == 255
    assert (np.diff(y.astype(int)) >= 0).all()


def test_sizes_stay_symbolic():
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 3, "h", "w"])
    y = b.conv(x, ones(4, 3, 3, 3), pads=[1, 1, 1, 1])
    assert y.shape == ("n", 4, "h", "w")
    doubled = b.resize(y, None, floats(1, 1, 2, 2))
    assert b.max_pool(doubled, [2, 2], strides=[2, 2]).shape == y.shape


IMAGE, KERNEL = ones(1, 2, 4, 4), ones(2, 2, 3, 3)
RECURRENT = [ones(2, 1, 3), ones(1, 2, 3), ones(1, 2, 2)]
BYTES = np.ones((2, 300), np.uint8)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Conv", [IMAGE, ones(2, 3, 3, 3)], {}, "has 2 channels"),
        ("Conv", [IMAGE, ones(2, 2, 5, 5)], {}, "does not fit"),
        ("Conv", [IMAGE, KERNEL], {"strides": [0, 1]}, "strides must lie in"),
        ("Conv", [IMAGE, KERNEL], {"pads": [1, 1]}, "pads needs 4"),
        ("Conv", [IMAGE, KERNEL], {"dilations": [2**62, 1]}, "dilations must lie in"),
        ("Conv", [IMAGE, KERNEL], {"group": 0}, "group must be"),
        ("Conv", [IMAGE, KERNEL], {"auto_pad": "SAME"}, "auto_pad must be"),
        ("Conv", [IMAGE, KERNEL, ones(3)], {}, "bias needs shape"),
        ("ConvTranspose", [IMAGE, KERNEL], {"pads": [9] * 4}, "leave a size"),
        ("MaxPool", [ones(4, 4)], {"kernel_shape": [2]}, "spatial axes"),
        ("AveragePool", [IMAGE], {"kernel_shape": [2, -1]}, "kernel_shape must lie in"),
        ("MaxUnpool", [ones(1, 1, 1), [[[7]]]], {"kernel_shape": [2]}, "index 7 is out of range"),
        ("Softmax", [IMAGE], {"axis": 4}, "axis 4 is out of range"),
        ("Gelu", [IMAGE], {"approximate": "erf"}, "approximate must be one of"),
        ("LayerNormalization", [IMAGE, ones(3)], {}, "does not broadcast"),
        ("GroupNormalization", [IMAGE, ones(2), ones(2)], {"num_groups": 3}, "do not divide"),
        ("SoftmaxCrossEntropyLoss", [ones(1, 3), [3]], {}, "index 3 is out of range"),
        ("Dropout", [IMAGE, ones(2), True], {}, "ratio needs exactly one"),
        (
            "MaxRoiPool",
            [IMAGE, floats([5, 0, 0, 1, 1])],
            {"pooled_shape": [1, 1]},
            "index 5 is out of range",
        ),
        ("RNN", RECURRENT, {"hidden_size": 3}, "hidden_size 3 does not match"),
        ("RNN", RECURRENT, {"activations": ["Swish"]}, "no activation 'Swish'"),
        ("Attention", [ones(1, 3, 4, 4), IMAGE, IMAGE], {}, "cannot share"),
        ("Attention", [ones(1, 2, 4)] * 3, {}, "q_num_heads"),
        ("Resize", [IMAGE], {}, "either scales or sizes"),
        ("Resize", [IMAGE, None, floats(1, 1, np.nan, 1)], {}, "a scale must lie in"),
        ("Resize", [IMAGE, None, None, [1, 2, -1, 4]], {}, "cannot resize axis 2 .* to -1"),
        ("RoiAlign", [IMAGE, ones(1, 4), [1]], {}, "batch index 1"),
        ("RoiAlign", [IMAGE, floats([0, 0, 1e30, 1]), [0]], {}, "a region spans"),
        ("QuantizeLinear", [IMAGE, ones(3)], {}, "scale needs shape"),
        ("MatMulInteger", [BYTES, BYTES], {}, "cannot multiply"),
    ],
)
def test_bad_nodes_are_refused(op, inputs, attributes, cause):
    with pytest.raises(plait.Error, match=cause):
        apply(op, *inputs, **attributes)
