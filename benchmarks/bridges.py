"""What each bridge gains over plain onnxruntime: `python -m benchmarks.bridges [CASE ...]`.

Given folders with recorded models, it times those, on any system. Otherwise it times each kernel
behind the PyOp bridge against its body, whether or not the bridge would take it.
"""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import onnx_ferry as ferry
from benchmarks.timing import medians, model_of, print_ratios, print_table, runner
from onnx_ferry.ops.bag_reduce import BagReduce
from onnx_ferry.ops.batch_scatter import BatchScatter
from onnx_ferry.ops.linalg.lu import Lu
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.spectral.inverse_short_time_fourier import InverseShortTimeFourier
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.runtime import pyop

ROWS = (1, 32, 256, 4096)
WIDTH = 64
_WINDOW = np.hanning(WIDTH + 2)[1:-1].astype(np.float32)
_SCALE = np.int32([1 << 30]), np.int8([38]), np.int32([0])


JOBS: dict[str, Callable[..., Any]] = {
    "Distinct": lambda codes, **_: ferry.unique(codes),
    "BatchGather": lambda x, ids, **_: ferry.gather(x, ids, axis=0, batch_dims=0),
    "Permute": lambda x, **_: ferry.permute(x),
    "SegmentReduce": lambda x, ids, **_: ferry.segment_reduce(x, ids, ids.shape[0]),
    "BatchScatter": lambda x, ids, **_: BatchScatter()(x, ids, x),
    "BagReduce": lambda x, ids, **_: BagReduce()(x, ids, np.float32([1]), ids, ids + 4),
    "Rescale": lambda codes, **_: Rescale()(codes, *_SCALE),
    "TableLookup": lambda small, **_: TableLookup()(np.arange(256).astype(np.int8), small),
    **{
        name.title(): partial(lambda f, squares, **_: f(squares), getattr(ferry.linalg, name))
        for name in ("cholesky", "eigh", "qr", "slogdet", "svd")
    },
    "Lu": lambda squares, **_: Lu(output_count=2)(squares),
    "Solve": lambda squares, **_: ferry.linalg.solve(squares, squares),
    "SearchSorted": lambda x, **_: ferry.searchsorted(np.linspace(0, 1, 999, dtype="f"), x),
    "SortedSlice": lambda x, **_: ferry.kthvalue(x, WIDTH // 2),
    "CumulativeProduct": lambda x, **_: ferry.cumprod(x, 1),
    "CumulativeExtreme": lambda x, **_: ferry.cummax(x, 1),
    "PairwiseDistance": lambda x, **_: ferry.cdist(x, np.eye(WIDTH, dtype="f")),
    "SpecialFunction": lambda x, **_: ferry.special.lgamma(x),
    "Fourier": lambda x, **_: abs(np.fft.rfft(x)),
    "ShortTimeFourier": lambda x, **_: abs(ferry.fft.stft(x.reshape(-1), WIDTH, window=_WINDOW)),
    "InverseShortTimeFourier": lambda x, **_: InverseShortTimeFourier(hop=16, onesided=0)(
        x.reshape(1, 32, -1, 2), _WINDOW[:32], np.int64(16 * x.shape[0])
    ),
}


def gain(job: Callable[..., Any], rows: int) -> str:
    rng = np.random.default_rng(0)
    x = rng.random((rows, WIDTH), np.float32)
    squares = x.reshape(rows, 8, 8)
    inputs = {
        "x": x,
        "ids": rng.integers(0, rows, rows),
        "codes": rng.integers(0, 1000, x.size, np.int32),
        "small": rng.integers(-128, 128, x.size, np.int8),
        "squares": squares @ squares.mT + np.eye(8, dtype=np.float32),
    }
    arrays = [*inputs.values()]
    model = model_of(lambda _, *values: job(**dict(zip(inputs, values, strict=True))), arrays)
    calls = {way: runner(model, arrays, way, threads=1) for way in ("pyop", None)}
    times = medians(calls, patience=0.02)
    return f"{times[None] / times['pyop']:.2f}"


def time_case(folder: Path) -> dict[str, float]:
    model = ferry.convert(folder / json.loads((folder / "case.json").read_text())["model"])
    inputs = [np.load(file) for file in sorted(folder.glob("input_?.npy"))]
    ways = {"ours": "direct", "Plain onnxruntime": None, "PyOp bridge": "pyop"}
    return medians({name: runner(model, inputs, way, threads=1) for name, way in ways.items()})


def main(folders: Sequence[Path]) -> None:
    if folders:
        print_ratios("Model", {folder.name: time_case(folder) for folder in folders}, digits=3)
    else:
        pyop.BREAK_EVEN.update(dict.fromkeys(JOBS, 0))
        header = ["Body's time over PyOp's", *(f"{rows * WIDTH:,} elements" for rows in ROWS)]
        print_table(header, ([name, *(gain(job, n) for n in ROWS)] for name, job in JOBS.items()))


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
