"""The examples that run published models, against ONNX Runtime."""

import importlib.resources
import runpy
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import plait
from checkout import EXAMPLES

# A flower, and the Summer Palace in Beijing.
PHOTOGRAPHS = importlib.resources.files("sklearn.datasets.images")


def download(repository, *names):
    for name in names:
        try:
            hf_hub_download(repository, name)
        except OSError as error:
            pytest.skip(f"cannot download {name} of {repository}: {error}")


def lines_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line.split(maxsplit=1) for line in done.stdout.splitlines()]


def assert_agrees_with_onnxruntime(model, feeds, folder):
    """From Python, and from the command."""
    (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    np.savez(folder / "feeds.npz", **feeds)
    lines_of("plait", "run", model, folder / "feeds.npz", "-o", folder / "result.npy")
    (from_python,) = plait.Session(model).run(feeds).values()
    for actual in (from_python, np.load(folder / "result.npy")):
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def test_minilm_embeds_sentences(tmp_path):
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json")
    script = EXAMPLES / "embed_sentences.py"
    example = runpy.run_path(str(script))
    feeds = example["tokenize"]([*example["SENTENCES"], "Short."])
    assert_agrees_with_onnxruntime(example["download_model"](), feeds, tmp_path)

    same, paraphrase, unrelated = (float(line[0]) for line in lines_of(sys.executable, script))
    assert same == 1 and paraphrase > 0.5 and unrelated < 0.2


def test_resnet_classifies_a_photograph(tmp_path):
    download("timm/resnet50.a1_in1k", "model.safetensors")
    lines_of(sys.executable, EXAMPLES / "export_resnet.py", tmp_path)
    script = EXAMPLES / "classify_image.py"
    prepare = runpy.run_path(str(script))["prepare"]
    images = np.concatenate([prepare(PHOTOGRAPHS / name) for name in ("flower.jpg", "china.jpg")])
    assert_agrees_with_onnxruntime(tmp_path / "resnet50.onnx", {"image": images}, tmp_path)

    photograph = PHOTOGRAPHS / "china.jpg"
    from_python = lines_of(sys.executable, script, tmp_path, photograph)
    from_cpp = lines_of("example_classify_image", tmp_path, photograph)
    assert from_python[0][1] == from_cpp[0][1] == "palace"
    assert float(from_python[0][0]) > 0.99 and float(from_cpp[0][0]) > 0.99


def test_minilm_embeddings_hardly_move_in_bfloat16(monkeypatch):
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json")
    monkeypatch.setenv("PLAIT_EMULATE_BF16", "1")
    example = runpy.run_path(str(EXAMPLES / "embed_sentences.py"))
    feeds = example["tokenize"](example["SENTENCES"])
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    def embeddings(precision):
        states = plait.Session(model, precision=precision).run(feeds)["last_hidden_state"]
        sums = (states * feeds["attention_mask"][..., None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    cosines = (embeddings("fp32") * embeddings("bf16")).sum(axis=1)
    assert 0.9999 < cosines.min() < 1 - 1e-6
