"""The chart of the kernel benchmark."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.timing import geometric_mean


@dataclass(frozen=True)
class Panel:
    operator: str
    ratios: Mapping[str, Sequence[float]]
    """For each peer, its time over ours on each workload."""


def draw(panels: Sequence[Panel], path: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True)
    for axes, panel in zip(all_axes, panels, strict=True):
        for row, ratios in enumerate(panel.ratios.values()):
            mean = geometric_mean(ratios)
            axes.plot(ratios, [row] * len(ratios), "o", color="#4878b0", alpha=0.4, markersize=5)
            axes.plot(mean, row, "|", color="#b03030", markersize=14, markeredgewidth=2.5)
            label = f"{mean:.0f}x" if mean >= 10 else f"{mean:.1f}x"
            axes.text(1.01, row, label, transform=axes.get_yaxis_transform(), va="center")
        axes.set_yticks(range(len(panel.ratios)), list(panel.ratios))
        axes.set_ylim(len(panel.ratios) - 0.4, -0.6)
        axes.set_title(panel.operator, loc="left", fontsize=10, fontweight="bold")
        axes.set_xscale("log")
        axes.axvline(1, color="gray", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[-1].xaxis.set_major_formatter("{x:g}x")
    all_axes[-1].set_xlabel("The peer's time over ours. Dots: workloads. Bars: geometric means.")
    figure.savefig(path, dpi=120, metadata={"Software": None})
