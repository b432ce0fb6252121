"""Print the tables of docs/performance.md. Nothing else should run meanwhile."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import peers
import tables
from contestants import Figures, compare, files_of

import generation

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
CPU_INFO = Path("/proc/cpuinfo").read_text()
TRAINING = [name for name in tables.SIZES if name.startswith("train")]
QUANTISED = [name for name in tables.SIZES if name.endswith("_int8")]
INFERENCE = [name for name in tables.SIZES if name not in TRAINING + QUANTISED]
LARGE = ["resnet50", "bert_base", "minilm_batch", "minilm_ragged", "gpt2_decode"]
RUNTIMES = ["plait", "ONNX Runtime", "OpenVINO"]
CHANNELS_LAST = "PyTorch channels-last"


def caption(engines: list[str], threads: int) -> str:
    processor = re.findall(r"model name\s*: (.*)", CPU_INFO) or ["this CPU"]
    versions = [
        f"{peer} {version}" for peer, version in peers.versions().items() if peer in engines
    ]
    against = f", against {' and '.join(versions)}" if versions else ""
    cores = "1 core" if threads == 1 else f"{threads} cores"
    vectors = " (AVX-512)" if "avx512f" in CPU_INFO else ""
    return f"On {cores} of an {processor[0]}{vectors}{against}."


@dataclass
class Bench:
    turns: int
    only: list[str]
    speedups: dict[str, dict[str, float]] = field(default_factory=dict)
    """For the chart: over each peer, on each workload."""

    def chosen(self, names: list[str]) -> list[str]:
        return [name for name in names if any(word in name for word in self.only)]

    def measure(
        self, name: str, engines: list[str], threads: int, tolerance: float
    ) -> dict[str, Figures]:
        print(f"timing {name}", file=sys.stderr, flush=True)
        engines = [engine for engine in engines if engine != CHANNELS_LAST or "resnet" in name]
        figures = compare(name, engines, threads, self.turns)
        if wrong := {e: f.error for e, f in figures.items() if not f.error <= tolerance}:
            sys.exit(f"on {name}, these differ from {engines[0]}: {wrong}")
        return figures

    def report(
        self,
        names: list[str],
        engines: list[str],
        threads: int = CORES,
        tolerance: float = 1e-3,
        against_fastest: bool = False,
    ) -> tables.Results:
        """Print the first engine's figures beside the others', and return them."""
        results = {n: self.measure(n, engines, threads, tolerance) for n in self.chosen(names)}
        print(
            caption(engines, threads), tables.times(results, engines, against_fastest), sep="\n\n"
        )
        if threads == CORES:
            print("\nPeak memory, and time to the first answer:\n")
            print(tables.costs(results, engines), flush=True)
        return results

    def prepare(self) -> None:
        """Do the work that needs no idle machine."""
        peers.install()
        for name in self.chosen(INFERENCE + QUANTISED + TRAINING):
            files_of(name)
        generation.prepare()
        print(*(f"{peer} {version}" for peer, version in peers.versions().items()), sep=", ")

    def inference(self) -> None:
        self.speedups |= tables.speedups(self.report(INFERENCE, RUNTIMES), against_fastest=False)

    def one_core(self) -> None:
        self.report(INFERENCE, RUNTIMES, threads=1)

    def int8(self) -> None:
        # With random weights, a number that rounds the other way changes much of what follows.
        self.report(QUANTISED, RUNTIMES, tolerance=0.5, against_fastest=True)

    def int16(self) -> None:
        self.report(LARGE, ["plait int16", *RUNTIMES[1:]], tolerance=0.03, against_fastest=True)

    def bfloat16(self) -> None:
        if "bf16" not in CPU_INFO:
            return print("This CPU has no bfloat16.")
        # A ResNet with random weights magnifies rounding errors.
        self.report(LARGE, ["plait bf16", "OpenVINO bf16"], tolerance=0.3)

    def training(self) -> None:
        engines = ["plait", "PyTorch", CHANNELS_LAST, "torch.compile"]
        results = self.report(TRAINING, engines, against_fastest=True)
        self.speedups |= tables.speedups(results, against_fastest=True)

    def recomputation(self) -> None:
        names = [name for name in TRAINING if name not in tables.OVERHEAD_ONLY]
        self.report(names, ["plait recompute", "plait"])


def accuracy(_: Bench) -> None:
    import accuracy

    accuracy.report()


def growth(_: Bench) -> None:
    import growth

    growth.new_lengths()
    growth.generation()
    growth.large_graphs()


def command(*words: str | Path) -> Callable[[Bench], object]:
    path = os.pathsep.join([str(peers.WHEELS), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    return lambda _: subprocess.run(words, check=True, cwd=ROOT, env=environment)


SECTIONS: dict[str, Callable[[Bench], object]] = {
    "prepare": Bench.prepare,
    "inference": Bench.inference,
    "one-core": Bench.one_core,
    "generation": lambda bench: generation.race(max(1, bench.turns // 3)),
    "int8": Bench.int8,
    "int16": Bench.int16,
    "bfloat16": Bench.bfloat16,
    "accuracy": accuracy,
    "training": Bench.training,
    "recomputation": Bench.recomputation,
    "growth": growth,
    "gemm": command("bench_gemm"),
    "updates": command(sys.executable, "bench/updates.py"),
    "real-models": command(sys.executable, "tools/real_models"),
}


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument(
        "-k",
        nargs="+",
        default=[""],
        metavar="WORD",
        help="only workloads whose names hold one of these",
    )
    parser.add_argument("--turns", type=int, default=9, help="how many each engine takes")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw inference and training")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}; there are {', '.join(SECTIONS)}")
    bench = Bench(arguments.turns, arguments.k)
    sections = arguments.sections or list(SECTIONS)
    if "prepare" not in sections and not peers.PACKAGES.keys() <= peers.versions().keys():
        peers.install()
    for name in sections:
        print(f"\n## {name}\n", flush=True)
        SECTIONS[name](bench)
    if arguments.chart and bench.speedups:
        import chart

        chart.draw(bench.speedups, arguments.chart)


if __name__ == "__main__":
    main()
