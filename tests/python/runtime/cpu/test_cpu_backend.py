"""The CPU back end: its rewrites, and its kernels at sizes that straddle its tiles."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import plait
from kernel_checks import Graph
from pattern_checks import Sample
from plait import _core

# Kernels


@pytest.mark.parametrize("seed", range(60))
def test_matrix_products(seed):
    g = Graph(seed)
    m, k, n = (
        g.size(1, 2, 5, 7, 13, 150, 310),
        g.size(1, 3, 17, 390, 801),
        g.size(1, 7, 16, 47, 64, 300),
    )
    batch = [(), (3,), (2, 1)][seed % 3]

    def operand(make, *shape):
        if g.numbers.integers(2):
            return make(*shape)
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        return g.b.transpose(make(*[shape[axis] for axis in order]), order)

    y = operand(g.input, *batch, m, k) @ operand(g.either, *[(), (3,)][seed % 5 == 0], k, n)
    y = y + g.either(n) + g.input(*y.shape)
    activation = [g.b.relu, g.b.gelu, g.b.identity][seed // 3 % 3]
    assert g.check(activation(y), threads=1 + seed % 4)["fused.MatMul"] == 1


@pytest.mark.parametrize("seed", range(90))
@pytest.mark.parametrize("constant", [True, False])
def test_convolutions(seed, constant):
    g = Graph(seed)
    rank = g.size(1, 2, 2, 3)
    depthwise = seed % 3 == 0
    groups = g.size(3, 16, 35) if depthwise else g.size(1, 1, 2)
    channels, filters = (1, 1) if depthwise else (g.size(1, 3, 20, 130), g.size(1, 9, 40, 70))
    kernel = [g.size(1, 2, 3) for _ in range(rank)]
    x = g.input(g.size(1, 2), groups * channels, *[g.size(5, 6, 40 // rank) for _ in range(rank)])
    w = (g.weight if constant else g.input)(groups * filters, channels, *kernel)
    y = g.b.conv(
        x,
        w,
        g.either(groups * filters) if seed % 4 else None,
        group=groups,
        strides=[g.size(1, 1, 2, 3) for _ in range(rank)],
        dilations=[g.size(1, 1, 2) for _ in range(rank)],
        pads=[g.size(0, 1, 1, 4) for _ in range(2 * rank)],
    )
    activation = [g.b.relu, g.b.hard_swish][seed % 2]
    ops = g.check(activation(y + y * y if seed % 5 == 0 else y), threads=1 + seed % 3)
    assert ("cpu.Conv" if constant else "cpu.VariableConv") in ops


def uses_winograd(g):
    return "winograd" in _core.lower(g.b.build()).to_text()


@pytest.mark.parametrize("seed", range(12))
def test_winograd(seed):
    g = Graph(seed)
    channels, filters = g.size(32, 45), g.size(32, 70)
    x = g.input(g.size(1, 3), channels, g.size(14, 17, 40), g.size(15, 16))
    pads = [g.size(0, 1, 3) for _ in range(4)]
    y = g.b.conv(x, g.weight(filters, channels, 3, 3), g.weight(filters), pads=pads)
    if seed % 2:
        y = g.b.conv(y, g.weight(filters, filters, 3, 3), pads=[1] * 4) + y
    g.check([g.b.relu, g.b.leaky_relu, g.b.identity][seed % 3](y), threads=1 + seed % 3)
    assert uses_winograd(g)


@pytest.mark.parametrize("outlier", [1e3, -1e6, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("channels", [slice(None), 5])
@pytest.mark.parametrize("pad", [0, 1, 2])
def test_winograd_keeps_an_outlier_to_its_own_windows(outlier, channels, pad):
    g = Graph()
    image = g.array(37, 33, 13, 15)
    for i in range(36):  # each place in a tile, and the last tiles' overhang
        image[i, channels, 7 + i // 6, 9 + i % 6] = outlier
    y = g.b.conv(g.feed(image), g.weight(35, 33, 3, 3), g.weight(35), pads=[pad] * 4)
    y = [g.b.relu, g.b.leaky_relu, g.b.identity][pad](y + g.input(*y.shape))
    model = g.build([y])
    assert uses_winograd(g)
    (got,), (expected,) = (
        plait.Session(model, optimize=o).run(g.feeds).values() for o in (True, False)
    )
    marked = np.pad(image[:, 5] != np.clip(image[:, 5], -99, 99), [(0, 0), (pad, pad), (pad, pad)])
    holds_it = np.lib.stride_tricks.sliding_window_view(marked, (3, 3), (1, 2)).any((-2, -1))
    outside = np.broadcast_to(~holds_it[:, None], got.shape)
    scale = np.abs(expected[outside]).max()
    np.testing.assert_allclose(got[outside], expected[outside], 0, 1e-5 * scale)
    size = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max()
    np.testing.assert_allclose(got[~outside], expected[~outside], 0, 1e-5 * size)


def test_winograd_finds_an_outlier_beside_a_large_channel_that_counts_for_little():
    g = Graph()
    image, w = g.array(1, 32, 16, 16), g.array(32, 32, 3, 3)
    image[:, 0] *= 1e6
    w[:, 0] /= 1e6
    clean = image.copy()
    image[0, 1, 6, 6] = 1e6
    g.b.output("y", g.b.conv(g.b.input("x", "float32", image.shape), w))
    assert uses_winograd(g)
    got, expected = (plait.Session(g.b.build()).run({"x": x})["y"] for x in (image, clean))
    got[..., 4:7, 4:7] = expected[..., 4:7, 4:7]
    np.testing.assert_allclose(got, expected, 0, 1e-5 * np.abs(expected).max())


def test_winograd_leaves_whole_numbers_exact():
    g = Graph()
    g.check(g.b.conv(g.input(1, 32, 16, 16), np.rint(9 * g.array(32, 32, 3, 3))))
    assert not uses_winograd(g)


@pytest.mark.parametrize("seed", range(24))
def test_inverted_residuals(seed):
    g = Graph(seed)
    narrow, wide, kernel, stride = g.size(5, 16), g.size(96, 101), g.size(3, 5), 1 + seed % 3 // 2
    height, width = g.size(2, 30, 51), g.size(16, 47)
    x = g.feed(g.array(g.size(1, 3, 14), narrow, height, width), [None, narrow, None, None])
    y = g.b.clip(g.b.conv(x, g.weight(wide, narrow, 1, 1), g.weight(wide)), 0, 6)
    dilation = g.size(1, 2)
    reach = kernel // 2 * dilation
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [reach] * 4}
    y = g.b.hard_swish(g.b.conv(y, g.weight(wide, 1, kernel, kernel), group=wide, **window))
    y = g.b.conv(y, g.weight(narrow, wide, 1, 1), g.weight(narrow))
    assert "cpu.InvertedResidual" in g.check(y + x if stride == 1 else y, threads=1 + seed % 4)


def test_max_pool_chooses_among_ties_and_nans_as_the_reference_does():
    g = Graph()
    image = g.numbers.choice([-np.inf, -1, -0.0, 0, 2, np.nan], (2, 3, 9, 8), p=[0.19] * 5 + [0.05])
    window = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 1, 0, 2]}
    g.check(*g.b.op("MaxPool", [g.feed(image.astype("f"))], outputs=2, **window))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_the_slope_of_gelu(approximate):
    g = Graph()
    x = g.feed(np.linspace(-20, 20, 4001, dtype="f"))
    assert g.check(g.b.op("GeluSlope", [x], approximate=approximate)) == {"fused.Elementwise": 1}


@pytest.mark.parametrize("shape", [(3, 5), (70, 2, 130)])
def test_row_ops_and_their_gradients(shape):
    g = Graph()
    x, dy, scale = g.input(*shape), g.input(*shape), g.input(shape[-1])
    softmax, log_softmax = g.b.softmax(x), g.b.log_softmax(x)
    g.check(
        g.b.layer_normalization(x, scale, g.input(shape[-1])),
        g.b.rms_normalization(x, scale),
        *g.b.op("LayerNormalizationGrad", [dy, x, scale]),
        g.b.op("SoftmaxGrad", [dy, softmax]),
        g.b.op("LogSoftmaxGrad", [dy, log_softmax]),
    )


@pytest.mark.parametrize("seed", range(80))
def test_transposed_convolutions(seed):
    g = Graph(seed)
    rank, groups = g.size(1, 1, 2), g.size(1, 1, 2)
    strides = [g.size(1, 2, 3, 8 // rank) for _ in range(rank)]
    x = g.input(g.size(1, 2), groups * 5, *[g.size(5, 9) for _ in range(rank)])
    w = (g.weight if seed % 4 else g.input)(
        groups * 5, 9, *[g.size(3, s, 2 * s, 3 * s) for s in strides]
    )
    y = g.b.conv_transpose(
        x,
        w,
        g.either(groups * 9) if seed % 3 else None,
        group=groups,
        strides=strides,
        dilations=[g.size(1, 1, 1, 2) for _ in range(rank)],
        pads=[g.size(0, 1, 2) for _ in range(2 * rank)],
        output_padding=[g.size(0, stride - 1) for stride in strides],
    )
    g.check(y)


@pytest.mark.parametrize("seed", range(30))
def test_attention(seed):
    g = Graph(seed)
    queries, keys, depth = g.size(1, 2, 7, 100), g.size(1, 5, 33, 400), g.size(3, 32, 70)

    def heads(length, count=3):
        return g.b.transpose(g.input(2, length, count, depth), [0, 2, 1, 3])

    shared = g.size(1, 3)
    bias = [None, g.input(queries, keys), g.input(2, 1, 1, keys), g.input(3, queries, 1)][seed % 4]
    keep = g.feed(g.numbers.random((2, 1, queries, keys)) < 0.6) if seed % 3 else None
    y = g.b.scaled_dot_product_attention(
        heads(queries), heads(keys, shared), heads(keys, shared), bias, keep, nan_to_zero=seed % 2
    )
    assert g.check(g.b.transpose(y, [0, 2, 1, 3]))["cpu.FlashAttention"] == 1


@pytest.mark.parametrize("rows", [2, 60])
def test_a_mask_broadcasts_one_query_that_is_read_through_a_transpose(rows):
    g = Graph()
    query = g.b.transpose(g.input(17, 3, 1), [1, 2, 0])
    keys, values, bias = g.input(3, 5, 17), g.input(3, 5, 4), g.input(rows, 5)
    y = g.b.scaled_dot_product_attention(query, keys, values, bias)
    assert g.check(y) == {"cpu.FlashAttention": 1}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [9, 0, 4]])
def test_lstm(direction, lengths):
    g = Graph()
    count, hidden = 1 + (direction == "bidirectional"), 21
    w, r = (g.b.constant(g.array(count, 4 * hidden, n) / 4) for n in (5, hidden))
    given = g.feed(np.array(lengths, np.int32)) if lengths else None
    states = g.input(count, 3, hidden), g.input(count, 3, hidden)
    bias = g.weight(count, 8 * hidden)
    outputs = g.b.lstm(g.input(9, 3, 5), w, r, bias, given, *states, direction=direction)
    assert g.check(*outputs) == {"LSTM": 1}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [9, 0, 4]])
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": True}),
        ("GRU", 3, {"clip": 0.5}),
    ],
)
def test_other_recurrent_layers(op, gates, options, direction, lengths):
    g = Graph()
    count, hidden = 1 + (direction == "bidirectional"), 21
    w, r = (g.b.constant(g.array(count, gates * hidden, n) / 6) for n in (5, hidden))
    given = g.feed(np.array(lengths, np.int32)) if lengths else None
    bias, state = g.weight(count, 2 * gates * hidden), g.input(count, 3, hidden)
    inputs = [g.input(9, 3, 5), w, r, bias, given, state]
    assert g.check(*g.b.op(op, inputs, direction=direction, **options, outputs=2)) == {op: 1}


@pytest.mark.parametrize("dilations", [[4, 5], [6, 12], [30, 30]])
@pytest.mark.parametrize("extra", [[0, 0, 0, 0], [-3, 2, 3, 0]])
def test_atrous_convolution(dilations, extra):
    g = Graph()
    pads = [int(pad) for pad in np.add(dilations * 2, extra)]
    w = g.b.constant(g.array(20, 130, 3, 3) / 30)
    y = g.b.conv(g.input(2, 130, 9, 11), w, g.weight(20), dilations=dilations, pads=pads)
    assert g.check(g.b.relu(y))["cpu.Conv"] == 1


def test_pixels_become_tokens_and_back_without_a_transpose():
    g = Graph()
    image = g.b.reshape(g.b.transpose(g.input(2, 30, 8), [0, 2, 1]), [2, 8, 5, 6])
    image = g.b.conv(image, g.weight(8, 1, 3, 3), group=8, pads=[1] * 4)
    tokens = g.b.transpose(g.b.reshape(image, [2, 8, 30]), [0, 2, 1])
    assert g.check(tokens) == {"cpu.Conv": 1}


@pytest.mark.parametrize("axes", [[0], [1], [3], [0, 2], [1, 2], [0, 1, 3], [0, 1, 2, 3]])
def test_sums(axes):
    g = Graph()
    g.check(g.b.reduce_sum(g.feed(np.abs(g.array(37, 3, 70, 19))), axes))


@pytest.mark.parametrize("side", [13, 14, 56])
def test_sums_over_the_pixels_of_one_image(side):
    g = Graph()
    g.check(g.b.reduce_sum(g.feed(np.abs(g.array(1, side, side, 70))), [1, 2]))


def test_a_long_sum_loses_no_precision():
    b = plait.Builder()
    x = b.input("x", "float32", [None, 2])
    b.output("all", b.reduce_sum(x))
    b.output("columns", b.reduce_sum(x, [0]))
    results = plait.Session(b.build()).run({"x": np.full((1 << 21, 2), 0.1, np.float32)})
    np.testing.assert_allclose(results["all"], 0.1 * (1 << 22), 2e-6)
    np.testing.assert_allclose(results["columns"], 0.1 * (1 << 21), 2e-6)


@pytest.mark.parametrize("shape", [(2, 131, 70), (1, 3, 9000), (3, 9000, 5)])
def test_transposes(shape):
    g = Graph()
    g.check(g.b.transpose(g.input(*shape), [0, 2, 1]), g.b.transpose(g.input(*shape), [2, 0, 1]))


# For each function: its value in float64, and the absolute error allowed besides 1e-6 relative.
FUNCTIONS = {
    "exp": (np.exp, 1e-44),
    "log": (np.log, 0),
    "expm1": (np.expm1, 0),
    "log1p": (np.log1p, 0),
    "tanh": (np.tanh, 0),
    "erf": (special.erf, 0),
    "sigmoid": (special.expit, 2e-38),
    "sin": (np.sin, 1e-7),
    "cos": (np.cos, 1e-7),
    "sign": (np.sign, 0),
    "round": (np.rint, 0),
    "relu": (lambda x: np.maximum(x, 0), 0),
    "gelu": (lambda x: np.where(x == -np.inf, 0, x * special.ndtr(x)), 2e-7),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vector_functions_over_the_whole_range(name):
    sizes = np.concatenate([np.geomspace(1e-37, 3e38, 3000), np.linspace(0, 110, 20001)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    b = plait.Builder()
    b.output("y", getattr(b, name)(b.input("x", "float32", ["n"])))
    function, absolute = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(
        plait.Session(b.build()).run({"x": x})["y"], expected, 1e-6, absolute
    )


@pytest.mark.parametrize("other", [(), (300,), (5, 1, 1), (7, 1), (5, 1, 300)])
def test_a_fused_chain_broadcasts(other):
    g = Graph()
    x, y = g.input(5, 7, 300), g.input(*other)
    mask = g.feed(np.asarray(g.array(*other) > 0))
    chosen = g.b.where(g.b.logical_and(g.b.greater(x, y), mask), x * y, g.b.tanh(x - 1))
    assert g.check(chosen, g.b.less(x + x, y)) == {"fused.Elementwise": 2}


def test_a_chain_longer_than_the_registers_is_cut():
    g = Graph()
    x = g.input(1000)
    for _ in range(40):
        x = g.b.tanh(x + g.input(1000))
    assert 2 < g.check(x)["fused.Elementwise"] < 10


# Rewrites: each builds a graph that it must take, or given `miss`, one that it must leave.


def bias(g, miss):
    return [g.input(6, 4) @ g.weight(4, 6) + (g.weight(6, 1) if miss else g.weight(6))]


def residual(g, miss):
    return [g.input(1, 5, 4) @ g.weight(4, 6) + g.input(3 if miss else 1, 5, 6)]


def activation(g, miss):
    product = g.input(5, 4) @ g.weight(4, 6)
    return [g.b.relu(product), product][: 1 + miss]


def scale(g, miss):
    product = g.input(5, 4) @ g.input(4, 6)
    return [(g.b.relu(product) if miss else product) * -3]


def transposes(g, miss):
    return [g.input(4, 4, 4) @ g.b.transpose(g.input(4, 4, 4), [2, 1, 0] if miss else [1, 2, 0])]


def chain(g, miss):
    inner = g.b.exp(g.input(8) if miss else g.input(3, 8))
    return [inner * g.input(3, 8)]


def upsampling(g, miss):
    return [
        g.b.conv_transpose(g.input(1, 4, 9), g.weight(4, 6, 4 + miss), strides=[2], pads=[1, 1])
    ]


def layout(g, miss):
    x = g.input(1, 4, 9, 9)
    return [g.b.max_pool(x if miss else g.b.conv(x, g.weight(6, 4, 3, 3)), [2, 2])]


def inverted_residual(g, miss):
    wide = g.b.conv(g.input(1, 4, 40, 40), g.weight(64, 4, 1, 1), strides=[1 + miss, 1])
    return [g.b.conv(g.b.conv(wide, g.weight(64, 1, 3, 3), group=64), g.weight(4, 64, 1, 1))]


def cross_entropy(g, miss):
    labels = g.feed(g.numbers.integers(-40, 40, (6, 1 + miss)))
    zeros = np.zeros((6, 40), "f")
    dy = g.b.scatter_elements(zeros, labels, g.input(6, 1 + miss), axis=1, reduction="add")
    return [g.b.op("LogSoftmaxGrad", [dy, g.b.log_softmax(g.input(6, 40))])]


@pytest.mark.parametrize(
    ("pattern", "build"),
    [
        ("fuse-bias", bias),
        ("fuse-residual", residual),
        ("fuse-activation", activation),
        ("fuse-scale", scale),
        ("transposes-as-views", transposes),
        ("fuse-elementwise", chain),
        ("channels-last", layout),
        ("fuse-inverted-residual", inverted_residual),
        ("fuse-cross-entropy", cross_entropy),
        ("transposed-as-convolution", upsampling),
    ],
)
@pytest.mark.parametrize("miss", [False, True])
def test_a_rewrite_takes_a_match_and_leaves_a_near_miss(pattern, build, miss):
    on, off = Graph(), Graph()
    unchanged = on.check(*build(on, miss)) == off.check(*build(off, miss), disabled=[pattern])
    assert unchanged == miss


@pytest.mark.parametrize(("dtype", "fast"), [("float16", True), ("float64", False)])
def test_only_narrower_floats_compute_in_float32(dtype, fast):
    sample = Sample(dtype)
    model = sample.build(sample.input(5, 40) @ sample.b.constant(sample.array(40, 3)))
    sample.assert_same_results(model, "compute-in-float32")
    assert ("fused.MatMul" in _core.op_counts(_core.lower(model))) == fast


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_values_are_rounded_after_each_op_though_they_stay_float32(dtype):
    sample = Sample(dtype)
    b, x = sample.b, sample.input(500, 1)
    # Among these are overflows, subnormal numbers and ties.
    scales = b.constant((2.0 ** np.arange(-20, 16)[None] * 1.5).astype(dtype))
    model = sample.build((b.reshape(x @ scales, [-1]) + 1) * 3 - 3)
    assert _core.op_counts(_core.lower(model))["Cast"] == 2
    got, expected = (
        plait.Session(model, optimize=o).run(sample.feeds)["y0"] for o in (True, False)
    )
    np.testing.assert_array_equal(got, expected)


def test_images_stay_channels_last_between_convolutions():
    g = Graph()
    b = g.b
    x = b.conv(g.input(2, 3, 12, 12), g.weight(8, 3, 3, 3), pads=[1] * 4)
    gate = b.sigmoid(b.conv(b.global_average_pool(x), g.weight(8, 8, 1, 1)))
    left, right = b.split(b.prelu(x * gate, g.weight(8, 1, 1)), axis=1, num_outputs=2)
    small = b.max_pool(b.pad(left, [0, 0, 1, 0, 0, 0, 0, 1], mode="edge"), [3, 3], strides=[2, 2])
    large = b.resize(small, None, np.array([1, 1, 2, 2], np.float32), mode="linear")
    joined = b.concat([large, b.slice(right, [0], [3], [1])], 1)
    y = b.conv(b.average_pool(joined, [2, 2]), g.weight(5, 7, 1, 1))
    assert g.check(y)["Transpose"] == 2


@pytest.mark.parametrize("pattern", _core.pattern_names())
def test_every_pattern_can_be_switched_off(pattern):
    g = Graph()
    x = g.b.gelu(g.b.conv(g.input(1, 3, 6, 6), g.weight(4, 3, 3, 3)))
    x = g.b.layer_normalization(g.b.hard_swish(x @ g.weight(4, 8)) * 2, g.weight(8))
    x = g.b.gemm(g.b.flatten(g.b.scaled_dot_product_attention(x, x, x)), g.weight(128, 3))
    g.check(g.b.softplus(x), g.b.swish(x), disabled=[pattern])
