"""What is timed: well-known architectures with seeded random weights, as PyTorch exports them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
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
        x = self.token(ids) + self.position(torch.arange(ids.shape[1]))
        for layer in self.layers:
            x = layer(x)
        return self.head(x)

    def next_token(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x = self.token(ids) + self.position(torch.arange(1) + past[0].shape[2])
        caches = [list(past[i : i + 2]) for i in range(0, len(past), 2)]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return self.head(x), *(part for cache in caches for part in cache)


def image_model(make: Callable[[], nn.Module]) -> Job:
    model = make()
    # Fresh running statistics would let the activations grow or vanish from layer to layer.
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 224, 224)], model)
    return Job(model.eval(), [{"image": torch.randn(1, 3, 224, 224)}])


def text_encoder(width: int, layers: int, batch: int, *lengths: int) -> Job:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    bert = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    calls = []
    for length in lengths:
        # Every other text is padded.
        ends = length - torch.arange(batch) % 2 * (length // 4)
        mask = (torch.arange(length) < ends[:, None]).long()
        calls.append({"ids": torch.randint_like(mask, 30_000), "mask": mask})
    model = Wrapped(bert, lambda bert, ids, mask: bert(ids, mask)[0]).eval()
    return Job(model, calls, dict.fromkeys(calls[0], {0: "batch", 1: "length"}))


def reranker() -> Job:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    mask = (
        torch.arange(128) < torch.tensor([[22], [31], [40], [54], [64], [77], [96], [128]])
    ).long()
    feeds = {"ids": torch.randint_like(mask, 30_000) * mask, "mask": mask}
    model = Wrapped(bert, lambda bert, ids, mask: bert(ids, mask)[0]).eval()
    return Job(model, [feeds], dict.fromkeys(feeds, {0: "batch", 1: "length"}))


def gpt2_decode() -> Job:
    past = {f"past{i}": torch.randn(1, 12, 256, 64) for i in range(24)}
    return Job(
        Wrapped(Transformer(50_257, 768, 12), Transformer.next_token).eval(),
        [{"ids": torch.tensor([[42]]), **past}],
        dict.fromkeys(past, {2: "past"}),
        ["logits", *(f"present{i}" for i in range(24))],
    )


def lstm() -> Job:
    parts = nn.ModuleList([nn.LSTM(80, 256, 2, bidirectional=True), nn.Linear(512, 32)])
    model = Wrapped(parts, lambda parts, x: parts[1](parts[0](x)[0]))
    return Job(model.eval(), [{"frames": torch.randn(100, 1, 80)}])


def character_model() -> nn.Module:
    hidden = nn.Sequential(nn.Embedding(27, 10), nn.Flatten(), nn.Linear(3 * 10, 100), nn.Tanh())
    return hidden.append(nn.Linear(100, 27))


def classification(model: nn.Module, x: Tensor, classes: int) -> Job:
    def loss(model: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(x).reshape(-1, classes), labels.reshape(-1))

    feeds = {"x": x, "labels": torch.randint(classes, model(x).shape[:-1])}
    return Job(Wrapped(model, loss), [feeds], outputs=["loss"])


JOBS: dict[str, Callable[[], Job]] = {
    "resnet50": lambda: image_model(torchvision.models.resnet50),
    "mobilenet_v2": lambda: image_model(torchvision.models.mobilenet_v2),
    "bert_base": lambda: text_encoder(768, 12, 1, 128),
    "minilm_batch": lambda: text_encoder(384, 6, 8, 64),
    "minilm_ragged": lambda: text_encoder(384, 6, 1, 23, 7, 41, 12, 58, 9, 30, 17),
    "reranker_padded": reranker,
    "gpt2_decode": gpt2_decode,
    "lstm": lstm,
    "tiny_mlp": lambda: Job(character_model().eval(), [{"x": torch.tensor([[3, 1, 4]])}]),
    "train_characters": lambda: classification(character_model(), torch.randint(27, (32, 3)), 27),
    "train_resnet18": lambda: classification(
        torchvision.models.resnet18(num_classes=10), torch.randn(16, 3, 32, 32), 10
    ),
    "train_resnet18_224": lambda: classification(
        torchvision.models.resnet18(num_classes=10), torch.randn(8, 3, 224, 224), 10
    ),
    "train_transformer": lambda: classification(
        Transformer(4096, 256, 4), torch.randint(4096, (8, 128)), 4096
    ),
    "train_transformer_1024": lambda: classification(
        Transformer(4096, 256, 4), torch.randint(4096, (1, 1024)), 4096
    ),
}


def make_job(name: str) -> Job:
    torch.manual_seed(1)
    job = JOBS[name]()
    # Biases of 0 and scales of 1 would let an engine leave work out that a trained model needs.
    with torch.no_grad():
        for vector in (p for p in job.module.parameters() if p.ndim == 1):
            vector.add_(torch.randn_like(vector), alpha=0.02)
    return job
