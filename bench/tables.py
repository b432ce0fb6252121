"""The tables of docs/performance.md, as Markdown."""

import statistics
from collections.abc import Iterable

from contestants import Figures

Results = dict[str, dict[str, Figures]]
"""By workload, then by engine. The first engine is the one that is compared with the others."""

SIZES = {
    "resnet50": "1 image of 224×224",
    "bert_base": "1 text of 128 tokens",
    "minilm_batch": "8 texts of 64 tokens",
    "minilm_ragged": "8 calls of 7 to 58 tokens",
    "reranker_padded": "8 texts of 22 to 128 tokens, padded",
    "gpt2_decode": "1 token after 256",
    "mobilenet_v2": "1 image of 224×224",
    "lstm": "100 steps of 2 × 2 × 256 cells",
    "tiny_mlp": "3 letters; overhead only",
    "train_resnet18_224": "8 images of 224×224",
    "train_resnet18": "16 images of 32×32",
    "train_transformer": "8 texts of 128 tokens; 4 layers of width 256",
    "train_transformer_1024": "1 text of 1,024 tokens; the same model",
    "train_characters": "32 × 3 letters; overhead only",
}
QUANTISED = ("resnet50", "mobilenet_v2", "bert_base", "minilm_ragged")
SIZES |= {f"{name}_int8": SIZES[name] for name in QUANTISED}
OVERHEAD_ONLY = {"tiny_mlp", "train_characters"}
"""They time little but the cost of a call, so they stay out of the means and the chart."""

FASTEST = "the fastest"


def speedups(results: Results, against_fastest: bool) -> dict[str, dict[str, float]]:
    """On each workload, each peer's time divided by the first engine's."""
    ratios = {}
    for name, figures in results.items():
        ours, *peers = figures
        times = {peer: figures[peer].seconds for peer in peers}
        if against_fastest:
            times = {FASTEST: min(times.values())}
        ratios[name] = {peer: time / figures[ours].seconds for peer, time in times.items()}
    return ratios


def _row(cells: Iterable[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def table(labels: list[str], columns: list[str], rows: list[list[str]]) -> str:
    rule = "|" + "---|" * len(labels) + "--:|" * len(columns)
    return "\n".join([_row(labels + columns), rule, *map(_row, rows)])


def _milliseconds(figures: Figures | None) -> str:
    if figures is None:
        return ""
    return (
        f"{1e3 * figures.seconds:.0f}" if figures.seconds >= 0.1 else f"{1e3 * figures.seconds:.3g}"
    )


def times(results: Results, engines: list[str], against_fastest: bool) -> str:
    ratios = speedups(results, against_fastest)
    peers = [FASTEST] if against_fastest else engines[1:]
    rows = [
        [name, SIZES[name]]
        + [_milliseconds(figures.get(engine)) for engine in engines]
        + [f"{ratios[name][peer]:.2f}" for peer in peers]
        for name, figures in results.items()
    ]
    if counted := [row for name, row in ratios.items() if name not in OVERHEAD_ONLY]:
        means = [f"{statistics.geometric_mean(row[peer] for row in counted):.2f}" for peer in peers]
        rows.append(["Geometric mean", "Without overhead only", *[""] * len(engines), *means])
    columns = [f"{engine}, ms" for engine in engines] + [f"Speed against {peer}" for peer in peers]
    return table(["Workload", "Size"], columns, rows)


def costs(results: Results, engines: list[str]) -> str:
    """The peak memory, and the time to the first answer."""
    rows = [
        [name]
        + [f"{figures[e].megabytes:.0f}" if e in figures else "" for e in engines]
        + [f"{figures[e].first_answer:.2f}" if e in figures else "" for e in engines]
        for name, figures in results.items()
    ]
    columns = [f"{engine}, {unit}" for unit in ("MB", "s") for engine in engines]
    return table(["Workload"], columns, rows)
