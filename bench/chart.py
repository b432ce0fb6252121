"""The chart in docs/performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from tables import FASTEST, OVERHEAD_ONLY, SIZES

COLOURS = {
    "ONNX Runtime": "#2a6fb0",
    "OpenVINO": "#8fb8de",
    FASTEST: "#d9822b",
}
LABELS = {FASTEST: "PyTorch's fastest form"}


def draw(speedups: dict[str, dict[str, float]], path: Path) -> None:
    """For each workload, a bar for plait's speed over each peer's. Bars start at 1."""
    speedups = {name: row for name, row in speedups.items() if name not in OVERHEAD_ONLY}
    figure = Figure((8, 0.5 * len(speedups) + 1), layout="constrained")
    axes = figure.subplots()
    legend = {}
    for row, peers in enumerate(speedups.values()):
        height = 0.8 / len(peers)
        for place, (peer, ratio) in enumerate(peers.items()):
            middle = row - 0.4 + (place + 0.5) * height
            legend[LABELS.get(peer, peer)] = axes.barh(
                middle, ratio - 1, height, left=1, color=COLOURS[peer]
            )
            axes.annotate(f" {ratio:.2f}", (max(ratio, 1), middle), va="center", fontsize=8)
    axes.set_xscale("log")
    ticks = [0.5, 0.75, 1, 1.5, 2, 3, 5]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ratios = [ratio for peers in speedups.values() for ratio in peers.values()]
    axes.set_xlim(min(1, *ratios) / 1.15, max(ratios) * 1.4)
    axes.set_xlabel("plait's speed, as a multiple of the peer's")
    axes.set_yticks(
        range(len(speedups)), [f"{name}\n{SIZES[name]}" for name in speedups], fontsize=8
    )
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend.values(), legend, frameon=False, loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plait"}):
        figure.savefig(path, metadata={"Date": None})
