"""Which loss plait train chooses for the data, and what it says of data that it cannot use."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import plait
from test_commands import plait_command
from training_models import normal

X = normal(0, 50, 4)
CLASSES = X[:, :3].argmax(1)
ONE_HOT = np.eye(3)[CLASSES]
YES = X[:, 0] > 0
AGES = (40 + 10 * X[:, 0]).astype(int)
SOME_IGNORED = np.where(np.arange(50) % 10 < 7, -100, CLASSES)
TRAIN = "train model.onnx --data data.npz"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(shape, last=None, more=lambda b, z: None):
    """From x to y, with that shape for each example. Returns the logits of X."""
    b, w = plait.Builder(), normal(1, 4, int(np.prod(shape)))
    z = b.name("z", b.reshape(b.input("x", "float32", ["n", 4]) @ b.weight("w", w), [-1, *shape]))
    more(b, z)
    b.output("y", b.op(last, [z]) if last else z)
    b.build().save("model.onnx")
    return torch.tensor(X @ w).reshape(-1, *shape).double()


def first_loss(options="", **arrays):
    np.savez("data.npz", **{"x": X, **arrays})
    return float(re.search(r"  loss (\S+)", plait_command(f"{TRAIN} --lr 0 {options}"))[1])


def refusal(options="", **arrays):
    np.savez("data.npz", **{"x": X, **arrays})
    return plait_command(f"{TRAIN} {options}", status=1)


def entropy(z, t):
    return F.cross_entropy(z, t.long().reshape(len(z), *z.shape[2:]))


def binary(z, t):
    return F.binary_cross_entropy_with_logits(z, t.reshape(z.shape))


def squared(z, t):
    return F.mse_loss(z, t.reshape(z.shape))


PIXELS = np.random.default_rng(0).integers(0, 3, (50, 2, 5))
SMOOTHED = 0.9 * ONE_HOT + 0.1 / 3
CHOICES = {
    "class numbers": ([3], None, CLASSES, entropy),
    "class numbers as floats": ([3], None, CLASSES * 1.0, entropy),
    "class numbers in a column": ([3], "Softmax", CLASSES[:, None], entropy),
    "one-hot floats": ([3], None, ONE_HOT, F.cross_entropy),
    "one-hot bytes": ([3], "Softmax", ONE_HOT.astype(np.uint8), F.cross_entropy),
    "one-hot booleans": ([3], "LogSoftmax", ONE_HOT > 0, F.cross_entropy),
    "smoothed labels": ([3], "Softmax", SMOOTHED, F.cross_entropy),
    "pixels' classes": ([3, 2, 5], None, PIXELS, entropy),
    "one-hot pixels": ([3, 2, 5], None, np.moveaxis(np.eye(3)[PIXELS], 3, 1), F.cross_entropy),
    "tokens' classes": ([2, 5, 3], None, PIXELS, lambda z, t: entropy(z.movedim(3, 1), t)),
    "yes or no": ([1], None, YES, binary),
    "yes or no as floats": ([1], "Sigmoid", YES * 1.0, binary),
    "several labels at once": ([3], None, (X[:, :3] > 0) * 1, binary),
    "whole amounts": ([1], None, AGES, squared),
    "several whole amounts": ([3], None, (9 * X[:, :3]).astype(int), squared),
    "fractions": ([3], "Sigmoid", SMOOTHED / 2, lambda z, t: squared(z.sigmoid(), t)),
}


@pytest.mark.parametrize(("shape", "last", "targets", "reference"), CHOICES.values(), ids=CHOICES)
def test_the_loss_suits_the_targets(shape, last, targets, reference):
    expected = reference(save_model(shape, last), torch.tensor(targets).double())
    assert_allclose(first_loss(t=targets), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["y", "z", "w"])
def test_targets_may_be_named_like_a_value_of_the_model(name):
    expected = squared(save_model([1], "Relu").relu(), torch.tensor(X[:, 1]).double())
    assert_allclose(first_loss(**{name: X[:, 1]}), expected, rtol=1e-4)


def test_the_predictions_are_the_output_that_fits():
    def others(b, z):
        b.output("label", b.argmax(z, axis=1, keepdims=False))
        b.output("tokens", b.reshape(b.value("x"), [-1, 2, 2]))
        b.output("same", b.identity(z))

    expected = entropy(save_model([3], "Softmax", others), torch.tensor(CLASSES))
    assert_allclose(first_loss(label=CLASSES), expected, rtol=1e-4)


def embedding(b, z):
    b.output("embedding", b.tanh(b.value("x") * b.weight("gain", np.ones(4, np.float32))))


def penalty(b, z):
    b.output("penalty", b.reduce_mean(z * z, keepdims=False))


@pytest.mark.parametrize(
    ("model", "targets", "choices"),
    [
        (([1],), YES * 1.0, ["--loss bce", "--loss mse"]),
        (([3],), SMOOTHED, ["--loss cross-entropy", "--loss mse"]),
        (([3, 3],), ONE_HOT.astype(int) * 2, ["--class-axis 2", "--class-axis 1"]),
        (([3], None, embedding), CLASSES, ["--predictions embedding", "--predictions y"]),
        (([3], None, penalty), CLASSES, ["--loss penalty", "--targets t"]),
    ],
)
def test_data_that_fits_two_losses_is_refused_with_the_options_for_each(model, targets, choices):
    save_model(*model)
    offered = refusal(t=targets).splitlines()[1:]
    assert all(choice in line for choice, line in zip(choices, offered, strict=True))
    one, other = (first_loss(line, t=targets) for line in offered)
    assert one != other


def with_row(array, row, value):
    array = array.astype(np.result_type(array, value))
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("model", "targets", "options", "complaint"),
    [
        (([3],), with_row(CLASSES, 41, -1), "", "label -1 in row 41"),
        (([3],), with_row(CLASSES, 41, 3), "", "label 3 in row 41"),
        (([3],), with_row(CLASSES, 41, np.nan), "", "nan in row 41"),
        (([1],), 2 * YES - 1, "", "(?s)--loss bce.*--loss mse"),
        (([1],), AGES, "--loss bce", "between 0 and 1"),
        (([1], "Sigmoid"), AGES, "", "between 0 and 1"),
        (([3],), X, "", r"neither class numbers for 'y', float32\[.*3\], nor of its shape"),
        (([3],), CLASSES.astype(str), "--targets t", "are text"),
        (([3],), CLASSES.astype(object), "--targets t", "array 't'.*Python objects"),
    ],
)
def test_targets_that_do_not_suit_are_refused(model, targets, options, complaint):
    save_model(*model)
    assert re.search(complaint, refusal(options, t=targets))


def test_ignored_labels_count_for_nothing_even_if_they_fill_a_batch():
    expected = entropy(save_model([3]), torch.tensor(SOME_IGNORED))
    assert_allclose(first_loss("--batch-size 4 --no-shuffle", t=SOME_IGNORED), expected, rtol=1e-4)


def test_arrays_that_cannot_be_the_targets_are_left_aside():
    spare = {
        "objects": np.array([{}] * 50),
        "dates": np.arange(50).astype("datetime64[D]"),
        "records": np.zeros(50, [("a", int)]),
        "files": np.arange(50).astype(str),
        "mean": X.mean(0),
        "version": 3,
    }
    expected = entropy(save_model([3]), torch.tensor(CLASSES))
    assert_allclose(first_loss(t=CLASSES, **spare), expected, rtol=1e-4)


@pytest.mark.parametrize("options", ["", "--validation 0.96"])
def test_an_error_for_a_nan_names_the_rows(options):
    save_model([3])
    x = with_row(with_row(X, 17, np.nan), 33, np.nan)
    assert "array 'x' has NaN or infinity in rows 17, 33" in refusal(options, x=x, t=CLASSES)


def test_a_row_whose_loss_is_nan_is_named_though_its_data_is_finite():
    b = plait.Builder()
    b.output("y", b.sqrt(b.input("x", "float32", ["n", 4])) @ b.weight("w", normal(1, 4, 3)))
    b.build().save("model.onnx")
    assert "not the loss of row 29," in refusal(x=with_row(abs(X), 29, -1), t=CLASSES)


def test_what_is_trained_and_what_is_not_is_printed_in_brief():
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 4])
    for i in range(20):
        x = x @ b.weight(f"layer{i}.w", np.eye(4, dtype=np.float32))
        x = x + b.weight(f"layer{i}.b", np.zeros(4, np.float32))
    b.output("y", x @ b.weight("head", normal(1, 4, 3)))
    b.build().save("model.onnx")
    np.savez("data.npz", x=X, t=CLASSES)
    printed = plait_command(f"{TRAIN} --trainable *.b --trainable head")
    assert "\ntrained: 92 elements in layer*.b (20), head\n" in printed
    assert "\nnot trained: 320 elements in layer*.w (20)\n" in printed
