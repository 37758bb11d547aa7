"""What `ferry.optimize` gains: `python -m benchmarks.optimize [TRANSFORMER.onnx]`.

Without an argument it times each standard pattern against our node, at sizes on both sides of the
policy's limits, and marks with * those that `optimize` raises. With one, it times that text
encoder before and after.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx

import onnx_ferry as ferry
from benchmarks.timing import medians, model_of, runner
from onnx_ferry.graphs.types.tensor_type import Array

Contest: TypeAlias = tuple[Callable[..., Any], Callable[..., Any], list[Array]]
"""The standard nodes, ours, and the inputs."""

SIZES = {"16 KiB": 2**14, "300 KiB": 300 * 2**10, "2 MiB": 2**21, "16 MiB": 2**24}
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
N = 0  # In a shape, the sizes that grow.


def filled(shape: Sequence[int], dtype: npt.DTypeLike, size: int) -> Array:
    fixed = math.prod(filter(None, shape)) * np.dtype(dtype).itemsize
    n = math.ceil((size / fixed) ** (1 / shape.count(N)))
    return np.ones([dim or n for dim in shape], dtype)


def transpose(
    shape: list[int], perm: list[int], dtype: npt.DTypeLike = np.float32
) -> Callable[[int], Contest]:
    return lambda size: (
        lambda g, x: g.op.Transpose(x, perm=perm),
        lambda g, x: ferry.permute(x, perm),
        [filled(shape, dtype, size)],
    )


def split(shape: list[int], axis: int, dtype: npt.DTypeLike) -> Callable[[int], Contest]:
    def standard(g: ferry.Graph, x: ferry.Value) -> list[ferry.Value]:
        pieces = g.op.Split(x, axis=axis, num_outputs=shape[axis], outputs=shape[axis])
        return [g.op.Squeeze(piece, [axis]) for piece in pieces]

    return lambda size: (
        standard,
        lambda g, x: ferry.unstack(x, axis),
        [filled(shape, dtype, size)],
    )


def gather(row: int) -> Callable[[int], Contest]:
    table, rng = np.ones((4, 1000, row), np.float32), np.random.default_rng(0)
    return lambda size: (
        lambda g, x, i: g.op.GatherND(x, i, batch_dims=1),
        lambda g, x, i: ferry.gather(x, g.op.Squeeze(i, [-1]), wrap_negative=True),
        [table, rng.integers(0, 1000, (4, math.ceil(size / (16 * row)), 1))],
    )


CONTESTS = {
    "Transpose, float32 matrix": transpose([N, N], [1, 0]),
    "Transpose, uint8 matrix": transpose([N, N], [1, 0], np.uint8),
    "Transpose, float32 NHWC to NCHW, 3 channels": transpose([1, N, N, 3], TO_NCHW),
    "Transpose, uint8 NCHW to NHWC, 3 channels": transpose([1, 3, N, N], TO_NHWC, np.uint8),
    "Transpose, float32 NCHW to NHWC, 32 channels": transpose([1, 32, N, N], TO_NHWC),
    "Transpose, float32 NCHW to NHWC, 256 channels": transpose([1, 256, N, N], TO_NHWC),
    "Transpose, float32 NHWC to NCHW, 32 channels": transpose([1, N, N, 32], TO_NCHW),
    "Transpose, float32 reversal of rank 3": transpose([N, N, N], [2, 1, 0]),
    "Transpose, float32 attention heads": transpose([2, N, 4, 64], [0, 2, 1, 3]),
    "Split and Squeeze, float32, first axis": split([3, N, N], 0, np.float32),
    "Split and Squeeze, uint8, last axis": split([N, N, 3], 2, np.uint8),
    "GatherND, rows of 4 float32": gather(4),
    "GatherND, rows of 64 float32": gather(64),
    "GatherND, rows of 512 float32": gather(512),
}


def speedup(standard: Callable[..., Any], ours: Callable[..., Any], arrays: list[Array]) -> str:
    model = model_of(standard, arrays)
    calls = {
        "standard": runner(model, arrays, None),
        "ours": runner(model_of(ours, arrays), arrays),
    }
    times = medians(calls, rounds=41, patience=0.15)
    raised = any(node.domain for node in ferry.optimize(model).graph.node)
    return f"{times['standard'] / times['ours']:.1f}{' *' * raised}"


def time_patterns() -> None:
    print("| Speed-up |", " | ".join(SIZES), "|\n| ---", "| --- " * len(SIZES) + "|")
    for name, contest in CONTESTS.items():
        print(f"| {name} |", " | ".join(speedup(*contest(size)) for size in SIZES.values()), "|")


def time_encoder(path: str) -> None:
    before = onnx.load(path)
    after = ferry.optimize(before)
    print("Nodes raised:", sum(node.domain == "onnx_ferry" for node in after.graph.node))
    for shape in ((1, 32), (8, 128)):
        ids = np.random.default_rng(0).integers(1000, 20000, shape)
        arrays = [ids, np.ones_like(ids), np.zeros_like(ids)]
        calls = {"before": runner(before, arrays, None), "after": runner(after, arrays)}
        plain, ours = (np.asarray(call()) for call in calls.values())
        difference = np.abs(ours - plain).max() / np.abs(plain).max()
        times = medians(calls, rounds=61, patience=5)
        figures = ", ".join(f"{name} {time * 1000:.2f} ms" for name, time in times.items())
        print(f"{shape[0]} x {shape[1]} tokens: {figures}; largest difference: {difference:.0e}")


if __name__ == "__main__":
    time_encoder(sys.argv[1]) if sys.argv[1:] else time_patterns()
