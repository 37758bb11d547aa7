"""Whole TOSA models on one thread: `python -m benchmarks.tosa_models PEERS FOLDER ...`.

PEERS is the Python of an environment with tosa-tools, iree-base-compiler and iree-base-runtime.
Each folder holds `model.tosa` and `input_0.npy`, `input_1.npy` and so on.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from benchmarks.timing import median_seconds, print_ratios, runner, seconds


def steady(timer: Callable[[], float]) -> float:
    """The median of 0.1 s of runs, since the first find the caches full of another's data."""
    times = [timer()]
    while sum(times) < 0.1:
        times.append(timer())
    return statistics.median(times)


def measure(python: str, folder: Path) -> dict[str, float]:
    source, files = folder / "model.tosa", sorted(folder.glob("input_?.npy"))
    model, inputs = ferry.convert(source), [np.load(file) for file in files]
    with subprocess.Popen(
        [python, Path(__file__).with_name("tosa_peers.py"), source, *files],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    ) as peers:

        def ask(peer: str) -> float:
            print(peer, file=peers.stdin, flush=True)
            return float(peers.stdout.readline())

        timers = {
            "ours": partial(seconds, runner(model, inputs, threads=1)),
            "reference": partial(ask, "reference"),
            "IREE": partial(ask, "IREE"),
            "plain onnxruntime": partial(seconds, runner(model, inputs, None, threads=1)),
        }
        turns = {name: partial(steady, timer) for name, timer in timers.items()}
        return median_seconds(turns, rounds=15, patience=5)


def main(python: str, folders: Sequence[str]) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # The peers inherit it.
    print_ratios("Model", {Path(name).name: measure(python, Path(name)) for name in folders})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
