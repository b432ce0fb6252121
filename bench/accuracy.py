"""What each precision does to a product, and to the answers of three published models."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import tables
import torch
import transformers

import plait

PRECISIONS = ["fp32", "int16", "bf16"]
SENTENCES, WINDOWS, WINDOW = 512, 8, 512
PROSE = " ".join(" ".join(topics.values()).split())
"""Python's reference manual, which every installation has."""


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids)[0]


def sessions(kind: Any, name: str, **settings: Any) -> Iterator[plait.Session]:
    model = kind.from_pretrained(name, dtype=torch.float32, **settings)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            FirstOutput(model).eval(),
            (torch.arange(8)[None],),
            path,
            input_names=["ids"],
            output_names=["y"],
            dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}],
            verbose=False,
        )
        yield from (plait.Session(path, precision=precision) for precision in PRECISIONS)


def on_sentences(kind: Any, name: str) -> list[list[np.ndarray]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sentences = re.findall(r"(?<=\. )[A-Z][a-z ,]{30,200}\.", PROSE)
    rows = tokenizer(list(dict.fromkeys(sentences))[:SENTENCES])["input_ids"]
    return [[s.run({"ids": np.array([r])})["y"][0] for r in rows] for s in sessions(kind, name)]


def product_error(precision: str) -> str:
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((128, 768), (768, 768)))
    b = plait.Builder()
    rows = b.input("x", "float32", x.shape)
    if precision == "int8":  # Not a setting: it is in the file, as dynamic quantisation writes it.
        steps, precision = np.abs(w).max(0) / 127, "fp32"
        codes, scale, zero = b.dynamic_quantize_linear(rows)
        sums = b.matmul_integer(codes, np.round(w / steps).astype(np.int8), zero)
        b.output("y", b.cast(sums, to="float32") * (scale * steps))
    else:
        b.output("y", b.matmul(rows, w))
    y = plait.Session(b.build(), precision=precision).run({"x": x})["y"]
    exact = x.astype(np.float64) @ w
    return f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.1e}"


def embedding_errors() -> list[str]:
    states = on_sentences(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    means = np.array([[tokens.mean(0) for tokens in each] for each in states])
    errors = np.linalg.norm(means - means[0], axis=2) / np.linalg.norm(means[0], axis=1)
    return [f"{worst:.1e}" if worst else "0" for worst in errors.max(1)]


def changed_labels() -> list[str]:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    labels = np.argmax(on_sentences(transformers.AutoModelForSequenceClassification, name), 2)
    return [f"{count} of {labels.shape[1]}" for count in (labels != labels[0]).sum(1)]


def perplexities() -> list[str]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = transformers.AutoTokenizer.from_pretrained(name)(PROSE[:30_000])["input_ids"]
    windows = np.reshape(ids[: WINDOWS * WINDOW], (WINDOWS, WINDOW))

    def loss(session: plait.Session, window: np.ndarray) -> float:
        logits = torch.from_numpy(session.run({"ids": window[None]})["y"][0, :-1])
        return float(torch.nn.functional.cross_entropy(logits, torch.from_numpy(window[1:])))

    each = sessions(transformers.AutoModelForCausalLM, name, use_cache=False)
    return [f"{np.exp(np.mean([loss(s, window) for window in windows])):.3f}" for s in each]


def report() -> None:
    errors = [[precision, product_error(precision)] for precision in [*PRECISIONS, "int8"]]
    print(tables.table(["Format"], ["Error of a product"], errors), end="\n\n")
    rows = [
        ["all-MiniLM-L6-v2: the largest relative change of an embedding", *embedding_errors()],
        ["DistilBERT for SST-2: labels that change", *changed_labels()],
        [f"SmolLM2-135M-Instruct: perplexity on {WINDOWS} × {WINDOW} tokens", *perplexities()],
    ]
    print(tables.table(["Measure"], PRECISIONS, rows))
