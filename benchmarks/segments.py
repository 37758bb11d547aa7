"""`segment_reduce` beside its peers: `python -m benchmarks.segments`.

onnxruntime's peer is ScatterElements, since its ScatterND gives wrong sums on two threads. NumPy's
is the fastest that suits the case: `add.reduceat` for ids in order, `bincount` for one column.
"""

import itertools

import numpy as np

import onnx_ferry as ferry
from benchmarks.timing import medians, model_of, print_ratios, runner
from onnx_ferry.graphs.types.tensor_type import Array

ELEMENTS = 2**21


def with_numpy(values: Array, ids: Array, count: int, ordered: bool) -> Array:
    if values.shape[1] == 1 and not ordered:
        return np.bincount(ids, values[:, 0], count)
    sums = np.zeros((count, values.shape[1]), values.dtype)
    if ordered:
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        sums[ids[starts]] = np.add.reduceat(values, starts)
    else:
        np.add.at(sums, ids, values)
    return sums


def contest(width: int, count: int, ordered: bool) -> dict[str, float]:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((ELEMENTS // width, width), np.float32)
    ids = rng.integers(count, size=len(values))
    arrays = [values, np.sort(ids) if ordered else ids]

    def standard(g: ferry.Graph, rows: ferry.Value, ids: ferry.Value) -> ferry.Value:
        zeros, spread = g.op.ConstantOfShape([count, width]), g.op.Expand(ids[:, None], rows.shape)
        return g.op.ScatterElements(zeros, spread, rows, reduction="add")

    ours = model_of(lambda g, rows, ids: ferry.segment_reduce(rows, ids, count), arrays)
    calls = {
        "ours": runner(ours, arrays),
        "onnxruntime": runner(model_of(standard, arrays), arrays, None),
        "NumPy": lambda: with_numpy(*arrays, count, ordered),
    }
    return medians(calls, patience=0.05)


def main() -> None:
    results = {}
    for width, many, ordered in itertools.product(
        (1, 3, 16, 64, 512), (False, True), (False, True)
    ):
        count = ELEMENTS // width // 4 if many else 16
        name = f"rows of {width}, {count} segments, {'sorted' if ordered else 'random'} ids"
        results[name] = contest(width, count, ordered)
    print_ratios("Sum of 8 MiB of float32", results)


if __name__ == "__main__":
    main()
