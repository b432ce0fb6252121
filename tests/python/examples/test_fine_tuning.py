"""The example that fine-tunes MiniLM, against the same run in PyTorch."""

import importlib
import sys

import torch
import transformers
from numpy.testing import assert_allclose

from checkout import EXAMPLES
from op_harness import run_onnxruntime
from test_pretrained_examples import download, lines_of

ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"


def test_minilm_follows_pytorch(tmp_path, monkeypatch):
    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json")
    download(ORIGINAL, "config.json", "model.safetensors")
    saved = tmp_path / "tuned.onnx"
    lines = lines_of(sys.executable, EXAMPLES / "fine_tune_minilm.py", saved)
    assert [word for word, _ in lines[20:]] == ["complaint:", "praise:"]

    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("fine_tune_minilm")
    initial = example.with_head(example.download_model()).weights()
    head = [
        torch.tensor(initial[f"head.{part}"], requires_grad=True) for part in ("weight", "bias")
    ]
    encoder = transformers.BertModel.from_pretrained(ORIGINAL, add_pooling_layer=False).eval()

    def logits(feeds):
        inputs = {name: torch.from_numpy(x) for name, x in feeds.items() if name != "labels"}
        total = (encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(total) @ head[0] + head[1]

    optimizer = torch.optim.AdamW([*encoder.parameters(), *head], example.LEARNING_RATE, fused=True)
    losses = []
    for batch in example.batches():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits(batch), torch.from_numpy(batch["labels"]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert_allclose(
        [float(text.split()[-1]) for _, text in lines[:20]], losses, rtol=1e-3, atol=1e-5
    )

    unseen = example.tokenize(example.UNSEEN)
    assert_allclose(run_onnxruntime(saved, unseen)[-1], logits(unseen).detach(), atol=1e-2)
