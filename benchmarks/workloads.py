"""The jobs that the kernels are measured on, each with every way in which its peers can do it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import Array

MILLION = 1_000_000
Formulation = Callable[..., Any]


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Array]
    ours: Formulation
    """Takes a graph and its inputs, as do the `standard` formulations."""
    standard: Sequence[Formulation]
    baselines: Sequence[Callable[[], object]]
    """What else the job is held against: a memcpy, or NumPy and pandas."""
    pytorch: Formulation
    """Takes the torch module and the inputs as its tensors."""


def _filled(shape: Sequence[int], dtype: str) -> Array:
    size = int(np.prod(shape))
    return np.resize(np.arange(251).astype(dtype), size).reshape(shape)


def _memcpy(size: int) -> Callable[[], object]:
    source, target = np.ones(size, np.uint8), np.ones(size, np.uint8)
    return lambda: np.copyto(target, source)


def _label(x: Array) -> str:
    return f"{x.dtype} {'x'.join(map(str, x.shape))}"


def key_patterns(rng: np.random.Generator, count: int = MILLION) -> Mapping[str, Array]:
    return {
        "1,000 distinct": rng.integers(0, 1000, count),
        "100,000 distinct": rng.integers(0, 100_000, count),
        "nearly all distinct": rng.integers(0, 2**40, count),
        "Zipf ids": np.minimum(rng.zipf(1.2, count), 2**40),
        "multiples of 2^20": rng.integers(0, 200_000, count) << 20,
    }


def distinct() -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    for dtype in (np.int64, np.float32):
        for name, keys in key_patterns(rng).items():
            yield deduplication(f"{np.dtype(dtype)}, {name}", keys.astype(dtype), None)
    for pool in (1000, 100_000):
        hashed = rng.integers(0, 2**63, pool)[rng.integers(0, pool, MILLION)]
        yield deduplication(f"int64, {pool:,} distinct 63-bit ids", hashed, None)
    vertices = rng.standard_normal((60_000, 3)).astype(np.float32)
    yield deduplication("float32 rows of 3", vertices[rng.integers(0, 60_000, MILLION // 3)], 0)
    codes = rng.integers(0, 1000, (5000, 16))
    yield deduplication("int64 rows of 16", codes[rng.integers(0, 5000, MILLION // 16)], 0)


def deduplication(name: str, x: Array, axis: int | None) -> Workload:
    def standard(ascending: int) -> Formulation:
        return lambda g, x: g.op.Unique(x, axis=axis, sorted=ascending, outputs=3)[::2]

    baselines: list[Callable[[], object]] = [lambda: np.unique(x, axis=axis, return_inverse=True)]
    if axis is None:
        baselines.append(lambda: pd.factorize(x))
    return Workload(
        name,
        [x],
        lambda g, x: ferry.unique(x, axis),
        [standard(0), standard(1)],
        baselines,
        lambda torch, x: torch.unique(x, sorted=False, return_inverse=True, dim=axis),
    )


_PERMUTATIONS = [
    ("float32", (4096, 4096), (1, 0)),
    ("float32", (3001, 2003), (1, 0)),
    ("uint8", (4096, 4096), (1, 0)),
    ("uint8", (2999, 3001), (1, 0)),
    ("float16", (2048, 2048), (1, 0)),
    ("float64", (1531, 2053), (1, 0)),
    ("uint8", (8, 3, 720, 1280), (0, 2, 3, 1)),
    ("uint8", (1, 1080, 1920, 3), (0, 3, 1, 2)),
    ("float32", (32, 3, 224, 224), (0, 2, 3, 1)),
    ("float32", (32, 299, 299, 3), (0, 3, 1, 2)),
    ("float32", (16, 256, 56, 56), (0, 2, 3, 1)),
    ("float16", (16, 57, 57, 96), (0, 3, 1, 2)),
    ("float32", (8, 512, 12, 64), (0, 2, 1, 3)),
    ("float16", (16, 1024, 16, 64), (0, 2, 3, 1)),
    ("float32", (33, 65, 47, 51), (3, 2, 1, 0)),
    ("int64", (128, 128, 256), (2, 1, 0)),
    ("float32", (9, 11, 13, 15, 17, 19), (4, 1, 5, 0, 3, 2)),
    ("uint8", (16, 16, 16, 16, 16, 16), (5, 4, 3, 2, 1, 0)),
]


def permute() -> Iterator[Workload]:
    return (permutation(*case) for case in _PERMUTATIONS)


def permutation(dtype: str, shape: Sequence[int], perm: Sequence[int]) -> Workload:
    x = _filled(shape, dtype)
    return Workload(
        f"{_label(x)} by {''.join(map(str, perm))}",
        [x],
        lambda g, x: ferry.permute(x, perm),
        [lambda g, x: g.op.Transpose(x, perm=perm)],
        [_memcpy(x.nbytes)],
        lambda torch, x: x.permute(*perm).contiguous(),
    )


_UNSTACKINGS = [
    ("float32", (8, 1024, 1024), 0),
    ("uint8", (3, 1080, 1920), 0),
    ("float32", (512, 16, 1001), 1),
    ("float16", (65536, 6, 24), 1),
    ("float32", (100_003, 32), -1),
    ("uint8", (2160, 3840, 3), -1),
    ("uint8", (1080, 1920, 4), -1),
    ("float32", (1080, 1920, 3), -1),
    ("float16", (2048, 2048, 4), -1),
    ("float64", (1_000_003, 3), -1),
]


def unstack() -> Iterator[Workload]:
    return (unstacking(*case) for case in _UNSTACKINGS)


def unstacking(dtype: str, shape: Sequence[int], axis: int) -> Workload:
    x = _filled(shape, dtype)
    count, axis = shape[axis], axis % x.ndim

    def split(g: ferry.Graph, x: ferry.Value, axis: int = axis) -> list[ferry.Value]:
        return [
            g.op.Squeeze(piece, [axis])
            for piece in g.op.Split(x, axis=axis, num_outputs=count, outputs=count)
        ]

    def transpose_and_split(g: ferry.Graph, x: ferry.Value) -> list[ferry.Value]:
        return split(g, g.op.Transpose(x, perm=[axis, *(i for i in range(x.ndim) if i != axis)]), 0)

    return Workload(
        f"{_label(x)} on axis {axis}",
        [x],
        lambda g, x: ferry.unstack(x, axis),
        [
            split,
            transpose_and_split,
            lambda g, x: [g.op.Gather(x, i, axis=axis) for i in range(count)],
        ],
        [_memcpy(x.nbytes)],
        lambda torch, x: [
            piece.clone(memory_format=torch.contiguous_format) for piece in x.unbind(axis)
        ],
    )


# The element type, then batches, table rows, elements a row, and indices a batch.
_LOOKUPS = [
    ("float32", 1, 100_000, 1, 1_000_000),
    ("int8", 16, 4096, 1, 65_536),
    ("float32", 4, 50_000, 3, 200_000),
    ("float16", 8, 10_000, 16, 50_000),
    ("float32", 16, 4096, 32, 4096),
    ("float32", 1, 200_000, 64, 50_000),
    ("float32", 2, 20_000, 128, 8192),
    ("float32", 8, 2048, 512, 1024),
]


def gather() -> Iterator[Workload]:
    return (lookup(*case) for case in _LOOKUPS)


def lookup(dtype: str, batches: int, size: int, row: int, width: int) -> Workload:
    values = _filled((batches, size, row), dtype)
    indices = np.random.default_rng(0).integers(0, size, (batches, width), np.int32)
    starts = (np.arange(batches, dtype=np.int32) * size)[:, None]

    def flat(g: ferry.Graph, values: ferry.Value, indices: ferry.Value) -> ferry.Value:
        return g.op.Gather(values.reshape([-1, row]), indices + starts if batches > 1 else indices)

    def gather_nd(g: ferry.Graph, values: ferry.Value, indices: ferry.Value) -> ferry.Value:
        return g.op.GatherND(values, g.op.Unsqueeze(indices.astype(np.int64), [2]), batch_dims=1)

    def elements(g: ferry.Graph, values: ferry.Value, indices: ferry.Value) -> ferry.Value:
        return g.op.GatherElements(values.reshape([batches, size]), indices, axis=1)

    return Workload(
        f"{_label(values)}, {width:,} indices a batch",
        [values, indices],
        lambda g, values, indices: ferry.gather(values, indices),
        [flat, gather_nd, *[elements] * (row == 1)],
        [_memcpy(indices.size * row * values.itemsize)],
        lambda torch, values, indices: values.view(-1, row).index_select(
            0, (indices + torch.from_numpy(starts)).view(-1)
        ),
    )
