"""plait train, and plait check --gradients."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import plait
from test_commands import plait_command
from training_models import assert_same_bits, classifier, noisy_classifier, normal, trainer_of

# As NumPy makes them: float64 and int32.
X = normal(0, 100, 4, dtype=np.float64)
LABELS = X[:, :3].argmax(1).astype(np.int32)
TRAIN = "train model.onnx --data data.npz"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().save("model.onnx")
    np.savez("data.npz", x=X, labels=LABELS)


def weights_in(path):
    return plait.load(path).weights()


def test_with_no_options_but_the_data_it_takes_the_steps_of_a_trainer():
    printed = plait_command(f"{TRAIN} --no-shuffle")
    assert "cross-entropy of 'logits' against 'labels'" in printed
    trainer, loss = trainer_of(classifier(), plait.Adam()), 0
    for rows in np.split(np.arange(100), [32, 64, 96]):
        feeds = {"x": X[rows].astype(np.float32), "labels": LABELS[rows].astype(np.int64)}
        loss += trainer.step(feeds)["loss"] * len(rows) / 100
    assert_allclose(float(re.search(r"epoch 1/1  loss (\S+)", printed)[1]), loss, rtol=1e-5)
    assert_same_bits(weights_in("model.trained.onnx"), trainer.weights())


def test_validation_and_the_curve():
    options = "--optimizer sgd --lr 0.2 --momentum 0.5 --schedule cosine --warmup 3 --clip-norm 5"
    printed = plait_command(f"{TRAIN} --epochs 20 --validation 0.2 --curve loss.svg {options}")
    losses = list(map(float, re.findall(r"validation loss (\S+)", printed)))
    assert len(losses) == 20 and losses[-1] < losses[0] / 2
    lines = ElementTree.parse("loss.svg").findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [60, 20]


def test_regression_with_a_fixed_batch_and_flat_targets():
    b = plait.Builder()
    b.output("y", b.input("x", "float32", [8, 4]) @ b.weight("w", np.zeros((4, 1), np.float32)))
    b.build().save("model.onnx")
    np.savez("data.npz", x=X, price=X @ [1, -2, 3, 0])
    plait_command(f"{TRAIN} --optimizer sgd --lr 0.1 --epochs 10 -o fitted.onnx")
    assert_allclose(weights_in("fitted.onnx")["w"].ravel(), [1, -2, 3, 0], atol=1e-3)
    assert "only batches of 8" in plait_command(f"{TRAIN} --batch-size 5", status=1)


def test_the_output_named_loss_comes_before_other_scalars():
    b = plait.Builder()
    y = b.input("x", "float32", ["n", 4]) @ b.weight("w", np.ones(4, np.float32))
    b.output("mean", b.reduce_mean(y, keepdims=False))
    b.output("loss", b.reduce_mean(y * y, keepdims=False))
    b.build().save("model.onnx")
    printed = plait_command(f"{TRAIN} --lr 0")
    assert_allclose(float(re.search(r"loss (\S+)", printed)[1]), np.mean(X.sum(1) ** 2), rtol=1e-5)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_one_logit_for_each_example_gets_binary_cross_entropy(shape):
    b = plait.Builder()
    b.output("y", b.input("x", "float32", ["n", 4]) @ b.weight("w", np.zeros(shape, np.float32)))
    b.build().save("model.onnx")
    np.savez("data.npz", x=X, labels=LABELS % 2)
    assert f"loss {np.log(2):.6g}" in plait_command(f"{TRAIN} --lr 0")


def test_ctrl_c_leaves_a_checkpoint_that_resumes_to_the_same_bits():
    noisy_classifier().save("model.onnx")
    np.savez("data.npz", x=np.tile(X, (20, 1)), labels=np.tile(LABELS, 20))
    line = f"{TRAIN} --batch-size 4 --training-mode --validation 0.1 --seed 3"
    endless = ["plait", *line.split(), "--epochs", "1000000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(endless, **pipes) as process:
        next(printed for printed in process.stdout if printed.startswith("epoch 1/"))
        process.send_signal(signal.SIGINT)
        stopped_at = int(re.search(r"interrupted after step (\d+)", process.communicate()[1])[1])
    assert process.returncode == 130
    assert not Path("model.trained.onnx").exists()

    line += f" --epochs {stopped_at // 450 + 2}"
    assert f"resuming after step {stopped_at}" in plait_command(f"{line} --resume")
    plait_command(f"{line} -o unbroken.onnx")
    assert_same_bits(weights_in("model.trained.onnx"), weights_in("unbroken.onnx"))


CHECKPOINT = Path("model.trained.checkpoint.safetensors")


def test_a_run_without_resume_sets_earlier_checkpoints_aside():
    earlier = []
    for epochs in (3, 2, 1):
        printed = plait_command(f"{TRAIN} --epochs {epochs}")
        earlier.append(CHECKPOINT.read_bytes())
    assert "is now model.trained.checkpoint.2.safetensors" in printed
    plait_command(f"{TRAIN} --epochs 3 --resume")
    aside = sorted(Path().glob("model.trained.checkpoint.*.safetensors"))
    assert [path.read_bytes() for path in aside] == earlier[:2]


@pytest.mark.parametrize(
    ("now", "complaint"),
    [
        ("--validation 0.3 --batch-size 8", "--batch-size was 32, and is now 8"),
        ("--validation 0.3 --seed 2", "--seed was 0, and is now 2"),
        ("--validation 0.3 --no-shuffle", "--no-shuffle was not given"),
        ("", "--validation was 0.3, and is now 0"),
        ("--validation 0.3 --data fewer.npz", "examples was 100, and is now 90"),
        ("--validation 0.3 --data reversed.npz", "rows in another order"),
    ],
)
def test_resuming_with_other_batches_or_another_split_is_refused(now, complaint):
    np.savez("fewer.npz", x=X[:90], labels=LABELS[:90])
    np.savez("reversed.npz", x=X[::-1], labels=LABELS[::-1])
    plait_command(f"{TRAIN} --validation 0.3")
    before = CHECKPOINT.read_bytes()
    start = "train model.onnx" if "--data" in now else TRAIN
    assert complaint in plait_command(f"{start} --epochs 3 --resume {now}", status=1)
    assert CHECKPOINT.read_bytes() == before


def test_a_run_goes_on_once_the_row_that_stopped_it_is_mended():
    np.savez("data.npz", x=np.where(np.arange(100)[:, None] == 75, np.nan, X), labels=LABELS)
    assert "row 75" in plait_command(f"{TRAIN} --no-shuffle", status=1)
    np.savez("data.npz", x=X, labels=LABELS)
    assert "resuming after step 2" in plait_command(f"{TRAIN} --no-shuffle --resume")
    plait_command(f"{TRAIN} --no-shuffle -o unbroken.onnx")
    assert_same_bits(weights_in("model.trained.onnx"), weights_in("unbroken.onnx"))


def test_a_checkpoint_without_notes_on_its_run_resumes():
    trainer = trainer_of(classifier(), plait.Adam())
    for rows in np.split(np.arange(100), [32, 64, 96]):
        trainer.step({"x": X[rows].astype(np.float32), "labels": LABELS[rows].astype(np.int64)})
    trainer.save_checkpoint(CHECKPOINT)
    assert "taken 4 steps" in plait_command(f"{TRAIN} --batch-size 50 --resume", status=1)
    plait_command(f"{TRAIN} --no-shuffle --epochs 2 --resume")
    plait_command(f"{TRAIN} --no-shuffle --epochs 2 -o unbroken.onnx")
    assert_same_bits(weights_in("model.trained.onnx"), weights_in("unbroken.onnx"))


@pytest.mark.parametrize(
    "line",
    [
        f"{TRAIN} -o model.onnx",
        f"{TRAIN} -o ./folder/../data.npz",
        f"{TRAIN} --checkpoint hard_link",
        f"{TRAIN} --curve other.onnx.data",
        f"{TRAIN} -o other.onnx",
        f"{TRAIN} -o new.onnx --curve ./new.onnx",
        "train link.onnx --data data.npz -o model.onnx",
        "run model.onnx data.npz -o data.npz",
        "run model.onnx x=x.npy -o x.npy",
        "bench model.onnx --trace model.onnx",
        "inspect model.onnx --svg link.onnx",
        "inspect model.onnx data.npz --times --svg data.npz",
        "optimize model.onnx model.onnx",
    ],
)
def test_no_output_replaces_an_input_or_another_output(line):
    side_file = {"location": "other.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "model.onnx", save_as_external_data=True, **side_file)
    np.save("x.npy", X)
    os.link("data.npz", "hard_link")
    os.symlink("model.onnx", "link.onnx")
    os.mkdir("folder")

    def contents():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = contents()
    assert re.search("would replace the input|are the same file", plait_command(line, status=1))
    assert contents() == before


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    subprocess.run(
        ["plait", *TRAIN.split()], stdout=subprocess.DEVNULL, stderr=terminal, check=True
    )
    assert re.search(r"\[#+ +\] 1/4  loss", os.read(screen, 4096).decode())
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arrays", "options", "complaint"),
    [
        ({"image": X, "labels": LABELS}, "--targets labels", "no array for the input 'x'"),
        ({"x": X}, "", "no array of targets"),
        ({"x": X, "a": LABELS, "b": LABELS}, "", "--targets"),
        ({"x": X, "labels": LABELS[:50]}, "", "has 50 examples, but others have 100"),
        ({"x": X[:, :3], "labels": LABELS}, "", r"its array is float64\[100, 3\]"),
        ({"x": X, "labels": LABELS + 0.5}, "--loss cross-entropy", "cannot hold"),
        ({"x": X * np.nan, "labels": LABELS}, "", "not finite"),
        ({"x": X, "labels": LABELS}, "--validation 1", "below 1"),
        ({"x": X, "labels": LABELS}, "--optimizer newton", "not 'newton'"),
        ({"x": X, "labels": LABELS}, "--resume", "model.trained.checkpoint.safetensors"),
        ({"x": X, "labels": LABELS}, "-o nowhere/out.onnx", "nowhere/out.onnx"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_files(arrays, options, complaint):
    np.savez("data.npz", **arrays)
    assert re.search(complaint, plait_command(f"{TRAIN} {options}", status=1))
    assert sorted(os.listdir()) == ["data.npz", "model.onnx"]


def test_check_gradients():
    printed = plait_command("check model.onnx --gradients")
    assert all(word in printed for word in ["agree", "first.w", "first.b", "second.w"])

    b = plait.Builder()
    x = b.input("x", "float32", [3])
    b.output("y", x * b.op("StopGradient", [x], name="blocker"))
    b.build().save("blocked.onnx")
    assert "at fault: node 'blocker'" in plait_command("check blocked.onnx --gradients", status=1)
    np.savez("values.npz", x=np.array([1, 2, 3], np.float32))
    assert "agree" in plait_command(
        "check blocked.onnx values.npz --gradients --reference values.npz"
    )
