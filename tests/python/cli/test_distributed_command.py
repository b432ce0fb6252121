"""plait train --distributed."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from mpi_jobs import TIMEOUT, mpirun
from test_commands import plait_command
from training_models import classifier, normal

X = normal(0, 102, 4)
LABELS = X[:, :3].argmax(1)
TRAIN = "train model.onnx --data data.npz --lr 0.01"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().save("model.onnx")
    np.savez("data.npz", x=X, labels=LABELS)


def on_ranks(count, line):
    return ["-n", str(count), "plait", *line.split(), "--distributed"]


def train_on(count, line):
    done = mpirun(*on_ranks(count, line))
    assert done.returncode == 0, done.stderr
    return done.stdout


def losses_in(printed):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]


def assert_close_models(path, other):
    for name, weight in plait.load(other).weights().items():
        assert_allclose(plait.load(path).weights()[name], weight, rtol=0, atol=1e-5)


def test_four_ranks_do_what_one_process_does_and_report_once():
    """The last batch has 2 examples, so two ranks get none."""
    line = f"{TRAIN} --epochs 3 --batch-size 10 --validation 0.2 --schedule cosine"
    expected = plait_command(f"{line} -o one.onnx")
    printed = train_on(4, f"{line} --shard-optimizer --curve loss.svg -o four.onnx")
    assert len(printed.splitlines()) == len(expected.splitlines())
    assert_allclose(losses_in(printed), losses_in(expected), rtol=2e-5)
    assert_close_models("four.onnx", "one.onnx")
    assert Path("loss.svg").exists()


def test_a_model_with_a_fixed_batch_gets_one_on_each_rank():
    for name, size in {"model.onnx": 4, "free.onnx": "batch"}.items():
        b = plait.Builder()
        b.output("y", b.input("x", "float32", [size, 4]) @ b.weight("w", normal(1, 4, 3)))
        b.build().save(name)
    np.savez("usable.npz", x=X[:100], labels=LABELS[:100])
    train_on(2, f"{TRAIN} --no-shuffle -o two.onnx")
    plait_command("train free.onnx --data usable.npz --lr 0.01 --no-shuffle --batch-size 8")
    assert_close_models("two.onnx", "free.trained.onnx")


def test_ignored_labels_may_fill_the_batch_of_every_rank():
    np.savez("data.npz", x=X, labels=np.where(np.arange(102) % 30 < 20, -100, LABELS))
    line = f"{TRAIN} --no-shuffle --batch-size 10"
    expected = plait_command(f"{line} -o one.onnx")
    assert_allclose(losses_in(train_on(2, f"{line} -o two.onnx")), losses_in(expected), rtol=2e-5)
    assert_close_models("two.onnx", "one.onnx")


def signal_a_rank(number):
    """Returns the job's status and its errors."""
    endless = ["mpirun", "--timeout", str(TIMEOUT), *on_ranks(2, f"{TRAIN} --epochs 1000000")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(endless, **pipes) as job:
        next(printed for printed in job.stdout if printed.startswith("epoch 2/"))
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), number)
        errors = job.communicate()[1]
    return job.returncode, errors


def steps_in_checkpoint():
    trainer = plait.Trainer("model.onnx", plait.CrossEntropy("logits"))
    trainer.load_checkpoint("model.trained.checkpoint.safetensors")
    return trainer.steps


def test_a_killed_rank_ends_the_job_and_leaves_a_whole_checkpoint():
    status, errors = signal_a_rank(signal.SIGKILL)
    assert status != 0 and "signal 9" in errors
    assert steps_in_checkpoint() >= 4


def test_ctrl_c_on_one_rank_stops_all_and_another_number_resumes():
    status, errors = signal_a_rank(signal.SIGINT)
    assert status == 130
    (stopped_at,) = re.findall(r"interrupted after step (\d+)", errors)
    line = f"{TRAIN} --epochs {int(stopped_at) // 4 + 2}"
    assert f"resuming after step {stopped_at}" in train_on(3, f"{line} --resume")
    plait_command(f"{line} -o unbroken.onnx")
    assert_close_models("model.trained.onnx", "unbroken.onnx")


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (f"{TRAIN} --epochs 2", "disagree about --epochs: 1 on rank 0, but 2 on rank 1"),
        (TRAIN.replace("data.npz", "missing.npz"), "rank 1: .*missing.npz"),
    ],
)
def test_a_fault_of_one_rank_is_reported_once(second, complaint):
    done = mpirun(*on_ranks(1, TRAIN), ":", *on_ranks(1, second))
    assert done.returncode == 1
    assert len(re.findall(complaint, done.stderr)) == 1
    assert sorted(os.listdir()) == ["data.npz", "model.onnx"]


def test_a_refused_step_leaves_a_checkpoint_of_those_before():
    np.savez("data.npz", x=np.where(np.arange(102)[:, None] == 95, np.nan, X), labels=LABELS)
    done = mpirun(*on_ranks(2, f"{TRAIN} --no-shuffle"))
    assert done.returncode == 1
    assert done.stderr.count("step 3 is refused") == 1
    assert "in row 95" in done.stderr
    assert steps_in_checkpoint() == 2
