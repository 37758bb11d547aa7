"""The charts of docs/performance.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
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
        _style(axes, panel.operator)
    all_axes[-1].xaxis.set_major_formatter("{x:g}x")
    all_axes[-1].set_xlabel("The peer's time over ours. Dots: workloads. Bars: geometric means.")
    figure.savefig(path, dpi=120, metadata={"Software": None})


def draw_models(panels: Mapping[str, Mapping[str, Mapping[int, float]]], path: Path) -> None:
    """Given the peer's time over ours, by title, model and number of threads."""
    heights = [len(models) + 1 for models in panels.values()]
    figure = Figure(figsize=(8, 1 + 0.23 * sum(heights) + 0.3 * len(panels)), layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, models) in zip(all_axes, panels.items(), strict=True):
        for threads, marker in zip(next(iter(models.values())), "ox+", strict=False):
            ratios = [by_threads[threads] for by_threads in models.values()]
            label = f"{threads} thread{'s' * (threads > 1)}"
            axes.plot(ratios, range(len(ratios)), marker, color="#4878b0", label=label)
            axes.plot(geometric_mean(ratios), len(ratios), marker, color="#b03030")
        axes.set_yticks(range(len(models) + 1), [*models, "Geometric mean"], fontsize=8)
        axes.set_ylim(len(models) + 0.6, -0.6)
        axes.grid(axis="y", color="#e8e8e8")
        _style(axes, title)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    all_axes[-1].set_xscale("log", base=2)
    all_axes[-1].xaxis.set_major_formatter("{x:g}x")
    all_axes[-1].set_xlabel("The peer's time over ours. Right of the line, we are faster.")
    figure.savefig(path, dpi=120, metadata={"Software": None})


def _style(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xscale("log")
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
