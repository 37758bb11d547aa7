"""`ferry.linalg` beside NumPy and PyTorch, on one thread: `python -m benchmarks.linalg`.

Ours is a session of one node. Each figure is the time of the faster peer over ours.
Start it with OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1, which NumPy reads as it is imported.
"""

import argparse
import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

import onnx_ferry as ferry
from benchmarks.timing import geometric_mean, medians, model_of, print_table, runner

FUNCTIONS = ("inv", "solve", "cholesky", "slogdet", "qr", "eigh", "svd", "pinv")
BATCH = 10_000


def contest(name: str, shape: Sequence[int], dtype: str) -> dict[str, float]:
    rng = np.random.default_rng(0)
    a = rng.standard_normal(shape)
    if name in ("cholesky", "eigh"):
        a = a @ a.swapaxes(-1, -2) + np.eye(shape[-1])
    arrays = [a.astype(dtype), *[rng.standard_normal((*shape[:-1], 1), dtype)] * (name == "solve")]
    model = model_of(lambda _, *inputs: getattr(ferry.linalg, name)(*inputs), arrays)
    calls = {
        "ours": runner(model, arrays, threads=1),
        "NumPy": partial(getattr(np.linalg, name), *arrays),
        "PyTorch": partial(getattr(torch.linalg, name), *map(torch.from_numpy, arrays)),
    }
    return medians(calls, patience=0.02)


def table(title: str, names: Sequence[str], batch: Sequence[int], sizes: Sequence[int]) -> None:
    """The faster peer's time over ours, for each function, type and size."""
    rows, everything = [], []
    for name, dtype in itertools.product(names, ("float32", "float64")):
        contests = [contest(name, (*batch, n, n), dtype) for n in sizes]
        everything += (ratios := [min(x["NumPy"], x["PyTorch"]) / x["ours"] for x in contests])
        figures = (f"{x:.1f}" for x in (*ratios, geometric_mean(ratios)))
        rows.append([f"`{name}`, {dtype}", *figures, f"{contests[-1]['ours'] * 1e3:.2f}"])
    rows.append(["**Mean**", *[""] * len(sizes), f"**{geometric_mean(everything):.1f}**", ""])
    print_table([title, *(f"{n}x{n}" for n in sizes), "Mean", "Ours at the largest, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FUNCTIONS)
    parser.add_argument("--only", choices=["batches", "single"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.only != "single":
        table(f"{BATCH:,} matrices", arguments.names, [BATCH], (3, 4, 6, 8))
    if arguments.only != "batches":
        table("One matrix", arguments.names, [], (4, 16, 32, 64, 128, 256))


if __name__ == "__main__":
    main()
