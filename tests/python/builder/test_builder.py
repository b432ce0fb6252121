"""The Builder, from Python."""

import copy
import functools
import os
import pickle

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait import _core

RNG = np.random.default_rng(0)


def run(b, **feeds):
    """The outputs of the graph so far, on which the fast and reference paths have to agree."""
    model = b.build()
    _core.verify(model)
    results = plait.Session(model).run(feeds)
    for name, expected in plait.Session(model, optimize=False).run(feeds).items():
        assert_allclose(results[name], expected, rtol=1e-5, atol=1e-5)
    return results


def test_a_model_is_built_saved_loaded_and_run(tmp_path):
    array = RNG.standard_normal((784, 10), np.float32)
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", 784])
    w = b.weight("w", array)
    b.output("y", b.relu(x @ w))
    model = b.build()
    path = tmp_path / "model.onnx"
    model.save(path)

    batch = RNG.standard_normal((3, 784), np.float32)
    for source in (model, path, str(path), path.read_bytes(), model.to_bytes(), onnx.load(path)):
        assert repr(plait.load(source)) == (
            "<plait.Model (x: float32[batch, 784]) -> (y: float32[batch, 10])>"
        )
        session = plait.Session(
            source, device="cpu", threads=None, precision="fp32", optimize=True, outputs=None
        )
        assert_allclose(session.run({"x": batch})["y"], np.maximum(batch @ array, 0), atol=1e-4)


@pytest.mark.parametrize("spell", [os.fsencode, os.fsdecode])
def test_a_path_may_hold_any_bytes(spell, tmp_path):
    b = plait.Builder()
    b.output("y", b.constant(7))
    path = tmp_path / os.fsdecode("naïve ".encode() + b"\xff")
    b.build().save(spell(path))
    assert plait.Session(path).run({})["y"] == 7


@pytest.mark.parametrize("source", [3, "no/such/model.onnx", b"not a model", "a\0b"])
def test_what_is_no_model_is_refused(source):
    with pytest.raises(plait.Error):
        plait.load(source)


def test_types_are_known_at_once():
    b = plait.Builder()
    x = b.input("x", np.float32, ["batch", 4, None])
    y = b.argmax(b.transpose(x, [1, 0, 2]), axis=2, keepdims=False)
    assert (y.dtype, y.shape, y.rank, y.name) == (np.int64, (4, "batch"), 2, "")
    assert y.type == plait.Type("int64", [4, "batch"])
    assert repr(x).startswith("<plait.Value x: float32[batch, 4, ")
    unranked = b.input("any", "float32")
    assert (unranked.shape, unranked.rank, (unranked + x).shape) == (None, None, None)


def test_symbolic_sizes_can_be_passed_back():
    b = plait.Builder()
    x = b.input("x", "float32", ["rows", "columns"])
    rows, columns = x.shape
    (size,) = b.reshape(x, [-1]).shape
    assert isinstance(size, str) and size == rows * columns
    assert (2 * rows + 1 - rows * 2, f"{rows}!", "no " + rows) == (1, "rows!", "no rows")
    assert (copy.deepcopy(size) * 1, pickle.loads(pickle.dumps(size))) == (size, size)
    b.output("flat", b.reshape(x, [size]) + b.input("z", "float32", [size]))
    b.output("swapped", b.reshape(x, ["columns", rows]))
    b.output("mean", b.reduce_sum(x, keepdims=False) / size)
    b.output("half", b.slice(x, [0], [rows // 2]))
    array = np.arange(12, dtype=np.float32).reshape(4, 3)
    results = run(b, x=array, z=np.ones(12, np.float32))
    assert_array_equal(results["flat"], array.ravel() + 1)
    assert_array_equal(results["swapped"], array.reshape(3, 4))
    assert_array_equal(results["half"], array[:2])
    assert results["mean"] == array.mean()


def test_operators_follow_numpy():
    def formula(x):
        return (1 - x) * 2 + [1, 2] / (x + 5) - (-x) @ matrix + matrix @ x * np.sqrt(2.0)

    matrix = RNG.random((2, 2))
    b = plait.Builder()
    b.output("y", formula(b.input("x", "float64", [2, 2])))
    x = RNG.random((2, 2))
    assert_allclose(run(b, x=x)["y"], formula(x), rtol=1e-14)


def test_numbers_adapt_and_arrays_do_not():
    b = plait.Builder()
    half, small = b.input("half", "float16", [2]), b.input("small", "int8", [2])
    assert ((half * 2).dtype, (small + [1, 2]).dtype) == (np.float16, np.int8)
    assert (b.cast(half, "float32") * 10**20).dtype == np.float32
    assert b.equal(b.input("word", "string", [2]), "cat").dtype == bool
    assert b.reshape(b.reduce_sum(half), []).shape == ()
    with pytest.raises(plait.Error, match="float16.*float64"):
        half + np.ones(2)
    with pytest.raises(plait.Error, match="int8"):
        small * 0.5


def test_any_op_is_added_by_name():
    b = plait.Builder()
    x = b.input("x", "float32", [1, 1, 4])
    assert b.op("Gemm", [b.squeeze(x, [0]), np.ones((3, 4), "f")], transB=True).shape == (1, 3)
    assert b.op("Cast", [x], to=onnx.TensorProto.INT32).dtype == np.int32
    assert b.op("Clip", [x, None, 1]).shape == (1, 1, 4)
    _, indices = b.op("MaxPool", [x], kernel_shape=np.array([2]), outputs=2, name="pool")
    b.output("indices", indices)
    assert "# pool" in b.build().to_text()
    assert run(b, x=[[[1, 3, 2, 4]]])["indices"].tolist() == [[[1, 1, 3]]]


def test_weights_and_constants_are_copied():
    array = np.ones(100, np.float32)
    b = plait.Builder()
    b.output("y", b.weight("w", array) + array + b.constant(array))
    array[:] = 0
    b.build().weights()["w"][:] = 0
    assert_array_equal(run(b)["y"], np.full(100, 3))


def test_a_model_is_extended_and_stays_as_it_was():
    b = plait.Builder()
    hidden = b.name("hidden", b.input("x", "float32", [2]) * 2)
    b.output("y", hidden + 1)
    model = b.build()
    assert b.value("hidden") == hidden and hidden in {b.value("hidden")}

    extended = plait.Builder(model)
    extended.output("z", extended.value("hidden") * extended.value("y"))
    assert [port.name for port in model.outputs] == ["y"]
    assert {k: v.tolist() for k, v in run(extended, x=[1, 2]).items()} == {
        "y": [3, 5],
        "z": [6, 20],
    }


MISTAKES = {
    r"MatMul.*\[2, 3\]": lambda b, x: x @ x,
    "Softmax.*axis": lambda b, x: b.softmax(x, axis=2),
    "Reshape": lambda b, x: b.reshape(x, [4]),
    "NoSuchOp": lambda b, x: b.op("NoSuchOp", [x]),
    "no attribute 'axes'": lambda b, x: b.op("Softmax", [x], axes=[0]),
    "attribute 'axis': needs an integer": lambda b, x: b.softmax(x, axis=0.5),
    "'axis'.*float32": lambda b, x: b.softmax(x, axis=np.float32(0.5)),
    "'perm'.*1.5": lambda b, x: b.transpose(x, np.float32([1.5, 0])),
    "Mul.*inhomogeneous": lambda b, x: x * [[1], [1, 2]],
    "attribute 'perm'": lambda b, x: b.transpose(x, "10"),
    "needs its input 'b'": lambda b, x: b.op("Add", [x]),
    "list of inputs": lambda b, x: b.op("Relu", x),
    "list cannot hold values": lambda b, x: b.relu([x]),
    "lists nest": lambda b, x: b.relu(functools.reduce(lambda a, _: [a], range(10**5), 1)),
    "'x' is taken": lambda b, x: b.weight("x", np.ones(2)),
    "weight 'w'": lambda b, x: b.weight("w", object()),
    "float33": lambda b, x: b.input("z", "float33", [1]),
    "list of sizes": lambda b, x: b.input("z", "float32", "batch"),
    "1.5": lambda b, x: b.input("z", "float32", [1.5]),
    "needs a Value": lambda b, x: b.output("z", [x]),
    "missing": lambda b, x: b.value("missing"),
    "nowhere": lambda b, x: b.reshape(x, ["nowhere", -1]),
    "another builder": lambda b, x: b.relu(plait.Builder().input("z", "float32", [1])),
    "DynamicUpdate": lambda b, x: b.dynamic_update(x, [0], np.ones((3, 3), "f")),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_reported_by_its_call_and_adds_nothing(cause):
    b = plait.Builder()
    x = b.input("x", "float32", [2, 3])
    b.output("y", -x)
    before = b.build().to_text()
    with pytest.raises(plait.Error, match=cause):
        MISTAKES[cause](b, x)
    assert b.build().to_text() == before


def test_dynamic_ops_work_on_a_window():
    b = plait.Builder()
    at = b.input("at", "int64", [1])
    patch = b.input("patch", "float32", [2, 3])
    table = b.dynamic_update(b.init([5, 3]) + 1, at, b.scale(patch, 2), axes=[0], no_overlap=False)
    b.output("added", b.dynamic_add(table, at + 1, patch))
    b.output("zeroed", b.dynamic_zero(table, at, axes=[1], sizes=[1]))
    b.output("slice", b.dynamic_slice(table, at - 1, sizes=[2]))

    values = RNG.random((2, 3), np.float32)
    results = run(b, at=[2], patch=values)
    expected = np.ones((5, 3), np.float32)
    expected[2:4] = 2 * values
    assert_array_equal(results["slice"], expected[1:3])
    assert_array_equal(results["zeroed"], expected * [1, 1, 0])
    expected[3:5] += values
    assert_allclose(results["added"], expected)


def test_sub_builders_nest_and_capture():
    b = plait.Builder()
    x = b.input("x", "float32", ["n"])
    step = b.subgraph("step")
    i = step.input("i", "int64", [])
    going = step.input("going", "bool", [])
    total = step.input("total", "float32", ["n"])
    even, odd = step.subgraph(), step.subgraph()
    even.output("y", even.add(total, x))
    odd.output("y", odd.mul(total, odd.weight("factor", np.float32(3))))
    (updated,) = step.if_(step.equal(step.mod(i, 2), 0), even, odd)
    step.output("still_going", step.identity(going))
    step.output("next", updated)
    step.output("history", step.reduce_sum(updated, keepdims=False))
    last, history = b.loop(step, 4, None, [x])
    assert last.shape == ("n",)
    b.output("last", last)
    b.output("history", history)

    results = run(b, x=[1, 2])
    assert results["last"].tolist() == [21, 42]
    assert results["history"].tolist() == [6, 18, 21, 63]
    with pytest.raises(plait.Error, match="another builder"):
        b.relu(total)


def test_the_text_shows_types_attributes_and_bodies():
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 2])
    body = b.subgraph("shift")
    body.output("z", body.input("a", "float32", ["n", 2]) + x)
    (shifted,) = b.call(body, [x @ b.weight("odd name", np.eye(2, dtype="f"))])
    b.output("y", b.op("LeakyRelu", [b.clip(shifted, None, 1.5)], alpha=0.1, name="leak"))
    assert b.build().to_text() == (
        "graph(x: float32[n, 2]) {\n"
        '  weight "odd name": float32[2, 2]\n'
        '  %2: float32[n, 2] = MatMul(x, "odd name")\n'
        "  %3: float32[n, 2] = Call(%2) capturing (x)\n"
        "    callee shift(a: float32[n, 2], x: float32[n, 2]) {\n"
        "      z: float32[n, 2] = Add(a, x)\n"
        "      return z\n"
        "    }\n"
        "  %4: float32[] = Constant(value=[1.5])\n"
        "  %5: float32[n, 2] = Clip(%3, _, %4)\n"
        "  y: float32[n, 2] = LeakyRelu(%5, alpha=0.1)  # leak\n"
        "  return y\n"
        "}\n"
    )


def test_op_takes_an_input_by_name():
    b = plait.Builder()
    x = b.input("x", "float32", [2, 3])
    b.output("sum", b.op("ReduceSum", [x**2], axes=[1], keepdims=0))
    b.output("clipped", b.op("Clip", [x], max=1.5))
    results = plait.Session(b.build()).run({"x": np.arange(6, dtype=np.float32).reshape(2, 3)})
    assert results["sum"].tolist() == [5, 50]
    assert results["clipped"].tolist() == [[0, 1, 1.5], [1.5, 1.5, 1.5]]
