"""What the op cases cannot say of the mathematical ops: limits, refusals and statistics."""

import itertools

import numpy as np
import pytest

import plait
from op_cases import Case, Const
from op_cases.arithmetic import UNARY
from op_harness import FORMS, apply, assert_same, build, evaluate_size, result_and_gradients

both_paths = pytest.mark.parametrize("optimize", [False, True])


def gradient(op, *inputs, **attributes):
    """The gradients of the sum of the op's result, as lists."""
    return [dx.tolist() for dx in result_and_gradients(op, *inputs, **attributes)[1:]]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_never_stops_the_process(dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([7, lowest], dtype), np.array([0, -1], dtype)
    assert apply("Div", a, b).tolist() == [0, lowest]
    assert apply("Mod", a, b).tolist() == [0, 0]
    assert apply("Mod", a, b, fmod=True).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_a_long_shift_gives_zero(dtype):
    x, amount = np.array([255, 255], dtype), np.array([64, 200], dtype)
    for direction in ("LEFT", "RIGHT"):
        assert apply("BitShift", x, amount, direction=direction).tolist() == [0, 0]


@both_paths
def test_the_sign_of_zero(optimize):
    zeros = np.float32([0.0, -0.0])
    assert np.signbit(apply("Abs", zeros, optimize=optimize)).tolist() == [False, False]
    assert np.signbit(apply("Neg", zeros, optimize=optimize)).tolist() == [True, False]
    for op in ("Ceil", "Round"):
        assert np.signbit(apply(op, np.float32(-0.25), optimize=optimize))


def floats_of_every_size():
    """Evenly spaced bit patterns, so subnormals, infinities and NaN too."""
    return (
        np.arange(2**16, dtype=np.uint32) << 16 | np.arange(2**16, dtype=np.uint32) % 2 * 12345
    ).view(np.float32)


def assert_accurate(actual, exact, relative):
    """Relative to each result, however small, down to the smallest normal float."""
    tiny = np.finfo(np.float32).tiny
    np.testing.assert_allclose(actual, exact.astype(np.float32), rtol=relative, atol=tiny)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_paths
@pytest.mark.parametrize("op", UNARY)
def test_functions_are_accurate_at_every_size(op, optimize):
    x = floats_of_every_size()
    assert_accurate(apply(op, x, optimize=optimize), UNARY[op][0](x.astype(np.float64)), 1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_paths
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 7.25])
def test_constant_powers_are_accurate_at_every_size(exponent, optimize):
    x = floats_of_every_size()
    x = x[np.isfinite(x) & (x != 0)]
    y = apply("Pow", x, Const(exponent, np.float32), optimize=optimize)
    assert_accurate(y, x.astype(np.float64) ** exponent, 1e-6)


@both_paths
@pytest.mark.parametrize("shape", [(2**21, 1), (2**20, 2)])
def test_long_sums_stay_accurate(shape, optimize):
    x = np.full(shape, 0.1, np.float32)
    total = apply("ReduceSum", x, Const([0]), optimize=optimize)
    np.testing.assert_allclose(total, x.sum(0, np.float64, keepdims=True), rtol=1e-6)


def test_a_float16_mean_does_not_overflow():
    assert apply("ReduceMean", np.full(100_000, 3, np.float16)).tolist() == [3]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_the_extremum_of_no_integers_is_the_types_limit(dtype):
    assert apply("ReduceMax", np.zeros(0, dtype)).tolist() == [np.iinfo(dtype).min]
    assert apply("ReduceMin", np.zeros(0, dtype)).tolist() == [np.iinfo(dtype).max]


@pytest.mark.parametrize("op", ["Expm1", "Log1p"])
def test_accuracy_near_zero_survives_saving(op):
    x = np.float32([1e-30, -1e-10, 3e-7, -1e-4, 0.1])
    built = build(Case(op, [x]))
    expected = getattr(np, op.lower())(x.astype(np.float64))
    for model in (built.builder.build(), plait._core.decompose(built.builder.build())):
        np.testing.assert_allclose(plait.Session(model).run(built.feeds)["y0"], expected, rtol=1e-6)


def test_threads_divide_large_operands_correctly():
    generator = np.random.default_rng(0)
    a, b = generator.normal(size=(3, 101, 1, 67)), generator.normal(size=(53, 67))
    options = {"optimize": False, "threads": 2}
    assert_same(build(Case("Sub", [a, b])).run(**options), [a - b], 1e-12)
    for axes in [(2,), (0,), (0, 1), (0, 2, 3)]:
        total = (a * b).sum(axes, keepdims=True)
        assert_same(build(Case("ReduceSum", [a * b, Const(axes)])).run(**options), [total], 1e-12)
    a, b = generator.normal(size=(3, 101, 67)), generator.normal(size=(3, 67, 53))
    assert_same(build(Case("MatMul", [a, b])).run(**options), [a @ b], 1e-12)


@pytest.mark.parametrize("length", [2, 3, 400, 1021, 2 * 3 * 1009, 100_003])
def test_dft_is_accurate_at_any_length(length):
    x = np.random.default_rng(length).normal(size=(1, length, 2))
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    assert_same(apply("DFT", x), np.stack([spectrum.real, spectrum.imag], -1), 1e-10)


def test_einsum_broadcasts_ellipses_of_different_lengths():
    a, b = np.arange(24.0).reshape(2, 2, 2, 3), np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_array_equal(apply("Einsum", a, b, equation="...ij,...jk"), a @ b)


# Gradients where finite differences have no answer. These are PyTorch's.


def test_ties_share_the_gradient():
    a, b = np.float32([1, 2, 3]), np.float32([1, 5, 0])
    assert gradient("Max", a, b) == [[0.5, 0, 1], [0.5, 1, 0]]
    assert gradient("Min", a, b) == [[0.5, 1, 0], [0.5, 0, 1]]
    assert gradient("ReduceMax", np.float32([3, 1, 3])) == [[0.5, 0, 0.5]]


def test_gradients_at_kinks():
    assert gradient("Abs", np.float32([0])) == [[0]]
    assert gradient("ReduceL2", np.float32([0, 0])) == [[0, 0]]
    assert gradient("Pow", np.float32([0, 0]), np.float32([0, 2])) == [[0, 0], [0, 0]]
    bounds = Const(0, np.float32), Const(1, np.float32)
    assert gradient("Clip", np.float32([-1, 0, 1, 2]), *bounds) == [[0, 1, 1, 0]]


def test_no_gradient_flows_through_stop_gradient():
    b = plait.Builder()
    x = b.input("x", "float32", [])
    b.output("y", x * b.stop_gradient(x))
    session = plait.Session(plait.grad(b.build(), of="y", wrt=["x"]))
    assert session.run({"x": np.float32(3)})["Gradient___x"] == 3


# Sizes that are computed in the graph

SIZE_FORMULAS = {
    "sum": (lambda b, n, m: n * m + 9 - n, lambda n, m: n * m + 9 - n),
    "truncation": (lambda b, n, m: b.div(n - 4, 3) + 1, lambda n, m: int((n - 4) / 3) + 1),
    "negative divisor": (lambda b, n, m: b.div(n, -2) + n, lambda n, m: int(n / -2) + n),
    "mod": (lambda b, n, m: b.mod(-n, 4), lambda n, m: -n % 4),
    "fmod": (lambda b, n, m: b.mod(n - 5, 3, fmod=True) + 2, lambda n, m: np.fmod(n - 5, 3) + 2),
    "abs": (lambda b, n, m: b.abs(n - m), lambda n, m: abs(n - m)),
    "extrema": (lambda b, n, m: b.min([b.max([n, m]), 4]), lambda n, m: min(max(n, m), 4)),
    "expand": (lambda b, n, m: b.where(b.equal(n, -1), 1, n), lambda n, m: n),
    "logic": (
        lambda b, n, m: b.where(b.logical_and(b.less(n, n + 1), b.logical_not(b.less(m, 0))), m, n),
        lambda n, m: m,
    ),
    "int32": (lambda b, n, m: b.cast(b.cast(n, "int32") * 2, "int64"), lambda n, m: 2 * n),
    "product": (lambda b, n, m: b.reduce_prod(b.concat([n, m], 0)), lambda n, m: n * m),
}


def sized_by(formula):
    b = plait.Builder()
    x = b.input("x", "float32", ["n", "m"])
    y = b.constant_of_shape(formula(b, b.shape(x, end=1), b.shape(x, start=1)))
    b.output("y", y)
    return y.shape[0], plait.Session(b.build())


@pytest.mark.parametrize("name", SIZE_FORMULAS)
def test_inference_follows_arithmetic_on_sizes(name):
    formula, expected = SIZE_FORMULAS[name]
    inferred, session = sized_by(formula)
    for n, m in itertools.product(range(8), (0, 3)):
        assert evaluate_size(inferred, {"n": n, "m": m}) == expected(n, m)
        assert session.run({"x": np.zeros((n, m), np.float32)})["y"].shape == (expected(n, m),)


def test_sizes_that_wrap_or_divide_by_zero_follow_the_kernels():
    x = np.zeros((300, 0), np.float32)
    _, session = sized_by(lambda b, n, m: b.cast(b.cast(n, "uint8"), "int64"))
    assert session.run({"x": x})["y"].shape == (300 - 256,)
    _, session = sized_by(lambda b, n, m: b.div(n, m) + b.mod(n, m))
    assert session.run({"x": x})["y"].shape == (0,)


# Random numbers

DRAWS = 200_000


def test_normal_draws():
    x = apply("RandomNormal", shape=[DRAWS], mean=2.0, scale=3.0, seed=1.0)
    assert (x.mean(), x.std()) == pytest.approx((2, 3), abs=0.03)
    assert (np.abs(x - 2) < 3).mean() == pytest.approx(0.6827, abs=0.005)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_draws_fill_a_half_open_interval(dtype):
    x = apply("RandomUniform", shape=[DRAWS], dtype=dtype, low=-1.0, high=3.0, seed=1.0)
    assert x.dtype == dtype and x.min() >= -1 and x.max() < 3
    shares = np.histogram(x.astype(np.float64), 8, (-1, 3))[0] / DRAWS
    np.testing.assert_allclose(shares, 1 / 8, atol=0.005)


def test_bernoulli_and_multinomial_follow_their_probabilities():
    probabilities = np.float32([0, 0.3, 0.7, 0])
    x = apply("Bernoulli", np.tile(probabilities, (DRAWS, 1)), seed=1.0)
    np.testing.assert_allclose(x.mean(0), probabilities, rtol=0.02)
    scores = np.float32([[-np.inf, np.log(3) + 500, np.log(7) + 500, -np.inf]])
    x = apply("Multinomial", scores, sample_size=DRAWS, seed=1.0)
    np.testing.assert_allclose(np.bincount(x[0], minlength=4) / DRAWS, probabilities, rtol=0.02)


def test_a_seed_fixes_the_series_of_runs_on_any_number_of_threads():
    def two_runs(threads, **seed):
        model = build(Case("RandomNormal", [], {"shape": [DRAWS], **seed})).builder.build()
        session = plait.Session(model, threads=threads)
        return np.stack([session.run({})["y0"] for _ in range(2)])

    seeded = two_runs(1, seed=5.0)
    np.testing.assert_array_equal(two_runs(2, seed=5.0), seeded)
    assert (seeded[0] != seeded[1]).mean() > 0.99
    assert (seeded != two_runs(1, seed=6.0)).mean() > 0.99
    assert (two_runs(1) != two_runs(1)).mean() > 0.99


# Refusals


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Add", [zeros(2, 3), zeros(4)], {}, "broadcast"),
        ("Clip", [zeros(3), zeros(3)], {}, "min needs exactly one element"),
        ("BitShift", [np.uint8(1), np.uint8(1)], {"direction": "UP"}, "direction"),
        ("BitCast", [zeros(2)], {"to": np.int64}, "32 bits"),
        ("Cast", [zeros(2)], {"to": np.int64, "round_mode": "odd"}, "round_mode"),
        ("ReduceSum", [zeros(2), Const([1])], {}, "axis 1"),
        ("ReduceMean", [zeros(2, 2), Const([1, -1])], {}, "twice"),
        ("ArgMax", [zeros(0, 2)], {}, "no elements"),
        ("CumSum", [zeros(2), Const(-2)], {}, "axis -2"),
        ("MatMul", [zeros(2, 3), zeros(4, 5)], {}, "inner sizes 3 and 4"),
        ("MatMul", [zeros(), zeros(4)], {}, "scalars"),
        ("Gemm", [zeros(1, 3), zeros(3, 4), zeros(2, 4)], {}, "does not broadcast"),
        ("Det", [zeros(2, 3)], {}, "square"),
        ("Einsum", [zeros(2)], {"equation": "i,j"}, "needs 2 inputs"),
        ("Einsum", [zeros(2)], {"equation": "...ij"}, "does not fit"),
        ("Einsum", [zeros(2)], {"equation": "i->j"}, "letter of the output"),
        ("Einsum", [zeros(2, 2)], {"equation": "i..j"}, "only letters"),
        ("Einsum", [zeros(2, 3)], {"equation": "ii"}, "diagonal"),
        ("DFT", [zeros(2, 3)], {}, "last axis"),
        ("DFT", [zeros(4, 1), Const(0)], {}, "positive"),
        ("DFT", [zeros(4, 1), None, Const(-1)], {}, "imaginary"),
        ("STFT", [zeros(1, 8, 1), Const(0), zeros(4)], {}, "positive step"),
        ("STFT", [zeros(1, 8, 1), Const(2), zeros(9)], {}, "shorter than a frame"),
        ("STFT", [zeros(1, 8, 1), Const(2), zeros(4), Const(6)], {}, "frame_length is 6"),
        ("HannWindow", [Const(-1)], {}, "negative"),
        ("RandomNormal", [], {"shape": [-1]}, "negative"),
        ("RandomUniformLike", [np.int64([1])], {}, "only floats"),
        ("Multinomial", [np.float32([[np.nan, 1]])], {}, "NaN"),
    ],
)
def test_refusal_names_the_cause(op, inputs, attributes, cause):
    # A kernel must be safe even from what only a run reveals.
    forms = FORMS if plait._core.registry()[op]["kernel"] else ["static"]
    for form in forms:
        with pytest.raises(plait.Error, match=cause):
            build(Case(op, inputs, attributes), form).run()
