"""A model with its feeds, and the jobs that need only PyTorch."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Feeds = dict[str, Tensor]


@dataclass
class Job:
    module: nn.Module
    """For training, it returns its loss."""
    calls: list[Feeds]
    """One timing covers them all."""
    open_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=lambda: ["result"])

    def write(self, path: Path) -> None:
        trains = self.module.training
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module,
                tuple(self.calls[0].values()),
                path,
                input_names=list(self.calls[0]),
                output_names=self.outputs,
                dynamic_axes=self.open_axes,
                training=torch.onnx.TrainingMode.PRESERVE,
                do_constant_folding=not trains,
                opset_version=17,
                dynamo=False,
            )


class Wrapped(nn.Module):
    """A module behind a function of it and of the feeds."""

    def __init__(self, inner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, *feeds: Tensor) -> Any:
        return self.function(self.inner, *feeds)


class TransformerLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, cache: list[Tensor] | None = None) -> Tensor:
        """A cache holds the keys and the values so far, and is extended."""
        _, length, width = x.shape
        parts = self.qkv(x).split(width, -1)
        query, *memory = (p.view(-1, length, width // 64, 64).transpose(1, 2) for p in parts)
        if cache:
            memory = cache[:] = [torch.cat(pair, 2) for pair in zip(cache, memory, strict=True)]
        mixed = functional.scaled_dot_product_attention(query, *memory, is_causal=not cache)
        x = x + self.project(mixed.transpose(1, 2).reshape(-1, length, width))
        return x + self.narrow(functional.gelu(self.widen(x), approximate="tanh"))


class Transformer(nn.Module):
    """GPT-2's architecture."""

    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.token, self.position = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.layers = nn.ModuleList(TransformerLayer(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.token(ids) + self.position(torch.arange(ids.shape[1], device=ids.device))
        for layer in self.layers:
            x = layer(x)
        return self.head(x)

    def next_token(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x = self.token(ids) + self.position(torch.arange(1, device=ids.device) + past[0].shape[2])
        caches = [list(past[i : i + 2]) for i in range(0, len(past), 2)]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return self.head(x), *(part for cache in caches for part in cache)


def gpt2_decode() -> Job:
    past = {f"past{i}": torch.randn(1, 12, 256, 64) for i in range(24)}
    return Job(
        Wrapped(Transformer(50_257, 768, 12), Transformer.next_token).eval(),
        [{"ids": torch.tensor([[42]]), **past}],
        dict.fromkeys(past, {2: "past"}),
        ["logits", *(f"present{i}" for i in range(24))],
    )


def classification(model: nn.Module, x: Tensor, classes: int) -> Job:
    def loss(model: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(x).reshape(-1, classes), labels.reshape(-1))

    feeds = {"x": x, "labels": torch.randint(classes, model(x).shape[:-1])}
    return Job(Wrapped(model, loss), [feeds], outputs=["loss"])
