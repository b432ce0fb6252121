"""Between the products of a quantised network, tensors stay 8-bit."""

import numpy as np
import pytest

import plait
from plait import _core

CHANNELS = 24


class Network:
    """In the QDQ form, as ONNX Runtime's quantiser writes it."""

    def __init__(self, dtype, seed):
        self.b, self.dtype = plait.Builder(), np.dtype(dtype)
        self.random = np.random.default_rng(seed)

    def quantize(self, x):
        zero = self.dtype.type(np.iinfo(self.dtype).min + self.random.integers(100, 150))
        scale = np.float32(self.random.uniform(0.03, 0.05))
        return self.b.quantize_linear(x, scale, zero), scale, zero

    def rounded(self, x):
        quantized, self.scale, zero = self.quantize(x)
        return self.b.dequantize_linear(quantized, self.scale, zero)

    def conv(self, x, kernel=1, group=1, channels=CHANNELS, **window):
        w = self.random.integers(-127, 128, (CHANNELS, channels // group, kernel, kernel), "int8")
        scales = (self.random.uniform(0.8, 1.2, CHANNELS) / 80 / w[0].size ** 0.5).astype("f")
        weights = self.b.dequantize_linear(
            self.b.constant(w), scales, np.zeros(CHANNELS, "i1"), axis=0
        )
        sums = self.b.constant(self.random.integers(-999, 999, CHANNELS, "int32"))
        bias = self.b.dequantize_linear(sums, scales * self.scale, axis=0)
        return self.rounded(self.b.conv(x, weights, bias, group=group, **window))


def gate(n, x):
    weights = n.rounded(n.b.sigmoid(n.conv(n.rounded(n.b.global_average_pool(x)))))
    return n.rounded(x * weights)


BLOCKS = {
    "depthwise": lambda n, x: n.conv(x, 3, CHANNELS, pads=[1] * 4),
    "strided depthwise": lambda n, x: n.conv(x, 5, CHANNELS, pads=[2, 1, 0, 2], strides=[2, 2]),
    "dilated depthwise": lambda n, x: n.conv(x, 3, CHANNELS, dilations=[2, 3]),
    "grouped": lambda n, x: n.conv(x, 3, 3, pads=[1] * 4),
    "residual": lambda n, x: n.rounded(n.conv(x) + x),
    "product": lambda n, x: n.rounded(n.conv(x) * x),
    "swish": lambda n, x: n.rounded(x * n.rounded(n.b.sigmoid(x))),
    "hard swish": lambda n, x: n.rounded(n.b.hard_swish(x)),
    "leaky": lambda n, x: n.rounded(n.b.leaky_relu(x, alpha=0.1)),
    "max pool": lambda n, x: n.rounded(n.b.max_pool(x, [3, 3], pads=[1] * 4, strides=[2, 2])),
    "average pool": lambda n, x: n.rounded(n.b.average_pool(x, [2, 2], strides=[2, 2])),
    "concat": lambda n, x: n.conv(
        n.rounded(n.b.concat([n.conv(x), x], axis=1)), channels=2 * CHANNELS
    ),
    "nearest": lambda n, x: n.rounded(n.b.resize(x, None, np.float32([1, 1, 2, 2]))),
    "pad": lambda n, x: n.rounded(n.b.pad(x, [0, 0, 1, 2, 0, 0, 2, 1])),
    "gate": gate,
}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs_on_bytes(name, dtype):
    n = Network(dtype, seed=len(name))
    x = n.random.normal(size=(2, CHANNELS, 13, 18)).astype("f")
    y = n.conv(BLOCKS[name](n, n.conv(n.rounded(n.b.input("x", "float32", x.shape)))))
    n.b.output("y", y)
    model = n.b.build()
    ops = _core.op_counts(_core.lower(model))
    # A gate has one float for each channel.
    conversions = 2 if name == "gate" else 1
    assert ops["QuantizeLinear"] == ops["DequantizeLinear"] == conversions
    assert ops["Transpose"] == 2

    got, expected = (plait.Session(model, optimize=o).run({"x": x})["y"] for o in (True, False))
    assert len(np.unique(expected)) > 20
    # The reference sums in float32, so a rare near-tie rounds the other way.
    steps = np.abs(got - expected) / n.scale
    assert steps.max() < 1.5
    assert steps.mean() < 0.005
