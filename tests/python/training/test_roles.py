"""What is trained in a file whose exporter does not say which weights are parameters."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from training_models import normal

POSITIONS = np.arange(6)[:, None] * 100 ** -np.linspace(0, 1, 4)


def file_of(steps, weights):
    """A chain from x [2, 6, 4] to y, in which each step has one weight as its second input."""
    names = ["x", *(f"step{i}" for i in range(1, len(steps))), "y"]
    nodes = [
        helper.make_node(op, [names[i], weight], [names[i + 1]])
        for i, (op, weight) in enumerate(steps)
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 6, 4]) for name in "xy")
    tensors = [numpy_helper.from_array(np.float32(array), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "g", [x], [y], tensors)
    return helper.make_model(graph, producer_name="tf2onnx").SerializeToString()


def trainable(model):
    return plait.Trainer(model, plait.MeanSquaredError("y")).trainable


@pytest.mark.parametrize(
    ("op", "name", "array", "is_trained"),
    [
        ("Add", "table", np.sin(POSITIONS), False),
        ("Mul", "table", np.cos(POSITIONS), False),
        ("Mul", "table", 100 ** -np.linspace(0, 1, 4), False),
        ("Mul", "attn.bias", np.tril(np.ones((6, 4))), False),
        ("Add", "table", np.triu(np.full((6, 4), -1e9), 1), False),
        ("Mul", "model/attention/mul/y:0", [0.125], False),
        ("Sub", "norm.running_mean", normal(0, 4), False),
        ("Add", "table", normal(0, 6, 4), True),
        ("Add", "table", np.zeros((6, 4)), True),
        ("Mul", "layer_scale", np.ones(4), True),
        ("Mul", "temperature", [0.5], True),
        ("Add", "model/dense/BiasAdd/ReadVariableOp:0", [0.0], True),
        ("MatMul", "identity", np.eye(4), True),
    ],
)
def test_a_weight_between_layers(op, name, array, is_trained):
    file = file_of([("MatMul", "w"), (op, name)], {"w": normal(1, 4, 4), name: array})
    assert trainable(file) == ["w", name][: 1 + is_trained]


def test_an_inputs_scaling_is_not_trained_unless_it_is_named():
    weights = {"a": normal(0, 4), "b": normal(1, 1, 1, 4), "w": normal(2, 4, 4)}
    file = file_of([("Sub", "a"), ("Mul", "b"), ("MatMul", "w")], weights)
    trainer = plait.Trainer(file, plait.MeanSquaredError("y"))
    assert trainer.trainable == trainable(trainer.model().to_bytes()) == ["w"]
    assert list(trainer.weights()) == list(weights)
    assert plait.Trainer(file, plait.MeanSquaredError("y"), trainable="a").trainable == ["a"]


def test_a_model_that_only_scales_its_input_is_trained():
    file = file_of([("Mul", "a"), ("Add", "b")], {"a": normal(0, 4), "b": normal(1, 4)})
    assert trainable(file) == ["a", "b"]


def test_a_builders_weights_are_all_parameters():
    b = plait.Builder()
    x = b.input("x", "float32", [2, 4])
    b.output("y", (x - b.weight("mean", normal(0, 4))) @ b.weight("w", normal(1, 4, 4)))
    assert trainable(b.build()) == trainable(b.build().to_bytes()) == ["mean", "w"]
