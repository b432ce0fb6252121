"""plait.grad and plait.check_gradients. The rules of single ops are tested in test_ops.py."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
from op_harness import run_onnxruntime
from plait import _core

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def total(b, value):
    return b.reduce_sum(value, keepdims=False)


def gradients(model, feeds, wrt, of="loss", **options):
    results = plait.Session(plait.grad(model, of=of, wrt=wrt), **options).run(feeds)
    return [results[f"Gradient___{name}"] for name in wrt]


def check_thoroughly(b, feeds, wrt):
    """First and second derivatives against differences; both kinds of kernel; the saved file."""
    model = b.build()
    plait.check_gradients(model, feeds, wrt=wrt)
    backward = plait.grad(model, wrt=wrt)
    _core.verify(backward)
    plait.check_gradients(backward, feeds, of=f"Gradient___{wrt[0]}", wrt=wrt)
    expected = list(plait.Session(backward, optimize=False).run(feeds).values())
    onnx.checker.check_model(backward.to_bytes(), full_check=True)
    fast = list(plait.Session(backward).run(feeds).values())
    for results in fast, run_onnxruntime(backward.to_bytes(), feeds):
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


def loop_body(b, *carried):
    body = b.subgraph()
    formals = [body.input(f"carried{i}", *spec) for i, spec in enumerate(carried, -2)]
    return body, *formals


COUNTERS = ("int64", []), ("bool", [])


def test_gradients_are_added_to_the_outputs():
    b = plait.Builder()
    x, w = b.input("x", "float32", ["n", 3]), b.weight("w", normal(3))
    b.output("loss", total(b, b.name("product", x * w) * 3))
    model = plait.grad(b.build(), of="loss", wrt=["w", "x", "product"])
    feeds = {"x": normal(4, 3)}
    results = plait.Session(model).run(feeds)
    assert list(results) == ["loss", "Gradient___w", "Gradient___x", "Gradient___product"]
    assert_allclose(results["Gradient___w"], 3 * feeds["x"].sum(0), rtol=1e-5)
    assert_allclose(results["Gradient___x"], np.tile(3 * model.weights()["w"], (4, 1)))
    assert_array_equal(results["Gradient___product"], np.full((4, 3), 3))


def test_by_default_the_gradients_are_the_parameters():
    b = plait.Builder()
    scaled = b.weight("w", normal(3)) * b.weight("scalar", np.float32(2))
    b.weight("unused", normal(3))
    b.output("loss", total(b, scaled))
    assert [port.name for port in plait.grad(b.build()).outputs] == ["loss", "Gradient___w"]


def test_what_the_result_does_not_depend_on_gets_zeros():
    b = plait.Builder()
    x, y = b.input("x", "float32", ["n"]), b.input("y", "float32", ["m", 2])
    b.output("loss", total(b, b.stop_gradient(x) + b.floor(x)))
    dx, dy = gradients(b.build(), {"x": normal(3), "y": normal(4, 2)}, ["x", "y"])
    assert_array_equal(dx, np.zeros(3))
    assert_array_equal(dy, np.zeros((4, 2)))
    assert y.dtype == dy.dtype


def test_higher_derivatives_take_over_the_name():
    b = plait.Builder()
    b.output("y", b.pow(b.input("x", "float64", [2]), 4.0))
    model = plait.grad(b.build(), of="y", wrt="x")
    for _ in range(2):
        model = plait.grad(model, of="Gradient___x", wrt="x")
    results = plait.Session(model).run({"x": [1.0, 2.0]})
    assert {name: value.tolist() for name, value in results.items()} == {
        "y": [1, 16],
        "Gradient___x_1": [4, 32],
        "Gradient___x_2": [12, 48],
        "Gradient___x": [24, 48],
    }


def test_the_values_of_weights_are_not_built_into_a_gradient():
    b = plait.Builder()
    b.output("loss", b.pow(b.input("x", "float64", []), b.weight("power", np.float64(2))))
    slope = plait.grad(b.build(), wrt=["x"])
    (mixed,) = gradients(slope, {"x": 3.0}, ["power"], of="Gradient___x")
    assert_allclose(mixed, 3 + 2 * 3 * np.log(3))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"of": "los", "wrt": ["x"]}, "los"),
        ({"of": "loss", "wrt": ["nothing"]}, "nothing"),
        ({"of": "loss", "wrt": ["index"]}, "only floats have gradients, but 'index'"),
        ({"of": "index", "wrt": ["x"]}, "'index' is int64"),
        ({"of": "loss", "wrt": []}, "at least one name"),
        ({"of": "loss"}, "depends on no weights"),
    ],
)
def test_bad_names_are_refused(arguments, complaint):
    b = plait.Builder()
    b.output("loss", b.gather(b.input("x", "float32", [3]), b.input("index", "int64", [])))
    with pytest.raises(plait.Error, match=complaint):
        plait.grad(b.build(), **arguments)


def test_a_composite_runs_once():
    b = plait.Builder()
    x, w = b.input("x", "float32", [2, 3]), b.input("w", "float32", [3, 3])
    pooled = b.global_average_pool(b.unsqueeze(x @ w, [0]))
    b.output("loss", total(b, b.mish(pooled)))
    counts = _core.op_counts(plait.grad(b.build(), wrt=["w"]))
    # The pool's gradient needs nothing from inside it, while Mish's needs its tanh.
    assert counts["GlobalAveragePool"] == 1
    assert "ReduceMean" not in counts
    assert counts.get("Mish", 0) + counts["Tanh"] == 1


def test_dropout_shares_its_mask_with_its_gradient():
    b = plait.Builder()
    y = b.dropout(b.input("x", "float32", [200]), 0.5, True)
    b.output("y", y)
    b.output("loss", total(b, y))
    session = plait.Session(plait.grad(b.build(), wrt=["x"]))
    for _ in range(2):
        results = session.run({"x": np.ones(200, np.float32)})
        assert set(results["y"]) == {0, 2}
        assert_array_equal(results["Gradient___x"], results["y"])
    plait.check_gradients(b.build(), {"x": normal(200)}, wrt=["x"])


def test_axes_that_arrive_at_run_time():
    b = plait.Builder()
    x, axes = b.input("x", "float32", None), b.input("axes", "int64", ["k"])
    squeezed = b.reduce_log_sum_exp(b.transpose(x), axes, keepdims=False)
    b.output("loss", total(b, b.sin(b.einsum("...i,...i->...", [squeezed, squeezed]))))
    backward = plait.grad(b.build(), wrt=["x"])
    assert "VectorJacobianProduct" in _core.op_counts(backward)
    with pytest.raises(plait.Error, match="VectorJacobianProduct"):
        backward.to_bytes()
    for shape, chosen in [((2, 3, 4), [1]), ((2, 3, 4), [0, 2]), ((3, 2), [-1])]:
        plait.check_gradients(b.build(), {"x": normal(*shape), "axes": chosen}, wrt=["x"])


def test_a_function_that_is_called_twice_and_captures_a_weight():
    b = plait.Builder()
    x, w = b.input("x", "float32", ["n", 3]), b.weight("w", normal(3, 3))
    layer = b.subgraph("layer")
    layer.output("y", layer.tanh(layer.matmul(layer.input("h", "float32", ["n", 3]), w)))
    b.output("loss", total(b, b.call(layer, b.call(layer, [x]))[0]))
    check_thoroughly(b, {"x": normal(2, 3)}, ["w", "x"])


@pytest.mark.parametrize("condition", [True, False])
def test_branches_that_use_different_values(condition):
    b = plait.Builder()
    x, y = b.input("x", "float32", ["n"]), b.input("y", "float32", ["m"])
    first, second = b.subgraph(), b.subgraph()
    first.output("z", first.sin(x))
    second.output("z", second.concat([second.mul(x, x), second.exp(y)], 0))
    (z,) = b.if_(b.input("condition", "bool", []), first, second)
    b.output("loss", total(b, z * z))
    feeds = {"x": normal(3), "y": normal(2), "condition": np.array(condition)}
    check_thoroughly(b, feeds, ["x", "y"])


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_a_recurrence_with_a_branch_inside(trips):
    b = plait.Builder()
    xs, w = b.input("xs", "float32", [4, "n"]), b.weight("w", normal(1))
    body, i, going, h = loop_body(b, *COUNTERS, ("float32", ["n"]))
    even, odd = body.subgraph(), body.subgraph()
    even.output("h", even.tanh(even.mul(h, w)))
    odd.output("h", odd.mul(h, odd.gather(xs, i)))
    (next_h,) = body.if_(body.equal(body.mod(i, 2), 0), even, odd)
    for name, value in [("going", going), ("h", next_h), ("each", body.sin(next_h))]:
        body.output(name, value)
    last, each = b.loop(
        body, b.input("trips", "int64", []), True, [b.input("h0", "float32", ["n"])]
    )
    b.output("loss", total(b, last * last) + total(b, each))
    check_thoroughly(
        b, {"xs": normal(4, 3), "h0": normal(3), "trips": np.array(trips)}, ["w", "xs", "h0"]
    )


def test_a_loop_that_ends_by_its_condition_and_grows_its_state():
    b = plait.Builder()
    x = b.input("x", "float32", [2])
    body, _, _, state = loop_body(b, *COUNTERS, ("float32", [None]))
    grown = body.concat([body.sin(state), body.mul(x, body.reduce_sum(state))], 0)
    body.output("going", body.less(body.size(grown), 7))
    body.output("state", grown)
    (result,) = b.loop(body, None, True, [x])
    b.output("loss", total(b, result * result))
    check_thoroughly(b, {"x": normal(2)}, ["x"])


def test_a_loop_that_reads_and_extends_a_sequence():
    b = plait.Builder()
    x = b.input("x", "float32", [2])
    body = b.subgraph()
    body.input("i", "int64", [])
    body.output("going", body.input("still_going", "bool", []))
    items = body.input("items", plait.Type("float32", [2], kind="sequence"))
    product = body.mul(body.sequence_at(items, -1), body.sequence_at(items, 0))
    body.output("more", body.sequence_insert(items, body.sin(product)))
    (items,) = b.loop(body, 3, True, [b.sequence_construct([x])])
    b.output("loss", total(b, b.exp(b.concat_from_sequence(items, 0))))
    check_thoroughly(b, {"x": normal(2)}, ["x"])


def test_nested_loops_whose_counters_are_vectors():
    b = plait.Builder()
    table = b.input("table", "float32", [3, 2])
    outer, i, going, h = loop_body(b, ("int64", [1]), ("bool", [1]), ("float32", [1, 2]))
    inner = outer.subgraph()
    inner.input("j", "int64", [])
    inner.output("going", inner.input("still_going", "bool", []))
    row = inner.gather(table, i)
    inner.output("next", inner.tanh(inner.mul(inner.input("h", "float32", [1, 2]), row) + row))
    outer.output("going", going)
    outer.output("next", outer.loop(inner, outer.add(i, 1), True, [h])[0])
    b.output("loss", total(b, b.loop(outer, 3, True, [normal(1, 2)])[0]))
    plait.check_gradients(b.build(), {"table": normal(3, 2)}, wrt=["table"])


def test_a_scan_along_other_axes_and_backwards():
    b = plait.Builder()
    x, y = b.input("x", "float32", [2, "t"]), b.input("y", "float32", ["t", 2])
    body, state, x_t, y_t = loop_body(b, *[("float32", [2])] * 3)
    body.output("state", body.tanh(state * x_t + y_t))
    body.output("each", state * y_t)
    axes = {"scan_input_axes": [-1, 0], "scan_output_axes": [1]}
    directions = {"scan_input_directions": [1, 0], "scan_output_directions": [1]}
    last, each = b.scan(body, [normal(2), x, y], 2, **axes, **directions)
    b.output("loss", total(b, last) + total(b, each * x))
    check_thoroughly(b, {"x": normal(2, 3), "y": normal(3, 2)}, ["x", "y"])


def test_random_numbers_in_a_body_are_not_silently_drawn_again():
    b = plait.Builder()
    x = b.input("x", "float32", [8])
    body, _, going, h = loop_body(b, *COUNTERS, ("float32", [8]))
    body.output("going", going)
    body.output("h", body.dropout(h, 0.5, True))
    b.output("loss", total(b, b.loop(body, 2, True, [x])[0]))
    with pytest.raises(plait.Error, match="draws random numbers"):
        plait.grad(b.build(), wrt=["x"])


# check_gradients


def overwriting_model(no_overlap, called=False):
    """With no_overlap, the overwritten elements of x get a gradient that they should not have."""
    b = plait.Builder()
    x, w = b.input("x", "float32", [50]), b.weight("w", normal(2))
    inner = b.subgraph("write") if called else b
    operands = [inner.tanh(x), [1], inner.sin(w)]
    y = inner.op("DynamicUpdate", operands, no_overlap=no_overlap, name="careless")
    if called:
        inner.output("y", y)
        (y,) = b.call(inner, [])
    b.output("loss", total(b, b.exp(y)))
    return b.build()


def test_a_right_gradient_passes_with_a_report():
    report = plait.check_gradients(overwriting_model(False), {"x": normal(50)}, wrt=["x", "w"])
    assert report and report.passed and report.faulty_node == ""
    assert list(report.errors) == ["x", "w"]
    assert max(report.errors.values()) < 1e-6


@pytest.mark.parametrize("called", [False, True])
def test_a_wrong_gradient_is_traced_to_its_node(called):
    arguments = overwriting_model(True, called), {"x": normal(50)}, "loss", ["x", "w"]
    with pytest.raises(plait.Error, match=r"x .* WRONG\n  w [^W]*\nat fault: node 'careless'"):
        plait.check_gradients(*arguments)
    report = plait.check_gradients(*arguments, raises=False)
    assert not report
    assert report.errors["w"] < report.tolerance < report.errors["x"]
    assert ("Call" in report.faulty_node) == called


@pytest.mark.parametrize("size", [5, 500])
def test_an_error_of_a_thousandth_is_caught_even_among_kinks(size):
    b = plait.Builder()
    x = b.input("x", "float32", [size])
    b.output("y", b.relu(x) + b.stop_gradient(x) * 1e-3)
    feeds = {"x": np.where(np.arange(size) % 2, normal(size), 0)}
    assert (
        "StopGradient"
        in plait.check_gradients(b.build(), feeds, "y", "x", raises=False).faulty_node
    )


@pytest.mark.parametrize("size", [6, 600])
def test_kinks_are_allowed_for(size):
    b = plait.Builder()
    x = b.input("x", "float32", [size])
    b.output("y", b.relu(x) - b.abs(x - 1) + b.reduce_max(x))
    plait.check_gradients(b.build(), {"x": (np.arange(size) % 2).astype(np.float32)}, "y", "x")


def test_a_jump_is_allowed_for():
    b = plait.Builder()
    b.output("y", b.sign(b.input("x", "float32", [3])))
    plait.check_gradients(b.build(), {"x": [-1, 0, 1]}, "y", "x")


def test_a_gradient_that_is_nan_fails():
    b = plait.Builder()
    x = b.input("x", "float32", [2])
    b.output("y", b.where(b.greater(x, 0), b.sqrt(x), 0))
    report = plait.check_gradients(b.build(), {"x": [4, -1]}, "y", "x", raises=False)
    assert not report.passed


@pytest.mark.parametrize("as_callable", [False, True])
def test_against_a_reference(as_callable):
    b = plait.Builder()
    b.output("loss", total(b, b.sin(b.input("x", "float32", [40]))))
    feeds = {"x": normal(40)}

    def check(factor):
        def answer(given):
            return {"x": factor * np.cos(given["x"])}

        reference = answer if as_callable else answer(feeds)
        return plait.check_gradients(b.build(), feeds, wrt=["x"], reference=reference)

    assert check(1).errors["x"] < 1e-6
    with pytest.raises(plait.Error, match="WRONG\nno node is wrong"):
        check(1.01)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"reference": {"y": normal(50)}}, "no gradient for 'x'"),
        ({"reference": {"x": normal(5)}}, r"the reference's is float32\[5\]"),
        ({"feeds": {}}, "input 'x' .* is missing"),
        ({"feeds": {"x": np.full(50, np.nan, np.float32)}}, "not finite"),
        ({"tolerance": 0}, "must be positive"),
    ],
)
def test_a_check_that_cannot_be_made_is_refused(arguments, complaint):
    with pytest.raises(plait.Error, match=complaint):
        plait.check_gradients(
            overwriting_model(False), **{"feeds": {"x": normal(50)}, "wrt": "x", **arguments}
        )


@pytest.mark.parametrize("optimize", [True, False])
def test_a_weight_gets_a_gradient_that_is_worked_out_at_run_time(optimize):
    b = plait.Builder()
    x = b.input("x", "float32")  # of unknown rank, so MatMul's gradient must wait for the run
    b.output("loss", b.reduce_sum(x @ b.weight("w", np.ones((3, 2), np.float32))))
    session = plait.Session(plait.grad(b.build(), of="loss", wrt=["w"]), optimize=optimize)
    gradient = session.run({"x": np.array([1, 2, 3], np.float32)})["Gradient___w"]
    assert gradient.tolist() == [[1, 1], [2, 2], [3, 3]]
