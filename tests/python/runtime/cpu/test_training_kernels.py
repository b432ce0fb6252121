"""Convolution with weights that change, BatchNorm and MaxPool, forward and backward."""

import numpy as np
import pytest

import plait
from kernel_checks import Graph
from plait import _core


def three_products(g, x, w, **settings):
    y = g.b.conv(x, w, **settings)
    dy = g.input(*y.shape)
    dx = g.b.op("ConvInputGrad", [dy, w, x], **settings)
    return y, dx, g.b.op("ConvWeightGrad", [dy, x, w], **settings)


@pytest.mark.parametrize("seed", range(90))
def test_any_convolution_and_its_gradients(seed):
    g = Graph(seed)
    rank, depthwise = g.size(1, 2, 2, 3), seed % 3 == 0
    groups = g.size(3, 16, 35) if depthwise else g.size(1, 1, 1, 2)
    channels, filters = (1, g.size(1, 1, 2)) if depthwise else (g.size(1, 3, 20), g.size(1, 9, 70))
    x = g.input(
        g.size(1, 2, 3), groups * channels, *[g.size(5, 60 // rank**2 + 5) for _ in range(rank)]
    )
    w = g.input(groups * filters, channels, *[g.size(1, 2, 3) for _ in range(rank)])
    y, dx, dw = three_products(
        g,
        x,
        w,
        group=groups,
        strides=[g.size(1, 2, 3) if seed % 2 else 1 for _ in range(rank)],
        dilations=[g.size(1, 1, 2) for _ in range(rank)],
        pads=[g.size(0, 1, 1, 4) for _ in range(2 * rank)],
    )
    ran = g.check(y, dx + x if seed % 4 else dx, dw, threads=1 + seed % 4)
    assert {"cpu.VariableConv", "cpu.ConvTranspose", "cpu.ConvWeightGrad"} <= ran.keys()


@pytest.mark.parametrize(
    ("images", "channels", "filters", "size", "kernel", "stride"),
    [
        (3, 10, 35, 1, 3, 1),  # most taps see only padding
        (3, 10, 35, 2, 3, 2),
        (2, 40, 24, 21, 1, 1),
        (1, 3, 20, 90, 7, 2),  # threads share one image
        (3, 24, 20, 40, 3, 2),
        (0, 4, 5, 6, 3, 1),
    ],
)
def test_the_methods_for_special_sizes(images, channels, filters, size, kernel, stride):
    g = Graph()
    x, w = g.input(images, channels, size, size + 1), g.input(filters, channels, kernel, kernel)
    g.check(*three_products(g, x, w, strides=[stride] * 2, pads=[kernel // 2] * 4), threads=2)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_and_its_gradients(seed):
    g = Graph(seed)
    channels, filters = [(16, 21), (37, 70), (300, 140)][seed % 3]
    size = 7 if channels == 300 else g.size(11, 30)
    x, w = g.input(3, channels, size, size + 1), g.input(filters, channels, 3, 3)
    y, dx, dw = three_products(g, x, w, pads=[g.size(1, 1, 2, 3) for _ in range(4)])
    g.check(g.b.relu(y), dx + x, dw, threads=1 + seed % 4)


@pytest.mark.parametrize("outlier", [1e6, np.inf, np.nan])
def test_an_outlier_keeps_to_its_windows_in_training(outlier):
    g = Graph()
    x, w = g.input(2, 16, 16, 16), g.input(16, 16, 3, 3)
    model = g.build(three_products(g, x, w, pads=[1] * 4))
    g.feeds["x0"][0, 3, 0, 0] = g.feeds["x2"][1, 5, 9, 6] = outlier
    expected = plait.Session(model, optimize=False).run(g.feeds)
    y, dx, dw = plait.Session(model).run(g.feeds).values()
    np.testing.assert_allclose(y, expected["y0"], 1e-4, 1e-3)
    np.testing.assert_allclose(dx, expected["y1"], 1e-4, 1e-3)
    assert (np.isfinite(dw) == np.isfinite(expected["y2"])).all()


@pytest.mark.parametrize(
    "shape", [(300, 7), (0, 3, 2), (5, 700, 1, 1), (4, 35, 3, 3), (3, 2, 200, 190)]
)
def test_batch_normalization_in_training(shape):
    g = Graph()
    x = g.feed(g.array(*shape) + 3)
    scale, *others = (g.input(shape[1]) for _ in range(4))
    g.check(*g.b.op("BatchNormalization", [x, scale, *others], training_mode=True, outputs=3))
    g = Graph()
    x, dy, scale = g.feed(g.array(*shape) + 3), g.input(*shape), g.input(shape[1])
    ran = g.check(*g.b.op("BatchNormalizationGrad", [dy, x, scale]))
    assert "cpu.ChannelSums" in ran


@pytest.mark.parametrize(("images", "threads"), [(2, 2), (1, 3)])
def test_max_pools_gradient_chooses_among_ties_and_nans_as_the_reference_does(images, threads):
    g = Graph()
    values, shares = [-np.inf, -1, -0.0, 0, 2, np.nan], [0.19] * 5 + [0.05]
    image = g.numbers.choice(values, (images, 90, 40, 19), p=shares)
    x = g.b.transpose(g.feed(image.astype("f")), [0, 3, 1, 2])
    window = {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 1, 0, 2]}
    dy = g.input(*g.b.max_pool(x, **window).shape)
    assert "cpu.MaxPoolGrad" in g.check(g.b.op("MaxPoolGrad", [dy, x], **window), threads=threads)


def test_images_stay_channels_last_through_a_training_step():
    g = Graph()
    b, x = g.b, g.input(2, 3, 12, 12)

    def layer(x, name):
        w = b.weight(f"{name}.w", g.array(8, x.shape[1], 3, 3))
        bias, scale, shift = (b.weight(f"{name}.{i}", g.array(8)) for i in range(3))
        inputs = [b.conv(x, w, bias, pads=[1] * 4), scale, shift, g.weight(8), g.weight(8)]
        return b.op("BatchNormalization", inputs, training_mode=True)

    x = b.max_pool(b.relu(layer(x, "first")), [2, 2], strides=[2, 2])
    x = b.relu(layer(x, "second") + x)
    b.output("loss", b.reduce_sum(b.global_average_pool(x) * g.input(2, 8, 1, 1), keepdims=False))
    model = b.build()
    step = plait.grad(model, "loss", list(model.weights()))
    assert _core.op_counts(_core.lower(step, [], True))["Transpose"] <= 2
