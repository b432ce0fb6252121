"""Well-formed models with absurd attributes and sizes: one of each kind."""

import numpy as np
import pytest

import plait
from onnx_files import assert_gives, floats, on_plait, one_node


def test_huge_windows_that_step_over_the_input_take_no_time():
    size, stride = 2**31 - 1, 2**30
    x = floats(1, 1, 1, 1, 1)
    model, feeds = one_node(
        "MaxPool", [x], kernel_shape=[size] * 3, strides=[stride] * 3, pads=[size - 1] * 6
    )
    assert_gives(model, feeds, [np.broadcast_to(x, (1, 1, 2, 2, 2))])


def empty(*shape):
    return np.zeros(shape, np.float32)


def test_the_long_axes_of_an_empty_tensor_are_not_walked():
    model, feeds = one_node("Unique", [empty(2**40, 2, 0)], axis=1)
    assert on_plait(model, feeds)[0].shape == (2**40, 1, 0)

    window = {"kernel_shape": [2**31 - 1, 1], "pads": [0, 1, 0, 1]}
    model, feeds = one_node("MaxPool", [empty(1, 1, 2**31, 0)], **window)
    assert_gives(model, feeds, [np.full((1, 1, 2, 2), -np.inf, np.float32)])

    b = plait.Builder()
    y = b.conv(b.input("x", "float32", [2**40, 1, 0]), b.weight("w", floats(1, 1, 1)))
    b.output("loss", b.reduce_sum(y, keepdims=False))
    model = plait.grad(b.build(), of="loss", wrt=["w"])
    assert_gives(model, {"x": empty(2**40, 1, 0)}, [empty(), empty(1, 1, 1)])


def test_an_empty_weight_with_a_long_axis_is_not_packed():
    b = plait.Builder()
    x = b.input("x", "float32", ["rows", 0])
    b.output("y", b.gemm(x, b.weight("w", empty(2**40, 0)), trans_b=True))
    assert on_plait(b.build(), {"x": empty(0, 0)})[0].shape == (0, 2**40)


def test_an_empty_weight_gives_sums_of_nothing():
    b = plait.Builder()
    product = b.input("x", "float32", ["rows", 0]) @ b.weight("w", empty(0, 40))
    b.output("y", b.relu(product + b.weight("bias", floats(40))))
    assert_gives(b.build(), {"x": empty(3, 0)}, [np.tile(floats(40).clip(0), (3, 1))])


def test_empty_tensors_whose_lengths_overflow_are_not_joined():
    b = plait.Builder()
    items = b.sequence_construct([b.input("x", "float32", [2**55, 0])] * 512)
    b.output("y", b.concat_from_sequence(items, 0))
    with pytest.raises(plait.Error, match="too large along axis 0"):
        on_plait(b.build(), {"x": empty(2**55, 0)})


def test_an_einsum_of_thousands_of_inputs():
    signs = np.float32([1, -1])
    model, feeds = one_node("Einsum", [signs] * 3001, equation=",".join("i" * 3001) + "->i")
    assert_gives(model, feeds, [signs])


def test_a_block_far_larger_than_its_matrix():
    # In this code book, 3 stands for 1 and 5 for 1/2.
    inputs = [np.float32([[1, 10]]), np.uint8([0x35]), np.float32([2])]
    sizes = {"K": 2, "N": 1, "block_size": 2**40}
    model, feeds = one_node("MatMulBnb4", inputs, domain="com.microsoft", quant_type=0, **sizes)
    assert_gives(model, feeds, [np.float32([[12]])])


def test_a_neighbourhood_far_larger_than_the_channels():
    x, size = floats(1, 3, 2), 2**40
    model, feeds = one_node("LRN", [x], size=size, alpha=float(size), beta=1.0)
    assert_gives(model, feeds, [x / (1 + (x * x).sum(1, keepdims=True))])


# An input of unknown rank ends a shape rule early, before it has checked the other inputs.


def test_scalar_filters_for_an_image_of_unknown_rank():
    b = plait.Builder()
    b.output("y", b.conv_integer(b.input("x", "uint8", None), b.input("w", "uint8", [])))
    with pytest.raises(plait.Error, match="needs the rank of x"):
        on_plait(b.build(), {"x": np.ones((1, 1, 3), np.uint8), "w": np.uint8(1)})


def test_the_gradient_of_a_slice_with_more_axes_than_starts():
    b = plait.Builder()
    x, ends = b.input("x", "float32", [2, 2]), b.input("ends", "int64", None)
    b.output("loss", b.reduce_sum(b.slice(x, np.int64([]), ends, [0, 1]), keepdims=False))
    model = plait.grad(b.build(), of="loss", wrt=["x"])
    with pytest.raises(plait.Error, match="need one length"):
        on_plait(model, {"x": floats(2, 2), "ends": np.int64([1, 1])})


@pytest.mark.parametrize(
    ("values", "cause"), [([1, 2], "needs one value"), (["n"], "'n' names"), (["d7"], "'d7' names")]
)
def test_sizes_that_do_not_fit_their_sources(values, cause):
    b = plait.Builder()
    with pytest.raises(plait.Error, match=cause):
        b.op("DimValues", [b.input("x", "float32", ["n"])], values=values, axes=[0], scalar=True)


LONG_CTC = [empty(2000, 1, 2), np.ones((1, 900), np.int32), np.int32([2000]), np.int32([900])]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "cause"),
    [
        # A list as long as the attribute says, made before any rank is known to refuse it.
        (
            "LayerNormalization",
            [floats(2), floats(2)],
            {"axis": -(2**28), "known": "nothing"},
            "axis -268435456 is out of range",
        ),
        # NaN on its way to being an index.
        ("MelWeightMatrix", [2, 8, 100, np.float32(np.inf), np.float32(np.inf)], {}, "lower_hertz"),
        # A kernel's own list, far larger than its tensors.
        ("DFT", [floats(1, 2, 1), 2**18 + 3], {"onesided": 1}, "memory limit"),
        ("Ctc", LONG_CTC, {"domain": "ai.graphcore"}, "memory limit"),
        # A decomposition with nodes for each element of an input.
        ("AffineGrid", [floats(1, 2, 3), np.ones(20_000, np.int64)], {"opset": 20}, "4 or 5"),
    ],
)
def test_a_quick_refusal(op, inputs, options, cause):
    model, feeds = one_node(op, inputs, **options)
    with pytest.raises(plait.Error, match=cause):
        plait.Session(model, memory_limit=8 << 20).run(feeds)
