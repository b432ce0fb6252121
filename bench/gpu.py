"""plait against PyTorch, eager and compiled, on one GPU with the inputs already there."""

import argparse
import copy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from jobs import Job, Transformer, classification, gpt2_decode
from torch import Tensor, nn
from torch.nn import functional

import plait

Call = Callable[[], Any]
"""Returns the first output."""

PRECISIONS = ("tf32", "bf16")
RATE = 1e-4
NEW_TOKENS = 128
# Of the first answer, against PyTorch's in float32. Random weights magnify rounding.
TOLERANCES = {"tf32": 0.03, "bf16": 0.3}


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = convolution(inputs, width, 1)
        self.middle = convolution(width, width, 3, stride)
        self.widen = convolution(width, 4 * width, 1)
        self.skip = (
            convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.widen(self.middle(self.narrow(x).relu()).relu()) + self.skip(x)).relu()


def resnet50(batch: int) -> Job:
    model, channels = nn.Sequential(convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            model.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)])
    return Job(model.eval(), [{"image": torch.randn(batch, 3, 224, 224)}])


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(768, 768) for _ in range(3))
        self.project = nn.Linear(768, 768)
        self.feed_forward = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.norms = nn.ModuleList(nn.LayerNorm(768) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (head(x).view(-1, 128, 12, 64).transpose(1, 2) for head in self.heads)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.project(mixed))
        return self.norms[1](x + self.feed_forward(x))


def bert_base(batch: int) -> Job:
    layers = [nn.Embedding(30_522, 768), nn.LayerNorm(768), *(BertLayer() for _ in range(12))]
    return Job(nn.Sequential(*layers).eval(), [{"ids": torch.randint(30_000, (batch, 128))}])


def train() -> Job:
    return classification(Transformer(50_257, 768, 12), torch.randint(50_257, (4, 1024)), 50_257)


JOBS: dict[str, dict[str, Callable[[], Job]]] = {
    "resnet50": {"1 image": lambda: resnet50(1), "64 images": lambda: resnet50(64)},
    "bert_base": {"1 × 128 tokens": lambda: bert_base(1), "64 × 128 tokens": lambda: bert_base(64)},
    "decode": {f"GPT-2, {NEW_TOKENS} tokens after 256": gpt2_decode},
    "train": {"GPT-2, 4 × 1,024 tokens": train},
}


def later_steps(job: Job) -> int:
    """A decoder's further outputs are caches, which become its further inputs."""
    return NEW_TOKENS - 1 if len(job.outputs) > 1 else 0


def on_plait(job: Job, path: Path, precision: str) -> Call:
    feeds = {name: x.cuda() for name, x in job.calls[0].items()}
    options: dict[str, Any] = {"device": "cuda", "precision": precision}
    if job.module.training:
        trainer = plait.Trainer(path, "loss", plait.Adam(RATE), **options)
        return lambda: torch.tensor(trainer.step(feeds)["loss"])
    first, *pasts = feeds
    state = dict(zip(job.outputs[1:], pasts, strict=True))
    session = plait.Session(path, state=state, **options)

    def call() -> Tensor:
        results = session.run(feeds)
        for _ in range(later_steps(job)):
            results = session.run({first: feeds[first]})
        return torch.from_dlpack(results[job.outputs[0]])

    return call


def on_pytorch(job: Job, precision: str, compiled: bool) -> Call:
    """For bfloat16, inference converts the model, and training keeps its weights in float32."""
    trains, is_narrow = job.module.training, precision == "bf16"
    dtype = torch.bfloat16 if is_narrow and not trains else torch.float32
    module = copy.deepcopy(job.module).to("cuda", dtype, memory_format=torch.channels_last)
    feeds = [
        x.to("cuda", dtype if x.is_floating_point() else x.dtype) for x in job.calls[0].values()
    ]
    optimizer = torch.optim.Adam(module.parameters(), RATE, fused=True)
    if compiled:
        module.compile()

    def call() -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = (
            precision != "fp32"
        )
        with (
            torch.set_grad_enabled(trains),
            torch.autocast("cuda", torch.bfloat16, trains and is_narrow),
        ):
            result = module(*feeds)
            for _ in range(later_steps(job)):
                # A decoder has to see each token before it can ask for the next.
                torch.cuda.synchronize()
                result = module(feeds[0], *result[1:])
        if trains:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()
        return (result[0] if isinstance(result, tuple) else result).detach()

    return call


def seconds(call: Call) -> float:
    """The median of a turn of 0.3 s. Each call is waited for, as plait waits for its own."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.3:
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(name: str, size: str, job: Job, path: Path) -> bool:
    job.write(path)
    exact, is_right = on_pytorch(job, "fp32", False)().cpu(), True
    for precision in PRECISIONS:
        torch.compiler.reset()
        calls = [
            on_plait(job, path, precision),
            *(on_pytorch(job, precision, c) for c in (False, True)),
        ]
        error = float((calls[0]().cpu() - exact).norm() / exact.norm())
        is_right &= error <= TOLERANCES[precision]
        turns = [[seconds(call) for call in calls] for _ in range(3)]
        ours, eager, compiled = (1e3 * min(each) for each in zip(*turns, strict=True))
        times = f"{ours:.3g} | {eager:.3g} | {compiled:.3g}"
        figures = f"{times} | {eager / ours:.2f} | {compiled / ours:.2f}"
        print(f"| {name} | {size} | {precision} | {figures} | {error:.1e} |", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=JOBS)
    names = parser.parse_args().names
    if not torch.cuda.is_available():
        sys.exit("there is no GPU")
    columns = (
        "plait, ms | Eager, ms | Compiled, ms | Speed against eager | Against compiled | Error"
    )
    print(f"| Workload | Size | Precision | {columns} |\n|---|---|---|{'--:|' * 6}")
    torch.manual_seed(1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        right = [
            race(name, size, make(), path) for name in names for size, make in JOBS[name].items()
        ]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
