"""What is refused when a graph is built is also refused when only a run shows it."""

import dataclasses

import numpy as np
import pytest

import plait
from onnx_files import floats
from op_cases import ALL_CASES, Const
from op_harness import build, run
from plait import _core

REGISTRY = _core.registry()
COMPOSITES = [
    name
    for name, case in ALL_CASES.items()
    if REGISTRY[case.op]["decomposition"] and not case.build
]


def with_one_size_changed(case):
    for i, operand in enumerate(case.inputs):
        if operand is None or isinstance(operand, Const):
            continue
        array = np.asarray(operand)
        for axis, size in enumerate(array.shape):
            for changed in {1, size + 1} - {size} if size else ():
                inputs = list(case.inputs)
                inputs[i] = array.take(np.arange(changed) % size, axis)
                yield dataclasses.replace(case, inputs=inputs)


def is_refused(action, *arguments):
    try:
        action(*arguments)
    except plait.Error:
        return True
    return False


@pytest.mark.parametrize("name", COMPOSITES)
def test_sizes_that_are_refused_as_numbers_are_refused_as_symbols(name):
    session = plait.Session(build(ALL_CASES[name], "symbolic").builder.build(), threads=1)
    for case in with_one_size_changed(ALL_CASES[name]):
        if not is_refused(build, case):
            continue
        feeds = {port.name: case.inputs[int(port.name[1:])] for port in session.inputs}
        assert is_refused(session.run, feeds), {name: np.shape(x) for name, x in feeds.items()}


def gemm(b, x, c):
    """Its decomposition would broadcast the product to c, which Gemm does not allow."""
    return b.gemm(x, b.weight("w", floats(3, 4)), c)


def in_a_branch(b, x, c):
    taken, other = b.subgraph(), b.subgraph()
    taken.output("y", gemm(taken, x, c))
    other.output("y", other.identity(c))
    condition = b.greater(b.reduce_sum(b.abs(x), keepdims=False), 0)
    return b.op("If", [condition], then_branch=taken, else_branch=other)


def after_a_size_that_depends_on_data(b, x, c):
    return gemm(
        b, b.compress(x, b.greater(b.reduce_sum(b.abs(x), [1], keepdims=False), 0), axis=0), c
    )


def model_with(layer):
    b = plait.Builder()
    y = layer(b, b.input("x", "float32", ["n", 3]), b.input("c", "float32", ["m", 4]))
    b.output("loss", b.reduce_sum(y, keepdims=False))
    return b.build()


@pytest.mark.parametrize("layer", [gemm, in_a_branch, after_a_size_that_depends_on_data])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_composite_is_checked_wherever_it_stands(layer, optimize, device):
    model, options = model_with(layer), {"optimize": optimize, "device": device}
    trainer = plait.Trainer(model, "loss", **options)
    for call in (plait.Session(model, **options).run, trainer.step, trainer.evaluate):
        call({"x": floats(2, 3), "c": floats(2, 4)})
        with pytest.raises(plait.Error, match=r"Gemm.*c has shape \[2, 4\]"):
            call({"x": floats(1, 3), "c": floats(2, 4)})


def test_a_branch_that_is_not_taken_is_not_checked():
    feeds = {"x": np.zeros((1, 3), np.float32), "c": np.ones((2, 4), np.float32)}
    assert run(model_with(in_a_branch), feeds) == [8]


def recurrent_model(op, steps, lengths=None, layout=0):
    b, rows = plait.Builder(), {"RNN": 5, "GRU": 15, "LSTM": 20}[op]
    x = b.input("x", "float32", [2, steps, 3] if layout else [steps, 2, 3])
    weights = [b.weight("w", floats(1, rows, 3)), b.weight("r", floats(1, rows, 5))]
    lengths = b.input("lengths", "int32", [2]) if lengths is None else np.int32(lengths)
    y = b.op(op, [x, *weights, None, lengths], layout=layout)[0]
    b.output("loss", b.reduce_sum(y, keepdims=False))
    return b.build()


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(("steps", "layout"), [(4, 0), ("steps", 0), ("steps", 1)])
def test_fed_lengths_must_lie_within_the_steps(op, steps, layout, device):
    model = recurrent_model(op, steps, layout=layout)
    x = floats(2, 4, 3) if layout else floats(4, 2, 3)
    for call in (
        plait.Session(model, device=device).run,
        plait.Session(model, device=device, optimize=False).run,
        plait.Session(plait.grad(model, of="loss", wrt=["w"]), device=device).run,
        plait.Trainer(model, "loss", device=device).step,
    ):
        call({"x": x, "lengths": np.int32([0, 4])})
        for length in (-1, 5):
            with pytest.raises(plait.Error, match=rf"sequence_lens.* {length},.*\[0, 4\]"):
                call({"x": x, "lengths": np.int32([2, length])})


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_constant_lengths_must_lie_within_the_steps_that_are_fed(op):
    session = plait.Session(recurrent_model(op, "steps", lengths=[2, 5]))
    session.run({"x": floats(5, 2, 3)})
    with pytest.raises(plait.Error, match="sequence_lens"):
        session.run({"x": floats(4, 2, 3)})


# Masked arrays

MASKED = np.ma.masked_equal(np.float32([[1, -9, 3]]), -9)


class Variable:
    """As netCDF's, which is read as a masked array."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


def scaling():
    b = plait.Builder()
    y = b.input("x", "float32", [1, 3]) * b.weight("w", np.ones((1, 3), np.float32))
    b.output("loss", b.reduce_sum(y, keepdims=False))
    return b.build()


@pytest.mark.parametrize("x", [MASKED, [MASKED[0]], [[1.0, np.ma.masked, 3.0]], Variable()])
@pytest.mark.parametrize(
    "give",
    [
        lambda x: plait.Session(scaling()).run({"x": x}),
        lambda x: plait.Trainer(scaling(), "loss").step({"x": x}),
        lambda x: plait.Trainer(scaling(), "loss").set_weights({"w": x}),
        lambda x: plait.Builder().weight("w", x),
        lambda x: plait.Builder().constant(x),
    ],
)
def test_masked_values_are_refused(give, x):
    with pytest.raises(plait.Error, match="masked values"):
        give(x)


def test_a_masked_operand_is_refused():
    with pytest.raises(plait.Error, match="masked values"):
        plait.Builder().input("x", "float32", [3]) + MASKED


def test_popart_refuses_masked_values():
    import popart

    with pytest.raises(popart.popart_exception, match="masked values"):
        popart.Builder().addInitializedInputTensor(MASKED)
    with pytest.raises(popart.popart_exception, match="masked values"):
        popart.PyStepIO({"x": MASKED}, {})


def test_a_masked_array_with_nothing_masked_is_an_array():
    assert run(scaling(), {"x": np.ma.masked_equal(np.float32([[1, 2, 3]]), -9)}) == [6]
