"""What is timed: well-known architectures with seeded random weights, as PyTorch exports them."""

from collections.abc import Callable

import torch
import torchvision
import transformers
from jobs import Job, Transformer, Wrapped, classification, gpt2_decode
from torch import nn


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


def lstm() -> Job:
    parts = nn.ModuleList([nn.LSTM(80, 256, 2, bidirectional=True), nn.Linear(512, 32)])
    model = Wrapped(parts, lambda parts, x: parts[1](parts[0](x)[0]))
    return Job(model.eval(), [{"frames": torch.randn(100, 1, 80)}])


def character_model() -> nn.Module:
    hidden = nn.Sequential(nn.Embedding(27, 10), nn.Flatten(), nn.Linear(3 * 10, 100), nn.Tanh())
    return hidden.append(nn.Linear(100, 27))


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
