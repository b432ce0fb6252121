"""Windows and resizes of random geometry: results against ONNX Runtime, gradients by duality."""

import numpy as np
import pytest

import plait
from op_cases import Case, Const
from op_harness import add_loss, assert_same, build, independent_answer, run

TRIALS = 40


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def window(rng):
    """The sizes of an input that the window fits, and the attributes."""
    rank = rng.integers(1, 4)
    kernel, strides, dilations = rng.integers(1, 4, (3, rank))
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if rng.random() < 0.25:
        attributes |= {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))}
        # ONNX Runtime takes no dilations here, and makes up negative pads for long strides.
        attributes["strides"] = np.minimum(strides, kernel).tolist()
    else:
        pads = rng.integers(0, np.tile(kernel, 2))
        attributes |= {"dilations": dilations.tolist(), "pads": pads.tolist()}
    return (kernel - 1) * dilations + rng.integers(1, 5, rank), attributes


def conv(rng):
    sizes, attributes = window(rng)
    group, channels, maps = rng.integers(1, 4, 3).tolist()
    w = normal(rng, group * maps, channels, *attributes["kernel_shape"])
    x = normal(rng, 2, group * channels, *sizes)
    return Case("Conv", [x, w], {**attributes, "group": group})


def conv_transpose(rng):
    sizes, attributes = window(rng)
    if "pads" in attributes:
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    group, channels, maps = rng.integers(1, 4, 3).tolist()
    w = normal(rng, group * channels, maps, *attributes["kernel_shape"])
    x = normal(rng, 2, group * channels, *sizes)
    return Case("ConvTranspose", [x, w], {**attributes, "group": group})


def max_pool(rng):
    sizes, attributes = window(rng)
    attributes["ceil_mode"] = int(rng.integers(2))
    return Case("MaxPool", [normal(rng, 2, 3, *sizes)], attributes)


def average_pool(rng):
    case = max_pool(rng)
    attributes = {**case.attributes, "count_include_pad": int(rng.integers(2))}
    return Case("AveragePool", case.inputs, attributes)


def resize(rng):
    sizes = rng.integers(2, 9, 2)
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": str(rng.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(rng.choice(modes)),
        "nearest_mode": str(rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor"])),
    }
    scales = Const([1, 1, *rng.choice([0.5, 0.75, 1, 1.5, 2, 2.5, 3], 2)], np.float32)
    return Case("Resize", [normal(rng, 2, 3, *sizes), None, scales], attributes)


@pytest.mark.parametrize("draw", [conv, conv_transpose, max_pool, average_pool, resize])
@pytest.mark.parametrize("seed", range(TRIALS))
def test_random_geometry(draw, seed):
    case = draw(np.random.default_rng(seed))
    expected = independent_answer(case, 1)
    built = build(case, ["static", "symbolic"][seed % 2])
    add_loss(built, expected)
    model = plait.grad(built.builder.build(), of="loss", wrt=[x for x in built.feeds if "x" in x])
    results = plait.Session(model).run(built.feeds)
    assert_same(results["y0"], expected[0], 1e-4)
    # Each op is homogeneous of degree 1 in each input, so sum(x * dx) is the loss itself.
    for name, x in built.feeds.items():
        if name.startswith("x"):
            terms = x * results[f"Gradient___{name}"]
            assert abs(terms.sum() - results["loss"]) <= 1e-5 * np.abs(terms).sum()
    # A saved model holds the backward ops' decompositions.
    assert_same(run(model.to_bytes(), built.feeds, optimize=False), list(results.values()), 1e-4)
