"""Saving and loading a Trainer's whole state."""

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose

import plait
from checkout import TEST_DATA
from training_models import assert_same_bits, classifier, noisy_classifier, train, trainer_of

VERSION_1 = TEST_DATA / "checkpoint_v1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": plait.SGD(0.1, momentum=0.9, dampening=0.5)},
        {"optimizer": plait.AdamW(0.1), "schedule": plait.cosine_schedule(8), "clip_norm": 0.5},
        {"optimizer": plait.RMSProp(centered=True), "accumulate": 2},
        {"optimizer": plait.LAMB(0.1), "lora": plait.LoRA(["w"], rank=2)},
    ],
)
def test_resuming_gives_the_same_bits_as_never_stopping(options, path):
    first = trainer_of(noisy_classifier(True), seed=5, **options)
    first.learning_rate /= 3
    train(first, range(3))
    first.save_checkpoint(path)
    resumed = trainer_of(noisy_classifier(True), seed=6, **options)
    train(resumed, [9])
    resumed.load_checkpoint(path)
    assert resumed.steps == 3
    assert train(resumed, range(3, 8)) == train(first, range(3, 8))
    assert_same_bits(resumed.weights(), first.weights())


def test_other_programs_can_read_it(path):
    trainer = trainer_of(classifier())
    train(trainer, range(2))
    trainer.save_checkpoint(path)
    stored = safetensors.numpy.load_file(path)
    assert_same_bits({name: stored[name] for name in trainer.trainable}, trainer.weights())
    with safetensors.safe_open(path, "numpy") as file:
        assert (
            file.metadata().items() >= {"version": "1", "steps": "2", "optimizer": "Adam"}.items()
        )


def test_a_file_of_version_1_still_loads():
    """It was written after the first three of these steps."""
    fresh, resumed = (trainer_of(noisy_classifier(True), seed=seed) for seed in (7, 0))
    resumed.load_checkpoint(VERSION_1)
    assert_allclose(train(resumed, range(3, 6)), train(fresh, range(6))[3:], rtol=1e-5)


def with_other_frozen_weights():
    trainer = trainer_of(classifier(), trainable="*.w")
    trainer.set_weights({"first.b": np.zeros(5, np.float32)})
    return trainer


@pytest.mark.parametrize(
    ("make_other", "complaint"),
    [
        (
            lambda: trainer_of(classifier(hidden=6), trainable="*.w"),
            r"'first.w' is float32\[4, 6\]",
        ),
        (lambda: trainer_of(noisy_classifier()), "has no 'first.w'"),
        (lambda: trainer_of(classifier()), "there is no 'first.b'"),
        (lambda: trainer_of(classifier(activation="Relu"), trainable="*.w"), "Relu"),
        (lambda: trainer_of(classifier(), plait.AdamW(), trainable="*.w"), "optimizer is 'AdamW'"),
        (with_other_frozen_weights, "frozen_weights"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(make_other, complaint, path):
    make_other().save_checkpoint(path)
    with pytest.raises(plait.Error, match=f"run.safetensors.*another model.*{complaint}"):
        trainer_of(classifier(), trainable="*.w").load_checkpoint(path)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'"steps":"2"', b'"steps":"3"'), "checksum"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "has version 2"),
        (lambda data: data[:-10], ""),
        (lambda data: b"", ""),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_changes_nothing(damage, complaint, path):
    trainer = trainer_of(classifier())
    train(trainer, range(2))
    trainer.save_checkpoint(path)
    path.write_bytes(damage(path.read_bytes()))
    train(trainer, [2])
    before = trainer.weights()
    with pytest.raises(plait.Error, match=f"run.safetensors.*{complaint}"):
        trainer.load_checkpoint(path)
    assert trainer.steps == 3
    assert_same_bits(trainer.weights(), before)
