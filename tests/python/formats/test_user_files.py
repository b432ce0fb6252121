"""Arrays and paths as people have them, through each of plait's doors."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import plait
from onnx_files import floats

X, W = floats(4, 40), floats(40, 30)


def model():
    b = plait.Builder()
    y = b.input("x", "float32", ["n", 40]) @ b.weight("w", np.asfortranarray(W).astype(">f4"))
    b.output("y", y)
    b.output("loss", b.reduce_mean(y * y, keepdims=False))
    return b.build()


@pytest.mark.parametrize(
    "name", ["my models (2)", "modèles 模型 🙂", os.fsdecode(b"caf\xe9"), "a=b"]
)
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_any_letters_in_a_path(tmp_path, name, locale):
    folder = tmp_path / name
    folder.mkdir()
    path, feeds, results = (folder / (name + end) for end in (".onnx", ".npz", ".out.npz"))
    trainer = plait.Trainer(model(), loss="loss")
    trainer.save(path)
    trainer.save_checkpoint(folder / name)
    trainer.load_checkpoint(folder / name)
    plait.Session(path).trace({"x": X}, folder / f"{name}.json")

    np.savez_compressed(feeds, x=np.asfortranarray(X).astype(">f4"))
    command = ["plait", "run", path, feeds, "-o", results]
    subprocess.run(command, check=True, env=os.environ | {"LC_ALL": locale})
    assert_allclose(np.load(results)["y"], X @ W, atol=1e-5)


def test_a_hugging_face_cache_is_read_and_never_written_through(tmp_path):
    blobs, snapshot = tmp_path / "models--ü b/blobs", tmp_path / "models--ü b/snapshots/1/onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    proto = onnx.load_from_string(model().to_bytes())
    onnx.save(proto, snapshot / "model.onnx", save_as_external_data=True, location="pöids 1")
    np.save(snapshot / "x.npy", X)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number)).chmod(0o444)
        file.symlink_to(f"../../../blobs/{number}")
    stored = {blob: blob.read_bytes() for blob in blobs.iterdir()}

    command = ["plait", "run", "model.onnx", "x.npy", "--value", "y", "-o", "y.npy"]
    subprocess.run(command, check=True, cwd=snapshot)
    assert_allclose(np.load(snapshot / "y.npy"), X @ W, atol=1e-5)
    plait.load(snapshot / "model.onnx").save(snapshot / "model.onnx")
    assert {blob: blob.read_bytes() for blob in blobs.iterdir()} == stored


LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "fortran": np.asfortranarray,
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "big-endian": lambda a: a.astype(">f4"),
    "list": lambda a: a.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_trainer_takes_any_layout(layout):
    trainer = plait.Trainer(model(), loss="loss")
    trainer.set_weights({"w": layout(2 * W)})
    assert_allclose(trainer.evaluate({"x": layout(X)})["y"], 2 * X @ W, atol=1e-5)
    assert_allclose(trainer.step({"x": layout(X)})["y"], 2 * X @ W, atol=1e-5)
