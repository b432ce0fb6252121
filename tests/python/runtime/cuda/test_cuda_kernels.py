"""What the op cases are too small or too tame to reach: threads that share a row, generated
kernels, many axes, every bit pattern, and faults that only the device can find."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
from op_cases import Case, Const
from op_harness import add_loss, assert_same, build, run
from ops.test_casts import (
    INTEGERS,
    NARROW_FLOATS,
    SUB_BYTE_INTEGERS,
    assert_identical,
    every_number,
)
from plait import _core
from training_models import normal

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def assert_agrees(case, tolerance=1e-5):
    built = build(case)
    assert_same(built.run(device="cuda"), built.run(optimize=False), tolerance)


def assert_gradient_agrees(case):
    built = build(case)
    wrt = list(built.feeds)
    add_loss(built, built.run(optimize=False))
    model = plait.grad(built.builder.build(), of="loss", wrt=wrt)
    expected = run(model, built.feeds, optimize=False)
    assert_same(run(model, built.feeds, device="cuda"), expected, 1e-4)


def few_values(*shape):
    """With many ties."""
    return np.round(3 * normal(0, *shape))


# One thread takes the shortest rows, a warp the next, and several warps the longest.
WIDTHS = [63, 65, 1100]


@pytest.mark.parametrize("width", WIDTHS)
def test_rows_of_each_length(width):
    x = normal(0, 3, width)
    for op in ("Softmax", "LogSoftmax"):
        assert_gradient_agrees(Case(op, [x]))
        assert_gradient_agrees(Case(op, [x.T.copy()], {"axis": 0}))
    assert_gradient_agrees(Case("LayerNormalization", [x, normal(1, width), normal(2, width)]))
    assert_agrees(Case("RMSNormalization", [x, normal(1, width)]))
    for reverse in (False, True):
        options = {"reverse": reverse, "exclusive": reverse}
        assert_agrees(Case("CumSum", [few_values(3, width), Const(1)], options))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_ties_and_nan_between_threads(op, width):
    x = np.clip(few_values(4, width), -2, 2)
    x[1, [width // 3, width - 2]] = np.nan
    x[2] = -np.inf
    for last in (False, True):
        assert_agrees(Case(op, [x], {"axis": 1, "select_last_index": last}))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 33000), [1]), ((300, 5), [0]), ((9, 2, 70), [0, 2])]
)
def test_reductions_that_are_cut_into_parts(shape, axes, dtype):
    x = np.abs(few_values(*shape)).astype(dtype) + dtype(1)
    for op in ("ReduceSum", "ReduceMin"):
        assert_agrees(Case(op, [x, Const(axes)]))


def test_more_axes_than_a_kernel_walks():
    rank = 11
    x, every_other = normal(0, *[2] * rank), normal(1, *[2, 1] * 5, 2)
    assert_agrees(Case("Add", [x, every_other]))
    assert_agrees(Case("Transpose", [x]))
    assert_agrees(Case("ReduceSum", [x, Const(np.arange(0, rank, 2))]))
    assert_agrees(Case("Max", [normal(seed, 70) for seed in range(11)]))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_repeated_indices_are_applied_in_the_order_of_the_cpu(reduction):
    indices = np.random.default_rng(0).integers(-5, 5, (300, 1))
    inputs = [normal(0, 5, 3), indices, 1 + normal(1, 300, 3) / 10]
    built = build(Case("ScatterND", inputs, {"reduction": reduction}))
    assert_array_equal(built.run(device="cuda")[0], built.run(optimize=False)[0])


def test_sorting_with_ties_zeros_and_nan():
    x = few_values(5, 90, 2)
    x[0, :3, 0] = [np.nan, -0.0, np.inf]
    for largest in (False, True):
        assert_agrees(Case("TopK", [x, Const([40])], {"axis": 1, "largest": largest}))
    for options in ({}, {"sorted": False}, {"axis": 1, "sorted": False}):
        assert_agrees(Case("Unique", [np.clip(x[:1], -1, 1)], options))
    assert_agrees(Case("NonZero", [x]))


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 4, 7, 6), (6, 2, 3, 2), {"group": 2, "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 9), (3, 2, 3), {"pads": [2, 0], "dilations": [2]}),
        ((2, 2, 3, 3, 3, 3), (4, 1, 2, 2, 2, 2), {"group": 2, "pads": [1, 0] * 4}),
    ],
    ids=["uneven pads", "one axis", "four axes"],
)
def test_convolutions_that_cudnn_does_not_take_as_they_are(x, w, options):
    assert_gradient_agrees(Case("Conv", [normal(0, *x), normal(1, *w)], options))


@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_long_fourier_transform(inverse, onesided):
    x = normal(0, 290, 2, 1 if onesided and not inverse else 2)
    options = {"inverse": inverse, "onesided": onesided}
    assert_agrees(Case("DFT", [x, Const(301), Const(0)], options))


def test_a_ctc_lattice_that_threads_share():
    targets = np.random.default_rng(0).integers(1, 5, (2, 33))
    lengths = [Const([50, 44]), Const([33, 20])]
    assert_gradient_agrees(Case("CTCLoss", [normal(0, 50, 2, 5), Const(targets), *lengths]))


def test_batch_normalization_of_many_samples():
    parameters = [np.abs(normal(seed, 1)) for seed in range(4)]
    built = build(Case("BatchNormalization", [normal(5, 66000, 1), *parameters]), "symbolic")
    assert_same(built.run(device="cuda"), built.run(optimize=False))


# Element types


def assert_casts_alike(x, to, **attributes):
    built = build(Case("Cast", [x], {"to": to, **attributes}))
    actual, expected = built.run(device="cuda")[0], built.run(optimize=False)[0]
    if expected.dtype.kind in "iub":
        assert_array_equal(actual, expected, strict=True)
    else:
        assert_identical(actual, expected)


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, ml_dtypes.float8_e8m0fnu])
def test_narrow_floats_round_as_on_the_cpu(dtype):
    # Every eleventh pattern of 16 bits still meets each exponent, and each pattern of low bits.
    codes = every_number(dtype)[:: 11 if np.dtype(dtype).itemsize == 2 else 1]
    assert_casts_alike(codes, np.float32)
    numbers = codes.astype(np.float64)
    successors = (codes.view(f"uint{8 * codes.itemsize}") + 1).view(dtype).astype(np.float64)
    ties = (numbers + successors) / 2
    for wide in (np.float32, np.float64):
        x = np.concatenate([ties, [0, 1e30, -np.inf, np.nan]]).astype(wide)
        for saturate in (False, True):
            assert_casts_alike(np.append(x, np.nextafter(x, wide(0))), dtype, saturate=saturate)


@pytest.mark.parametrize("dtype", [*INTEGERS, *SUB_BYTE_INTEGERS, np.bool_])
def test_integers_wrap_as_on_the_cpu(dtype):
    wholes = np.array([0, 1, -1, 7, 200, -129, 2**31, 2**53 + 2**45 + 1, -(2**63), 2**63 - 1])
    for x in (wholes, np.append(wholes * 1.5, [np.nan, np.inf, -0.9])):
        assert_casts_alike(x, dtype)
    for to in (np.float32, ml_dtypes.bfloat16, np.int64):
        assert_casts_alike(wholes.astype(dtype), to)


# Generated kernels


def test_a_generated_chain_gives_the_bits_of_its_ops_one_by_one():
    b = plait.Builder()
    x, row = b.input("x", "float16", ["n", 128]), b.input("row", "float32", [128])
    steps = b.cast(b.tanh(b.cast(x * x, "float32") * row + 0.5) * 200, "int8")
    b.output("y", b.where(b.greater(steps, 3), b.cast(steps, "float32"), row))
    model = b.build()
    assert _core.op_counts(_core.lower(model, device="cuda")).keys() <= {
        "fused.Elementwise",
        "Constant",
    }
    fused = plait.Session(model, device="cuda")
    plain = plait.Session(model, device="cuda", disabled_patterns=["fuse-elementwise"])
    # Only the larger is compiled.
    for rows in (3, 256):
        feeds = {"x": normal(0, rows, 128, dtype=np.float16), "row": normal(1, 128)}
        assert_array_equal(fused.run(feeds)["y"], plain.run(feeds)["y"])


def test_a_gpu_that_is_newer_than_nvrtc_interprets_its_chains(is_emulated):
    if not is_emulated:
        pytest.skip("only the emulator can claim to be another GPU")
    program = """
import numpy as np, plait
b, x = plait.Builder(), np.arange(100, dtype=np.float32)
b.output("y", -b.abs(b.input("x", "float32", [100]) - 50))
assert (plait.Session(b.build(), device="cuda").run({"x": x})["y"] == -abs(x - 50)).all()
"""
    settings = {"CUDA_EMULATOR_CAPABILITY": "990", "PLAIT_CUDA_FUSE_FROM": "1"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)


def test_a_value_with_two_readers_is_not_fused_into_both():
    b = plait.Builder()
    shared = b.exp(b.input("x", "float32", ["n"]))
    b.output("y", b.sin(shared))
    b.output("z", b.cos(shared))
    assert _core.op_counts(_core.lower(b.build(), device="cuda")) == {"Exp": 1, "Sin": 1, "Cos": 1}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_product_reads_transposes_and_halves_in_place(dtype):
    inputs = [normal(0, 5, 3, dtype=dtype), normal(1, 4, 5, dtype=dtype)]
    case = Case("Gemm", inputs, {"transA": True, "transB": True})
    counts = _core.op_counts(_core.lower(build(case).builder.build(), device="cuda"))
    assert counts == {"fused.MatMul": 1} | ({"Cast": 1} if dtype == np.float16 else {})
    assert_agrees(case)


def steps_that_agree_with_the_reference(b, y, **feeds):
    b.output("y", y)
    model = b.build()
    expected = plait.Session(model, optimize=False).run(feeds)["y"]
    result = plait.Session(model, device="cuda").run(feeds)["y"]
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
    counts = _core.op_counts(_core.lower(model, device="cuda"))
    return {op: count for op, count in counts.items() if op != "Constant"}


ACTIVATIONS = [
    lambda b, y: b.relu(y),
    lambda b, y: b.clip(y, -0.5, 1.0),
    lambda b, y: b.sigmoid(y),
    lambda b, y: b.tanh(y),
    lambda b, y: b.leaky_relu(y, alpha=0.3),
    lambda b, y: b.hard_sigmoid(y, alpha=0.3, beta=0.4),
    lambda b, y: b.hard_swish(y),
    lambda b, y: b.swish(y, alpha=1.5),
    lambda b, y: b.gelu(y),
    lambda b, y: b.gelu(y, approximate="tanh"),
]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("rows", [3, 1024], ids=["interpreted", "compiled"])
def test_in_float32_a_product_takes_its_addends_and_leaves_its_activation(activation, rows):
    b = plait.Builder()
    x, skip = b.input("x", "float32", ["n", 5]), b.input("skip", "float32", ["n", 32])
    y = x @ b.weight("w", normal(0, 5, 32)) * 0.5 + b.weight("bias", normal(1, 32)) + skip
    feeds = {"x": normal(2, rows, 5), "skip": normal(3, rows, 32)}
    steps = steps_that_agree_with_the_reference(b, activation(b, y), **feeds)
    assert steps == {"fused.MatMul": 1, "fused.Elementwise": 1}


def test_an_activation_shares_its_pass_with_the_chain_after_it():
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 5])
    y = x @ b.weight("w", normal(0, 5, 5)) + b.weight("bias", normal(1, 5))
    y = b.relu(y) * x
    steps = steps_that_agree_with_the_reference(b, y, x=normal(2, 3, 5))
    assert steps == {"fused.MatMul": 1, "fused.Elementwise": 1}


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_tf32_is_used_only_on_request(op):
    # TF32 rounds each factor to 1. Tensor cores want sizes like these.
    shapes = [(64, 64), (64, 64)] if op == "MatMul" else [(1, 64, 8, 8), (64, 64, 1, 1)]
    built = build(Case(op, [np.full(shape, 1 + 2**-12, np.float32) for shape in shapes]))
    np.testing.assert_allclose(built.run(device="cuda")[0], 64 * (1 + 2**-12) ** 2, rtol=1e-5)
    assert_array_equal(built.run(device="cuda", precision="tf32")[0], 64)


# Faults

X = normal(0, 3, 4)
IMAGE, STEPS = X.reshape(1, 1, 3, 4), X.reshape(3, 2, 2)
FAULTS = [
    Case("Gather", [X, np.array([1, 4, -9])], {"axis": 1}),
    Case("Gather", [X, np.array([2**63 + 5], np.uint64)]),
    Case("GatherElements", [X, np.array([[0, -4]], np.int32)]),
    Case("GatherND", [X, np.array([[0, 1], [2, 7], [3, 0]])]),
    Case("ScatterND", [X, np.array([[0], [3]]), X[:2]]),
    Case("ScatterElements", [X, np.array([[4]]), X[:1, :1]], {"axis": 1, "reduction": "add"}),
    Case("DynamicSlice", [X, np.array([0, 3])], {"axes": [0, 1], "sizes": [1, 2]}),
    Case("DynamicUpdate", [X, np.array([-1]), X[:2]]),
    Case("ReverseSequence", [X, np.array([1, 2, 4, 0])]),
    Case("RoiAlign", [IMAGE, np.float32([[0, 0, 1, 1]] * 2), np.array([0, 2])]),
    Case("RoiAlign", [IMAGE, np.float32([[0, 0, 1e9, 1]]), np.array([0])]),
    Case("CTCLoss", [STEPS, np.array([[1, 9], [1, -1]]), np.array([3, 3]), np.array([1, 2])]),
    Case("CTCLoss", [STEPS, np.array([[1, 2], [1, 2]]), np.array([3, 4]), np.array([2, 2])]),
    Case("Multinomial", [np.float32([[0, 1], [0, np.nan], [-np.inf, -np.inf]])], {"seed": 1.0}),
]


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.op)
def test_a_fault_is_the_error_of_the_cpu(case):
    built = build(case)
    harmless = {name: np.zeros_like(x) for name, x in built.feeds.items()}
    errors, results = [], []
    for device in ("cpu", "cuda"):
        session = plait.Session(built.builder.build(), device=device, optimize=False)
        with pytest.raises(plait.Error) as caught:
            session.run(built.feeds)
        errors.append(str(caught.value))
        results.append(list(session.run(harmless).values()))
    assert errors[1] == errors[0]
    assert_same(results[1], results[0])
