"""Ops that are defined in Python, and check_op."""

import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import plait
from plait import _core

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def model_of(op, shape=("n", 3), dtype="float64", **options):
    b = plait.Builder()
    b.output("y", op(b, b.input("x", dtype, shape), **options))
    return b.build()


def run(model, x=X, **options):
    return plait.Session(model, **options).run({"x": x})["y"]


@pytest.fixture
def cube():
    @plait.op("test.Cube<float>(x; factor: float = 1) -> y")
    def cube(x, factor):
        return factor * x**3

    @cube.gradient
    def _(b, node, dy):
        return dy * 3 * node.attributes["factor"] * node.inputs[0] * node.inputs[0]

    return cube


@pytest.fixture
def softsign():
    @plait.composite("test.Softsign<float>(x, bias?; floor: float = 1) -> y")
    def softsign(b, x, bias, floor):
        y = x / (b.abs(x) + floor)
        return y if bias is None else y + bias

    return softsign


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_numpy_kernel(cube, dtype, optimize):
    y = run(model_of(cube, dtype=dtype, factor=2), X.astype(dtype), optimize=optimize)
    np.testing.assert_array_equal(y, (2 * X**3).astype(dtype), strict=True)


def test_several_and_optional_inputs_and_outputs():
    def shapes(first, second, *rest, times, label):
        rows = sum(x.shape[0] for x in (first, second, *rest) if x is not None)
        return [rows * times, *first.shape[1:]], plait.Type(object, [])

    signature = (
        "test.Stack<numeric>(a, b?, rest...; times: int, label: string?) -> y, note[string]?"
    )

    @plait.op(signature, shape=shapes)
    def stack(*arrays, times, label):
        return np.concatenate([x for x in arrays if x is not None] * times), label or "none"

    b = plait.Builder()
    x = b.input("x", "int64", ["n", 2])
    y, note = stack(b, x, None, x, [[7, 8]], times=2, label="hello", outputs=2)
    assert y.shape == (4 * x.shape[0] + 2, 2)
    b.output("y", y)
    b.output("note", note)
    b.output("short", stack(b, x, None, x, times=1))
    results = plait.Session(b.build().to_bytes()).run({"x": [[1, 2]]})
    assert results["y"].tolist() == [[1, 2], [1, 2], [7, 8]] * 2
    assert (results["note"].item(), results["short"].tolist()) == ("hello", [[1, 2]] * 2)


def test_sizes_that_depend_on_the_data():
    @plait.op("test.Positive<float>(x) -> y", shape=lambda x: [None], makes_outputs=True)
    def positive(x):
        return x[x > 0]

    session = plait.Session(model_of(lambda b, x: positive(b, x) * 2))
    for x in (X, -X, 0 * X):
        np.testing.assert_array_equal(session.run({"x": x})["y"], 2 * x[x > 0])


def test_unknown_ranks():
    @plait.op("test.RowSum<float>(x) -> y", shape=lambda x: x.shape[:-1])
    def row_sum(x):
        return x.sum(-1)

    @plait.composite("test.Reverse<float>(x) -> y")
    def reverse(b, x):
        return b.transpose(x, perm=list(range(x.rank))[::-1])

    model = model_of(lambda b, x: row_sum(b, reverse(b, x)), shape=None)
    np.testing.assert_array_equal(run(model), X.sum(0))


def test_constants_are_folded_unless_the_op_is_random(cube):
    rng = np.random.default_rng(0)
    noise = plait.op("test.Noise<float>(x) -> y", random=True)(lambda x: rng.normal(size=x.shape))
    b = plait.Builder()
    w = b.weight("w", np.full(500, 2.0))
    b.output("y", cube(b, w))
    b.output("noise", noise(b, w) - noise(b, w))
    counts = _core.op_counts(_core.lower(b.build()))
    assert "test.Cube" not in counts and counts["test.Noise"] == 2
    session = plait.Session(b.build())
    assert (session.run({})["y"] == 8).all()
    assert (session.run({})["noise"] != session.run({})["noise"]).all()
    with pytest.raises(plait.Error, match="random kernel"):
        noise.gradient(lambda b, node, dy: dy)


def test_training(cube, softsign):
    noise = plait.op("test.Zero<float>(x) -> y", random=True)(np.zeros_like)
    b = plait.Builder()
    x = b.input("x", "float64", [1])
    b.output("y", softsign(b, cube(b, b.weight("w", [0.5]) * x)) + noise(b, x))
    trainer = plait.Trainer(b.build(), plait.MeanSquaredError("y"), plait.SGD(0.5))
    for _ in range(100):
        trainer.step({"x": [1.0], "targets": [0.5]})
    assert trainer.weights()["w"] == pytest.approx([1], abs=1e-6)


def test_a_missing_gradient_is_an_error():
    model = model_of(plait.op("test.Opaque<float>(x) -> y")(np.sin))
    with pytest.raises(plait.Error, match=r"test\.Opaque.*no gradient"):
        plait.grad(model, "y", ["x"])


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_saved_primitive_needs_its_definition(cube, tmp_path):
    path = tmp_path / "cube.onnx"
    model_of(cube, factor=2).save(path)
    onnx.checker.check_model(path, full_check=True)
    assert [(n.domain, n.op_type) for n in onnx.load(path).graph.node] == [("test", "Cube")]
    np.testing.assert_array_equal(run(path), 2 * X**3)
    error = python("import plait, sys; plait.load(sys.argv[1])", path).stderr
    assert "test.Cube" in error and "load its plug-in" in error


def test_a_saved_composite_runs_anywhere(softsign, tmp_path):
    path = tmp_path / "softsign.onnx"
    model_of(softsign, floor=0.1).save(path)
    onnx.checker.check_model(path, full_check=True)
    expected = X / (np.abs(X) + 0.1)
    assert _core.op_counts(plait.load(path)) == {"test.Softsign": 1}
    np.testing.assert_allclose(run(path), expected, 1e-14)
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": X})[0], expected)
    code = (
        "import plait, sys; print(plait.Session(sys.argv[1]).run({'x': [[.1, 0, 0]]})['y'][0, 0])"
    )
    assert python(code, path).stdout == "0.5\n"


def test_an_exception_names_the_node_and_spares_the_session():
    @plait.op("test.Root<float>(x) -> y")
    def root(x):
        if (x < 0).any():
            raise KeyError("negative")
        return np.sqrt(x)

    session = plait.Session(model_of(root, name="my_root"))
    expected = (
        r"'my_root' \(test\.Root\): KeyError: 'negative'\n  in root, .*test_custom_ops\.py:\d+"
    )
    with pytest.raises(plait.Error, match=expected):
        session.run({"x": X})
    np.testing.assert_array_equal(session.run({"x": X * X})["y"], np.abs(X))


def test_exceptions_in_the_other_rules(cube):
    def broken(*_):
        raise ValueError("oops")

    for op in (
        plait.op("test.A(x) -> y", shape=broken)(abs),
        plait.composite("test.B(x) -> y")(broken),
    ):
        with pytest.raises(plait.Error, match="'here'.*ValueError: oops"):
            model_of(op, name="here")
    cube.gradient(broken)
    with pytest.raises(plait.Error, match="'here'.*ValueError: oops"):
        plait.grad(model_of(cube, name="here"), "y", ["x"])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (
            lambda x: x[0],
            r"gave float64\[3\] for output 0, but the shape rule says float64\[2, 3\]",
        ),
        (lambda x: x > 0, "gave bool"),
        (lambda x: None, "gave None"),
        (lambda x: object(), "needs an array"),
    ],
)
def test_a_wrong_result_is_refused(kernel, message):
    with pytest.raises(plait.Error, match=message):
        run(model_of(plait.op("test.Wrong<float>(x) -> y")(kernel)))


def test_a_kernel_may_keep_and_change_its_arrays():
    kept = []

    @plait.op("test.Hoard<float>(x) -> y")
    def hoard(x):
        x += 1
        kept.append(x)
        return x

    x = X.copy()
    np.testing.assert_array_equal(run(model_of(lambda b, x: hoard(b, x) - x), x), np.ones((2, 3)))
    np.testing.assert_array_equal([x, kept[0]], [X, X + 1])


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("Swish(x) -> y", "needs a domain"),
        ("plait.Swish(x) -> y", "needs a domain"),
        ("com.microsoft.FastGelu(x) -> y", "already an op"),
        ("test.F(x)", "is not of the form"),
        ("test.F<real>(x) -> y", "real"),
        ("test.F(x; n: number) -> y", "not a kind of attribute"),
        ("test.F(x..., z) -> y", "must come last"),
        ("test.F(x z) -> y", "malformed parameter"),
        ("test.F(x) -> y?", "cannot be optional"),
        ("test.F(x[float32) -> y", "brackets do not match"),
        ("test.F(x]) -> y", "brackets do not match"),
        ("test.F<float(x) -> y", "needs to end with '>'"),
        ("test.F(x[]) -> y", "names no types"),
        ("test.F(x; n = 3) -> y", "'name: kind'"),
        ("test.F(x; n: int =) -> y", "'name: kind'"),
        ("test.F(x; n: int, n: float) -> y", "two attributes named 'n'"),
        ("test.F(x; n: int = 99999999999999999999) -> y", "out of range"),
        ("test.F(x; n: ints = 3) -> y", "not a list"),
        ("test.F(x; n: bool = yes) -> y", "not true or false"),
        ("test.F(x; n: string = 'a) -> y", "quote is not closed"),
        ("test.F(x; name: string) -> y", "keyword of Builder.op"),
        (np.sin, "needs a signature"),
    ],
)
def test_a_bad_definition_is_refused(signature, message):
    with pytest.raises(plait.Error, match=message):
        plait.op(signature)(np.sin)


def test_a_signature_may_be_laid_out_freely_and_quote_its_defaults():
    signature = """
        test.Loose <float> (
        \tx, bias [float] ?;
            on: bool = True, glue: string = ",) ->", none: string = '', words: strings = ["a]", b],
        )->y
    """
    seen = {}

    @plait.op(signature)
    def loose(x, bias, **attributes):
        seen.update(attributes)
        return x

    np.testing.assert_array_equal(run(model_of(loose)), X)
    assert seen == {"on": True, "glue": ",) ->", "none": "", "words": ["a]", "b"]}


@pytest.mark.parametrize("shape", [("n", 3), None])
@pytest.mark.parametrize("inputs", ["x[float64]", "x[float]", "x[float64], z[float64]?"])
def test_an_output_has_the_only_type_that_the_inputs_offer(inputs, shape):
    model = model_of(plait.op(f"test.Typed({inputs}) -> y")(lambda x, z=None: -x), shape)
    assert model.outputs[0].dtype == np.float64
    np.testing.assert_array_equal(run(model), -X, strict=True)


def test_an_output_whose_type_is_left_open_is_named():
    unclear = plait.op("test.Unclear(x[float], steps[int64]?) -> y")(np.roll)
    with pytest.raises(plait.Error, match=r"type of output 'y' open.*'y\[float32\]'"):
        model_of(unclear)


def test_defining_an_op_again_leaves_earlier_models_alone():
    first = model_of(plait.op("test.Again(x) -> y")(np.sin))
    second = model_of(plait.op("test.Again(x) -> y")(np.cos))
    np.testing.assert_array_equal([run(first), run(second)], [np.sin(X), np.cos(X)])


def test_many_threads_run_and_define_at_once(cube):
    session, results = plait.Session(model_of(cube)), {}

    def work(k):
        for i in range(30):
            plait.op(f"test.Thread{k}_{i}(x) -> y")(np.sin)
            results[k, i] = session.run({"x": X * k})["y"] == (X * k) ** 3

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 120 and np.all(list(results.values()))


def test_an_interrupt_in_a_kernel_and_the_interpreters_exit():
    done = python("""
import signal, time, plait
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
def interrupted(x):
    raise KeyboardInterrupt
b = plait.Builder()
b.output("y", plait.op("test.F(x) -> y")(interrupted)(b, b.input("x", "float32", [1])))
session = plait.Session(b.build())
try:
    try:
        session.run({"x": [1]})
    except plait.Error:
        time.sleep(0)
except KeyboardInterrupt:
    print("interrupted")
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted\n", "")


# check_op


def test_check_op_passes_correct_ops(cube, softsign):
    checks = plait.check_op(cube, [X], {"factor": 2}, lambda x, factor: factor * x * x * x)
    assert checks == ["shape", "reference", "optimized", "gradient"]
    assert plait.check_op(softsign, [X.astype(np.float16), None]) == [
        "shape",
        "optimized",
        "gradient",
    ]
    assert plait.check_op("ArgMax", [X]) == ["shape", "optimized"]
    assert plait.check_op("Dropout", [X, np.array(0.5), np.array(True)]) == ["shape", "gradient"]
    assert "gradient" in plait.check_op("Reshape", [X, np.array([3, 2])])


def test_check_op_passes_a_random_op_whose_draws_often_repeat():
    for _ in range(30):
        checks = plait.check_op("Dropout", [np.ones(1), np.array(0.5), np.array(True)])
        assert checks == ["shape", "gradient"]


def test_check_op_finds_a_wrong_result(cube):
    with pytest.raises(plait.Error, match="that of the reference: element 1 is -1, not 1"):
        plait.check_op(cube, [X], reference=lambda x, factor: np.abs(x) ** 3)


def test_check_op_finds_wrong_shape_rules():
    flat = plait.op("test.Flat<float>(x) -> y")(np.ravel)
    with pytest.raises(plait.Error, match="but the shape rule says"):
        plait.check_op(flat, [X])

    def only_right_for_numbers(x):
        return x.shape if isinstance(x.shape[0], int) else x.shape[::-1]

    copy = plait.op("test.Copy<float>(x) -> y", shape=only_right_for_numbers)(np.copy)
    with pytest.raises(plait.Error, match="from symbolic sizes"):
        plait.check_op(copy, [X])


@pytest.mark.parametrize("types", ["float", "float32"])
def test_check_op_finds_a_wrong_gradient(types):
    sine, x = plait.op(f"test.Sine<{types}>(x) -> y")(np.sin), X.astype(np.float32)
    sine.gradient(lambda b, node, dy: dy * b.cos(node.inputs[0]))
    assert "gradient" in plait.check_op(sine, [x])
    sine.gradient(lambda b, node, dy: 1.05 * dy * b.cos(node.inputs[0]))
    with pytest.raises(plait.Error, match="gradients differ"):
        plait.check_op(sine, [x])


def test_check_op_finds_undeclared_randomness():
    rng = np.random.default_rng(0)
    with pytest.raises(plait.Error, match="not marked as random"):
        plait.check_op(plait.op("test.Shaky<float>(x) -> y")(rng.normal), [X])
