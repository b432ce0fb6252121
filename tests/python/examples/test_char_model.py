"""The character model of the examples, against a run that was made with PyTorch in float64."""

import json
import runpy
import subprocess
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from checkout import ROOT

EXPECTED = json.loads((ROOT / "tests" / "data" / "char-model.json").read_text())
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "char_model.py")))
EXAMPLES = example.make_examples()
PARAMETERS = ["E", "W1", "b1", "W2", "b2"]


def by_hand(weights, batch):
    """The loss and its gradients, in NumPy."""
    table, w1, b1, w2, b2 = (weights[name].astype(np.float64) for name in PARAMETERS)
    features = table[batch["context"]].reshape(-1, 30)
    hidden = np.tanh(features @ w1.T + b1)
    shares = np.exp(hidden @ w2.T + b2)
    shares /= shares.sum(1, keepdims=True)
    chosen = np.eye(27)[batch["target"]]
    d_logits = (shares - chosen) / len(chosen)
    d_hidden = d_logits @ w2 * (1 - hidden**2)
    d_table = np.zeros_like(table)
    np.add.at(d_table, batch["context"], (d_hidden @ w1).reshape(-1, 3, 10))
    gradients = (
        d_table,
        d_hidden.T @ features,
        d_hidden.sum(0),
        d_logits.T @ hidden,
        d_logits.sum(0),
    )
    return -np.log(shares[chosen == 1]).mean(), dict(zip(PARAMETERS, gradients, strict=True))


def test_the_data_and_its_entropy():
    assert example.TEXT.split() == EXPECTED["words"]
    contexts = list(map(tuple, EXAMPLES["context"]))
    pairs, totals = Counter(zip(contexts, EXAMPLES["target"], strict=True)), Counter(contexts)
    assert (len(contexts), len(totals)) == (438, 251)
    entropy = -sum(n * np.log(n / totals[context]) for (context, _), n in pairs.items()) / 438
    assert_allclose(entropy, EXPECTED["entropy_floor"])


def test_the_exact_run_with_every_parameter_moving_on_every_step():
    random = example.random_numbers()
    trainer = plait.Trainer(example.build_model(random), optimizer=plait.SGD(0.1))
    assert trainer.trainable == PARAMETERS
    weights = trainer.weights()
    assert sum(w.size for w in weights.values()) == 6097
    assert_allclose(weights["E"][0, :3], EXPECTED["first_embedding_values"], rtol=1e-6)

    full_losses, batch_losses = [trainer.evaluate(EXAMPLES)["loss"]], []
    for step in range(1000):
        batch_losses.append(trainer.step(example.draw_batch(EXAMPLES, random))["loss"])
        full_losses.append(trainer.evaluate(EXAMPLES)["loss"])
        before, weights = weights, trainer.weights()
        norms = {name: np.linalg.norm(before[name] - weights[name]) / 0.1 for name in PARAMETERS}
        assert all(0 < norm < np.inf for norm in norms.values())
        if step == 0:
            assert norms == pytest.approx(EXPECTED["first_step_grad_norms"], abs=1e-5)
    # The losses are the arrays that the steps returned, so none was overwritten by a later step.
    assert_allclose(batch_losses[:10], EXPECTED["batch_loss_first_10_steps"], atol=1e-5)
    for steps, loss in EXPECTED["full_loss_after_steps"].items():
        assert_allclose(full_losses[int(steps)], loss, atol=1e-5)


@pytest.mark.parametrize("optimize", [True, False])
def test_the_called_loss_sees_each_new_batch(optimize):
    random = example.random_numbers()
    model = example.build_model(random)
    session = plait.Session(plait.grad(model), optimize=optimize)
    batches = [example.draw_batch(EXAMPLES, random) for _ in range(4)]
    batches += [{**batches[-1], "target": batches[0]["target"]}, EXAMPLES]
    for batch, results in zip(batches, [session.run(batch) for batch in batches], strict=True):
        loss, gradients = by_hand(model.weights(), batch)
        assert_allclose(results["loss"], loss, atol=1e-5)
        for name, gradient in gradients.items():
            assert_allclose(results[f"Gradient___{name}"], gradient, atol=1e-6)


def test_another_seed_ends_in_the_band_and_never_passes_the_entropy():
    generator = np.random.default_rng(3)
    random = iter(generator.integers(1, example.MODULUS, 400_000).tolist())
    trainer = plait.Trainer(example.build_model(random), optimizer=plait.SGD(0.1))
    losses = []
    for _ in range(10):
        for _ in range(1000):
            trainer.step(example.draw_batch(EXAMPLES, random))
        losses.append(trainer.evaluate(EXAMPLES)["loss"])
    assert 1.55 < losses[0] < 1.85
    assert EXPECTED["entropy_floor"] < min(losses) < 0.75


@pytest.mark.parametrize(
    "command",
    [["plait", "demo"], ["example_char_model"], ["python", ROOT / "examples" / "char_model.py"]],
)
def test_the_demo_and_both_examples(command):
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "the gradients agree" in printed
    assert_allclose(float(printed.split("after 1000 steps:")[1].split()[0]), 1.711212, atol=1e-5)
    assert len(printed.split("words:")[1].split()) >= 8
