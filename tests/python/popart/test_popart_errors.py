"""What popart refuses, when it does, and in which words."""

import numpy as np
import pytest

import popart
from popart_programs import GRADIENT, session_of, total


class Graph:
    """A Builder with short ways to add inputs and constants."""

    def __init__(self, opset=10):
        self.builder = popart.Builder(opsets={"ai.onnx": opset})
        self.onnx, self.graphcore = self.builder.aiOnnx, self.builder.aiGraphcore

    def input(self, *shape, dtype="FLOAT"):
        return self.builder.addInputTensor(dtype, shape)

    def integers(self, *values):
        return self.onnx.constant(np.int64(values))

    def negation(self):
        body = self.builder.createSubgraphBuilder()
        body.addOutputTensor(body.aiOnnx.neg([body.addUntypedInputTensor()]))
        return body

    def convolution(self):
        return [self.input(1, 1, 4, 4), self.input(1, 1, 2, 2)]

    def batch_norm(self, x, wrong=None):
        parameters = [self.input(3 if i == wrong else 2) for i in range(4)]
        return self.onnx.batchnormalization([x, *parameters], 1)[0]

    def recurrence(self, method, gates, **attributes):
        inputs = [self.input(3, 1, 2), self.input(1, 4 * gates, 2), self.input(1, 4 * gates, 4)]
        return getattr(self.onnx, method)(inputs, 1, **attributes)

    def rnn(self, **attributes):
        return self.recurrence("rnn", 1, **attributes)


NEGATIVE = "Values must be non-negative in each shape dimension"

AT_ONCE = [
    (lambda g: g.onnx.neg(["nobody"]), "Unknown tensor 'nobody'"),
    (lambda g: g.builder.addOutputTensor("nobody"), "Unknown tensor 'nobody'"),
    (lambda g: g.graphcore.call([], 1, g.negation()), r"number of inputs \(0\)"),
    (lambda g: g.graphcore.call([g.input(2)], 2, g.negation()), r"number of outputs \(2\)"),
    (lambda g: g.graphcore.multiconv([g.convolution()[:1]]), "2 or 3 inputs"),
    (lambda g: g.graphcore.multiconv([g.convolution() * 2]), "2 or 3 inputs"),
    (lambda g: g.graphcore.multiconv([g.convolution()], strides=[[1, 1]] * 2), "number of strides"),
    (
        lambda g: g.graphcore.multiconv([g.convolution()], partialsTypes=["half"] * 2),
        "partialsTypes",
    ),
    (
        lambda g: g.onnx.averagepool([g.input(1, 1, 4, 4)], [2, 2], pads=[0] * 5),
        r"^Padding vector \(length 5\) does not have",
    ),
    (lambda g: g.onnx.conv(g.convolution(), strides=[1]), "strides vector 1"),
    (lambda g: g.onnx.conv(g.convolution(), dilations=[1] * 3), "dilations vector 3"),
    (
        lambda g: g.graphcore.subsample([g.input(2, 2)], [1, 0]),
        "^Strides invalid. 0 stride at index 1",
    ),
    (lambda g: g.onnx.conv(g.convolution(), dilations=[9, 1]), NEGATIVE),
    (lambda g: g.onnx.maxpool([g.input(1, 1, 2)], 1, [5]), NEGATIVE),
    (lambda g: g.onnx.convtranspose(g.convolution(), pads=[4] * 4), NEGATIVE),
    (lambda g: g.onnx.pad([g.input(2)], [-2, -1]), NEGATIVE),
    (lambda g: g.onnx.constantofshape([g.integers(-1)], np.float32([0])), NEGATIVE),
    (lambda g: g.graphcore.replicatedallreduce([g.input(2)]), "needs an IPU"),
]


@pytest.mark.parametrize(("build", "message"), AT_ONCE)
def test_the_builder_refuses(build, message):
    graph = Graph()
    with pytest.raises(popart.popart_exception, match=message):
        build(graph)
    assert graph.builder.getValueTensorIds() in ([], ["Constant:0"])


CONSTANT = "must be of type Constant$"
RATIO = r"Please use a value in the interval \[0,1\)$"

BY_THE_SESSION = [
    (
        10,
        lambda g: g.onnx.add([g.input(10, 10), g.input(10, 5)]),
        r"np broadcasting failed on 'Op.*ai\.onnx\.Add.*"
        r"frames \[10, 10\] and \[10, 5\] are not aligned",
    ),
    (
        10,
        lambda g: g.onnx.mul([g.input(2, 2, dtype="FLOAT16"), g.input(2, 2)]),
        r"incompatible types FLOAT16 and FLOAT \(shapes \[2 2\] and \[2 2\]\)$",
    ),
    (
        11,
        lambda g: g.onnx.reducesum([g.input(3)], [1]),
        r"^Axis 1 is out of acceptable range \[-1, 0\]$",
    ),
    (
        11,
        lambda g: g.onnx.argmax([g.input(3)], -2),
        r"^Axis -2 is out of acceptable range \[-1, 0\]$",
    ),
    (10, lambda g: g.batch_norm(g.input(2, 2)), "batch norm requires"),
    *(
        (
            10,
            lambda g, i=i: g.batch_norm(g.input(2, 2, 2), i),
            rf"expected shape of {name} to be \[2\]",
        )
        for i, name in enumerate(("scale", "B", "mean", "var"))
    ),
    (10, lambda g: g.onnx.dropout([g.input(2)], 1, 1.0), RATIO),
    (10, lambda g: g.graphcore.shapeddropout([g.input(2)], [2], -0.5), RATIO),
    (
        10,
        lambda g: g.graphcore.shapeddropout([g.input(2, 3)], [2]),
        r"^ShapedDropout: incompatible input tensor and dropout shape\.",
    ),
    (
        10,
        lambda g: g.graphcore.reverse([g.input(2, 2, 2)], [-2]),
        "invalid dimension '-2'. Only positive dimensions are supported",
    ),
    (
        10,
        lambda g: g.graphcore.reverse([g.input(2, 2, 2)], [1, 1]),
        "Dimension 1 appears multiple times",
    ),
    (
        10,
        lambda g: g.graphcore.reverse([g.input(2, 2, 2)], [3]),
        "invalid dimension '3' for input tensor of rank 3",
    ),
    (
        10,
        lambda g: g.onnx.matmul([g.input(), g.input(2)]),
        r"MatMul.*input FLOAT \[\], input/1 FLOAT \[2\]",
    ),
    (
        10,
        lambda g: g.onnx.matmul([g.input(2, 3), g.input(4, 2)]),
        r"MatMul.*input FLOAT \[2 3\], input/1 FLOAT \[4 2\]",
    ),
    (10, lambda g: g.onnx.expand([g.input(3), g.integers(2)]), r"Expand.*input FLOAT \[3\].*\[2\]"),
    (
        10,
        lambda g: g.onnx.reshape([g.input(4), g.integers(-1, -1)]),
        r"Reshape.*input FLOAT \[4\].*-1",
    ),
    (10, lambda g: g.onnx.transpose([g.input(2, 3)], [0]), r"Transpose.*input FLOAT \[2 3\].*perm"),
    (
        10,
        lambda g: g.onnx.tile([g.input(2, 3), g.integers(2)]),
        r"Tile.*input FLOAT \[2 3\].*repeats",
    ),
    (6, lambda g: g.onnx.mean([g.input(2, 3), g.input(3)]), r"Mean.*\[2 3\].*\[3\].*one shape"),
    (
        10,
        lambda g: g.graphcore.nllloss([g.input(2, 3), g.input(3, dtype="INT32")]),
        r"Nll.*input FLOAT \[2 3\], input/1 INT32 \[3\]",
    ),
    (
        11,
        lambda g: g.onnx.resize([g.input(2), "", g.onnx.constant(np.float32([2])), g.integers(4)]),
        "Resize.*scales and sizes",
    ),
    (
        10,
        lambda g: g.onnx.averagepool([g.input(1, 1, 4)], [2], count_include_pad=1),
        "^`count_include_pad` is not supported",
    ),
    (
        10,
        lambda g: g.onnx.maxpool([g.input(1, 1, 4)], 1, [2], dilations=[2]),
        "dilations are not supported",
    ),
    (10, lambda g: g.onnx.randomuniform([2], seed=1), "seed is not supported"),
    (
        10,
        lambda g: g.onnx.randomnormallike([g.input(2, dtype="INT32")]),
        "Unsupported data type requested",
    ),
    (11, lambda g: g.onnx.clip([g.input(2), g.input()]), CONSTANT),
    (10, lambda g: g.onnx.slice([g.input(2), g.integers(0), g.input(1, dtype="INT32")]), CONSTANT),
    (10, lambda g: g.onnx.tile([g.input(2), g.input(1, dtype="INT64")]), CONSTANT),
    (
        10,
        lambda g: g.recurrence("lstm", 4, activations=["Affine", "Tanh", "Tanh"]),
        "Affine is not supported",
    ),
    (10, lambda g: g.rnn(activations=["Affine"]), "Affine is not supported"),
    (10, lambda g: g.rnn(activation_alpha=[1]), "activation_alpha is not supported"),
    (10, lambda g: g.rnn(activation_beta=[1]), "activation_beta is not supported"),
    (10, lambda g: g.rnn(clip=1), "clip is not supported"),
    (10, lambda g: g.rnn(activations=["Tanh", "Relu"]), "only supports 1 activation"),
    (10, lambda g: g.rnn(direction="reverse"), "only supports.*forward"),
    (10, lambda g: g.rnn(hidden_size=5), "hidden_size.*does not match"),
    (10, lambda g: g.onnx.randomnormal([2], dtype=99), "RandomNormal.*do not suit it"),
    (10, lambda g: g.onnx.add([g.input(2)]), "Add.*needs"),
]


@pytest.mark.parametrize(("opset", "build", "message"), BY_THE_SESSION)
def test_the_session_refuses_and_not_the_builder(opset, build, message):
    graph = Graph(opset)
    outputs = build(graph)
    # Building goes on from a node that is at fault.
    y = graph.onnx.identity([outputs if isinstance(outputs, str) else outputs[0]])
    graph.builder.addOutputTensor(y)
    with pytest.raises(popart.popart_exception, match=message):
        session_of(graph.builder, [y])


@pytest.mark.parametrize("id", ["nobody", GRADIENT + "input"])
def test_an_anchor_that_does_not_exist(id):
    graph = Graph()
    graph.input(2)
    with pytest.raises(popart.popart_exception) as raised:
        session_of(graph.builder, [id])
    assert raised.value.args[0].startswith(f"Anchor tensor `{id}' not in Ir Tensors.")


def test_a_loss_that_is_not_reduced():
    graph = Graph()
    with pytest.raises(popart.popart_exception, match="must be a scalar tensor$"):
        session_of(graph.builder, [], loss=graph.input(2))


def test_a_gradient_through_batch_norm_with_one_output():
    graph = Graph()
    y = graph.batch_norm(graph.input(2, 2, 2))
    with pytest.raises(popart.popart_exception, match=r"BatchNormalization.*\[2 2 2\].*5 outputs"):
        session_of(graph.builder, [], total(graph.builder, y))


def test_all_exceptions_are_popart_exceptions():
    for name in ("popart_internal_exception", "popart_runtime_error", "OutOfMemoryException"):
        assert issubclass(getattr(popart, name), popart.popart_exception)
