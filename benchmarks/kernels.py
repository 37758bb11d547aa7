"""The four kernels against their peers: `python -m benchmarks.kernels [OPERATOR ...]`.

Prints a Markdown table for each operator. A full run also draws docs/kernels.png.
"""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.chart import Panel, draw
from benchmarks.timing import THREADS, medians, model_of, print_ratios, runner
from benchmarks.workloads import Workload

CHART = Path(__file__).parents[1] / "docs" / "kernels.png"


@dataclass(frozen=True)
class Suite:
    operator: str
    workloads: Callable[[], Iterable[Workload]]
    baseline: str


SUITES = (
    Suite("Distinct", workloads.distinct, "NumPy or pandas"),
    Suite("Permute", workloads.permute, "memcpy"),
    Suite("Unstack", workloads.unstack, "memcpy"),
    Suite("BatchGather", workloads.gather, "memcpy"),
)


def _torch() -> Any:
    if importlib.util.find_spec("torch") is None:
        return None
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # As with onnxruntime's pools, no spinning.
    torch = importlib.import_module("torch")
    torch.set_num_threads(THREADS)
    return torch


def measure(workload: Workload, baseline: str) -> dict[str, float]:
    """Seconds for ours, and for each peer the least of its formulations."""
    inputs, ours = workload.inputs, model_of(workload.ours, workload.inputs)
    peers = {
        "ours": [runner(ours, inputs)],
        "onnxruntime": [runner(model_of(f, inputs), inputs, None) for f in workload.standard],
        baseline: list(workload.baselines),
    }
    if torch := _torch():
        peers["PyTorch"] = [partial(workload.pytorch, torch, *map(torch.from_numpy, inputs))]
    times = medians({(peer, i): call for peer in peers for i, call in enumerate(peers[peer])})
    return {peer: min(times[peer, i] for i in range(len(peers[peer]))) for peer in peers}


def report(suite: Suite) -> Panel:
    results = {job.name: measure(job, suite.baseline) for job in suite.workloads()}
    print(f"### {suite.operator}\n")
    return Panel(suite.operator, print_ratios("Workload", results))


def main(names: Sequence[str]) -> None:
    panels = [report(suite) for suite in SUITES if not names or suite.operator in names]
    if not names:
        draw(panels, CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
