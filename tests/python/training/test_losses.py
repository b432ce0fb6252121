"""The attached losses, on outputs and targets as people have them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import plait
from training_models import normal

X, W = normal(0, 6, 4), normal(1, 4, 3)
LABELS = np.array([0, 2, 1, 1, 0, 2])
BITS = (normal(2, 6, 3) > 0).astype(np.float32)
SHARES = torch.tensor(normal(3, 6, 3)).softmax(1).numpy()


def ending_in(head, scale=1):
    b = plait.Builder()
    z = b.name("z", b.input("x", "float32", ["n", 4]) @ b.weight("w", W * scale))
    b.output("y", head(b, z))
    return b.build()


def assert_trains_as(reference, model, loss, feeds, scale=1):
    """The loss and the gradient are those of reference(logits) in PyTorch."""
    w = torch.tensor(W * scale, requires_grad=True)
    expected = reference(torch.tensor(X) @ w)
    expected.backward()
    trainer = plait.Trainer(model, loss, plait.SGD(1))
    assert_allclose(trainer.step({"x": X, **feeds})["loss"], expected.item(), rtol=1e-5)
    assert_allclose(W * scale - trainer.weights()["w"], w.grad, atol=1e-6 * (1 + 10 * scale))


def in_function(b, z, op):
    function = b.subgraph()
    function.output("", function.op(op, [function.input("", z.type)]))
    return b.call(function, [z])[0]


def spelled_out_softmax(b, z):
    e = b.exp(z - b.reduce_max(z, [1]))
    return e / b.reduce_sum(e, [1])


DISGUISES = {
    "bare": lambda b, z, op: b.op(op, [z]),
    "identity": lambda b, z, op: b.identity(b.op(op, [z])),
    "reshaped": lambda b, z, op: b.reshape(b.op(op, [b.unsqueeze(z, [1])]), [-1, 3]),
    "cast": lambda b, z, op: b.cast(b.op(op, [b.cast(z, "float64")]), "float32"),
    "last of a sequence": lambda b, z, op: b.gather(b.op(op, [b.unsqueeze(z, [1])]), -1, axis=1),
    "function": in_function,
    "second half": lambda b, z, op: b.op(
        "Split", [b.op(op, [b.concat([-z, z], 0)])], num_outputs=2, outputs=2
    )[1],
}
SOFTMAXES = {
    **{name: lambda b, z, f=f: f(b, z, "Softmax") for name, f in DISGUISES.items()},
    "transposed": lambda b, z: b.transpose(b.softmax(b.transpose(z), axis=0)),
    "spelled out": spelled_out_softmax,
    "log": lambda b, z: b.log(b.softmax(z)),
    "log softmax": lambda b, z: b.log_softmax(z),
}


# At a scale of 100 the probabilities have rounded to 0 and 1.
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("head", SOFTMAXES.values(), ids=SOFTMAXES)
def test_cross_entropy_of_a_softmax_is_that_of_its_logits(head, scale):
    def reference(z):
        return F.cross_entropy(z, torch.tensor(LABELS))

    model = ending_in(head, scale)
    assert_trains_as(reference, model, plait.CrossEntropy("y"), {"labels": LABELS}, scale)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_binary_cross_entropy_of_a_sigmoid_is_that_of_its_logits(disguise, scale):
    def reference(z):
        return F.binary_cross_entropy_with_logits(z, torch.tensor(BITS))

    model = ending_in(lambda b, z: disguise(b, z, "Sigmoid"), scale)
    assert_trains_as(reference, model, plait.BinaryCrossEntropy("y"), {"targets": BITS}, scale)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_binary_cross_entropy_of_a_softmax_takes_its_probabilities(op):
    def reference(z):
        return F.binary_cross_entropy(z.softmax(1), torch.tensor(BITS))

    model = ending_in(lambda b, z: b.op(op, [z]))
    assert_trains_as(reference, model, plait.BinaryCrossEntropy("y"), {"targets": BITS})


@pytest.mark.parametrize("op", ["Softmax", "Sigmoid"])
def test_a_clipped_mean_of_probabilities_is_taken_for_probabilities(op):
    def ensemble(b, z):
        return b.clip(b.mean([b.op(op, [z]), b.op(op, [z / 2])]), 1e-7, 1.0)

    def reference(z):
        if op == "Sigmoid":
            return F.binary_cross_entropy((z.sigmoid() + (z / 2).sigmoid()) / 2, torch.tensor(BITS))
        return F.nll_loss(((z.softmax(1) + (z / 2).softmax(1)) / 2).log(), torch.tensor(LABELS))

    loss, targets = (
        (plait.BinaryCrossEntropy, BITS) if op == "Sigmoid" else (plait.CrossEntropy, LABELS)
    )
    assert_trains_as(reference, ending_in(ensemble), loss("y", "t"), {"t": targets})


def test_the_two_columns_of_a_binary_classifier_from_scikit_learn():
    def columns(b, z):
        p = b.sigmoid(b.slice(z, [0], [1], [1]))
        return b.concat([1 - p, p], 1)

    def reference(z):
        return F.binary_cross_entropy_with_logits(z[:, 0], torch.tensor(LABELS % 2.0).float())

    assert_trains_as(reference, ending_in(columns), plait.CrossEntropy("y"), {"labels": LABELS % 2})


def test_soft_labels():
    def reference(z):
        return F.cross_entropy(z, torch.tensor(SHARES))

    loss = plait.CrossEntropy("y", soft_labels=True)
    assert_trains_as(reference, ending_in(SOFTMAXES["bare"]), loss, {"labels": SHARES})


@pytest.mark.parametrize(
    ("head", "loss"),
    [
        (lambda b, z: b.relu(z), plait.MeanSquaredError("y", "y")),
        (lambda b, z: b.sigmoid(z), plait.BinaryCrossEntropy("y", "z")),
        (lambda b, z: b.argmax(z, axis=1, keepdims=False), plait.CrossEntropy("z", "y")),
    ],
)
def test_a_prediction_is_never_its_own_target(head, loss):
    with pytest.raises(plait.Error, match="compare with itself"):
        plait.Trainer(ending_in(head), loss)


def test_targets_may_be_another_value_of_the_model():
    def reconstruction(b, z):
        b.name("clean", b.tanh(b.slice(b.value("x"), [0], [3], [1])))
        return z

    def reference(z):
        return F.mse_loss(z, torch.tensor(X[:, :3]).tanh())

    assert_trains_as(reference, ending_in(reconstruction), plait.MeanSquaredError("y", "clean"), {})


@pytest.mark.parametrize("label", [-1, -3, 3, -(2**63)])
def test_a_label_out_of_range_is_refused(label):
    feeds = {"x": X, "labels": np.where(np.arange(6) == 4, label, LABELS)}
    trainer = plait.Trainer(ending_in(lambda b, z: z), plait.CrossEntropy("y"))
    for call in (trainer.step, trainer.evaluate):
        with pytest.raises(plait.Error, match=f"label {label} in row 4.* from 0 to 2"):
            call(feeds)
    assert_array_equal(trainer.weights()["w"], W)


def own_loss(op, **attributes):
    def head(b, z):
        return b.op(op, [b.softmax(z), b.input("labels", "int64", ["n"])], **attributes)

    return ending_in(head)


@pytest.mark.parametrize("op", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "NLLLoss"])
def test_the_loss_ops_refuse_a_negative_label_unless_they_ignore_it(op):
    feeds = {"x": X, "labels": LABELS - 1}
    with pytest.raises(plait.Error, match="out of range"):
        plait.Session(own_loss(op)).run(feeds)
    assert np.isfinite(plait.Session(own_loss(op, ignore_index=-1)).run(feeds)["y"])


def test_binary_targets_outside_0_to_1_are_refused():
    trainer = plait.Trainer(ending_in(lambda b, z: z), plait.BinaryCrossEntropy("y"))
    with pytest.raises(plait.Error, match="has -1 in row .*between 0 and 1"):
        trainer.step({"x": X, "targets": 2 * BITS - 1})


@pytest.mark.parametrize("op", [None, "SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_a_batch_of_ignored_labels_has_no_loss_and_no_gradient(op):
    model = own_loss(op, ignore_index=-100) if op else ending_in(lambda b, z: z)
    trainer = plait.Trainer(model, "y" if op else plait.CrossEntropy("y"), plait.SGD(1))
    for call in (trainer.step, trainer.evaluate):
        assert call({"x": X, "labels": np.full(6, -100)})[trainer.loss_name] == 0
    assert_array_equal(trainer.weights()["w"], W)


def test_shaped_dropout_drops_whole_columns_in_training_mode():
    b = plait.Builder()
    x = b.input("x", "float32", [5, 400]) * b.weight("w", np.ones(400, np.float32))
    b.output("y", b.op("ai.graphcore.ShapedDropout", [x], shape=[1, 400], ratio=0.25))
    ones = np.ones((5, 400), np.float32)
    feeds, settings = {"x": ones, "targets": 0 * ones}, (plait.MeanSquaredError("y"), plait.SGD(0))
    assert_array_equal(plait.Trainer(b.build(), *settings).step(feeds)["y"], ones)

    trainer = plait.Trainer(b.build(), *settings, training_mode=True)
    first, second = (trainer.step(feeds)["y"] for _ in range(2))
    assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert (first == first[0]).all() and 0.15 < np.mean(first == 0) < 0.35
    assert (first != second).any()
    assert_array_equal(trainer.evaluate(feeds)["y"], ones)
