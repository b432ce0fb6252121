"""Each optimiser, schedule, and way of combining gradients, against an independent run."""

import json
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import plait
from checkout import TEST_DATA
from training_models import batch, classifier, train, trainer_of

ADAM = json.loads((TEST_DATA / "adam.json").read_text())
TOLERANCES = {np.float32: 1e-5, np.float64: 1e-9}


def regression(dtype, trained):
    """The builder, with the loss of the reference data; w is a weight or an input."""
    b = plait.Builder()
    w = b.weight("w", np.array(ADAM["w0"], dtype)) if trained else b.input("w", dtype, [10])
    error = b.matmul(np.array(ADAM["x"], dtype), w) - np.array(ADAM["y"], dtype)
    b.output("loss", b.reduce_sum_square(error, keepdims=False))
    return b


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("case", ADAM["cases"], ids=lambda case: case["name"])
def test_adam_op_follows_the_reference_data(case, dtype):
    b = plait.Builder(plait.grad(regression(dtype, trained=False).build(), wrt=["w"]))
    names = ["alpha", "beta", "epsilon", "epsilon_mode", "decoupled_weight_decay"]
    attributes = {
        name: case[name] for name in [*names, "norm_coefficient", "norm_coefficient_post"]
    }
    state = [b.value("w"), b.input("v", dtype, [10]), b.input("h", dtype, [10])]
    others = [b.value("Gradient___w"), np.float64(case["lr"]), b.input("t", "int64", [])]
    for name, value in zip("wvh", b.op("AdamUpdate", state + others, **attributes), strict=True):
        b.output(f"new_{name}", value)
    session = plait.Session(b.build())

    feeds = {"w": np.array(ADAM["w0"], dtype), "v": np.zeros(10, dtype), "h": np.zeros(10, dtype)}
    tolerance = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    for t, (loss, w) in enumerate(zip(case["loss"], case["w"], strict=True), case["first_T"]):
        results = session.run({**feeds, "t": t})
        feeds = {name: results[f"new_{name}"] for name in "wvh"}
        assert_allclose(results["loss"], loss, **tolerance)
        assert_allclose(feeds["w"], w, **tolerance)
    assert_allclose(feeds["v"], case["v_final"], **tolerance)
    assert_allclose(feeds["h"], case["h_final"], **tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("mode", ["onnx", "pytorch"])
def test_adam_follows_the_grid_of_settings(mode, dtype):
    model = regression(dtype, trained=True).build()
    for values in ADAM["grid"]:
        row = dict(zip(ADAM["grid_columns"], values, strict=True))
        betas = row["alpha"], row["beta"]
        adam = plait.Adam(
            row["lr"], betas, row["epsilon"], row["norm_coefficient"], epsilon_mode=mode
        )
        trainer = plait.Trainer(model, optimizer=adam)
        losses = [trainer.step({})["loss"] for _ in range(3)]
        assert_allclose(losses, row[f"loss_{mode}"], rtol=TOLERANCES[dtype], err_msg=str(row))


class TorchRun:
    """The classifier in PyTorch, in float64."""

    def __init__(self):
        weights = classifier(np.float64).weights()
        self.weights = {name: torch.tensor(w, requires_grad=True) for name, w in weights.items()}
        self.parameters = list(self.weights.values())

    def backward(self, seed, share=1.0):
        x, labels = map(torch.from_numpy, batch(seed, dtype=np.float64).values())
        w1, b1, w2 = self.parameters
        (share * torch.nn.functional.cross_entropy(torch.tanh(x @ w1 + b1) @ w2, labels)).backward()

    def assert_followed_by(self, optimizer, steps=10, **options):
        trainer = trainer_of(classifier(np.float64), optimizer, **options)
        train(trainer, range(steps), dtype=np.float64)
        for name, weight in trainer.weights().items():
            assert_allclose(weight, self.weights[name].detach(), rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
        ("Adagrad", {}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "eps": 0.1}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ],
)
def test_optimizer_follows_pytorch(kind, settings, optimize):
    run = TorchRun()
    optimizer = getattr(torch.optim, kind)(run.parameters, **settings)
    for seed in range(10):
        optimizer.zero_grad()
        run.backward(seed)
        optimizer.step()
    ours = getattr(plait, kind.replace("prop", "Prop"))(**settings)
    run.assert_followed_by(ours, optimize=optimize)


def test_lamb_follows_its_definition():
    run = TorchRun()
    moments = [[0, 0] for _ in run.parameters]
    for t in range(1, 11):
        run.backward(t - 1)
        for w, state in zip(run.parameters, moments, strict=True):
            state[:] = 0.9 * state[0] + 0.1 * w.grad, 0.999 * state[1] + 0.001 * w.grad**2
            update = state[0] / (1 - 0.9**t) / ((state[1] / (1 - 0.999**t)).sqrt() + 1e-6)
            update += 0.1 * w.data
            w.data -= 0.05 * w.data.norm() / update.norm() * update
            w.grad = None
    run.assert_followed_by(plait.LAMB(0.05, weight_decay=0.1))


def test_lamb_moves_a_weight_that_is_zero():
    b = plait.Builder()
    b.output("loss", b.reduce_sum(b.weight("w", np.zeros(2)) * np.array([1.0, -2.0])))
    trainer = plait.Trainer(b.build(), optimizer=plait.LAMB(0.5))
    trainer.step({})
    assert_allclose(trainer.weights()["w"], [-0.5, 0.5], rtol=1e-5)


@pytest.mark.parametrize("limit", [0.3, 100])
def test_accumulation_clipping_and_a_schedule_together(limit):
    run = TorchRun()
    optimizer = torch.optim.SGD(run.parameters, 0.2, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
    for seed in range(12):
        run.backward(seed, share=1 / 3)
        if seed % 3 == 2:
            torch.nn.utils.clip_grad_norm_(run.parameters, limit)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    # The two steps after the last update change no weight.
    options = {"accumulate": 3, "clip_norm": limit, "schedule": plait.cosine_schedule(4)}
    run.assert_followed_by(plait.SGD(0.2, momentum=0.9), steps=14, **options)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (plait.linear_schedule(6, warmup=2), [0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0]),
        (plait.cosine_schedule(3, last=0.2), [1, 0.8, 0.4, 0.2, 0.2]),
        (plait.step_schedule(2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (lambda step: 1 / (1 + step), [1, 1 / 2, 1 / 3]),
    ],
)
def test_the_rate_follows_its_schedule_and_can_be_set(schedule, factors):
    b = plait.Builder()
    b.output("loss", b.weight("w", np.zeros(1)))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(2), schedule=schedule)
    positions = [trainer.step({})["loss"][0]]
    trainer.learning_rate *= 5
    positions += [trainer.step({})["loss"][0] for _ in factors]
    assert_allclose(
        -np.diff(positions), [2 * factors[0]] + [10 * f for f in factors[1:]], atol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"optimizer": plait.SGD(-1)}, "lr must be 0 or more"),
        ({"optimizer": plait.Adam(math.nan)}, "lr must be 0 or more"),
        ({"optimizer": plait.SGD(nesterov=True)}, "nesterov needs momentum"),
        ({"optimizer": plait.Adam(betas=(0.9, 1))}, "betas must be in"),
        ({"optimizer": plait.AdamW(epsilon_mode="keras")}, "epsilon_mode"),
        ({"clip_norm": 0}, "clip_norm must be positive"),
        ({"accumulate": 0}, "accumulate must be 1 or more"),
        ({"schedule": lambda step: -1}, "learning rate must be 0 or more"),
    ],
)
def test_bad_settings_are_refused(options, complaint):
    with pytest.raises(plait.Error, match=complaint):
        train(trainer_of(classifier(), **options), [0])
