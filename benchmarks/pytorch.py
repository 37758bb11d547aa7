"""What `ferry.optimize` gains on PyTorch's spellings: `python -m benchmarks.pytorch`."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime

import onnx_ferry as ferry
from benchmarks import pytorch_graphs as graphs
from benchmarks.pytorch_bags import embedding_bag
from benchmarks.timing import geometric_mean, medians, print_table, runner
from onnx_ferry.graphs.types.tensor_type import Array

ELEMENTS = 2**21
Workload = tuple[str, Callable[..., onnx.ModelProto], dict[str, int], list[Array]]
"""A name, the graph as a function of its sizes, those sizes, and the inputs."""


def workloads() -> Iterator[Workload]:
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32)

    for c in (4, 64):
        n, k = 16, ELEMENTS // 16 // c
        arrays, sizes = [floats(n, k, c), rng.integers(k, size=(n, k))], {"n": n, "k": k, "w": k}
        yield f"gather, rows of {c}", partial(graphs.gather, c=c), sizes, arrays
        along = partial(graphs.gather, c=c, modulo=True)
        yield f"take_along_dim, rows of {c}", along, sizes, arrays
        yield f"v[arange, i], rows of {c}", partial(graphs.index_by_batch, c=c), sizes, arrays

    sizes = {"h": 1024, "w": 512}
    yield (
        "unbind, first axis",
        lambda h, w: graphs.unbind([4, h, w], 0),
        sizes,
        [floats(4, 1024, 512)],
    )
    yield (
        "unbind, last axis",
        lambda h, w: graphs.unbind([h, w, 4], 2),
        sizes,
        [floats(1024, 512, 4)],
    )

    for c in (4, 64):
        n, s = ELEMENTS // c, ELEMENTS // c // 16
        arrays, sizes = [floats(s, c), rng.integers(s, size=n), floats(n, c)], {"s": s, "n": n}
        yield f"index_add, rows of {c}", partial(graphs.index_add, c=c), sizes, arrays
        scatter = partial(graphs.scatter_reduce, c=c)
        yield f"scatter_reduce sum, rows of {c}", partial(scatter, reduction="add"), sizes, arrays
        afresh = partial(scatter, reduction="max", include_self=False)
        yield f"scatter_reduce amax without self, rows of {c}", afresh, sizes, arrays

    for mode, per_bag in (("sum", 16), ("mean", 100), ("max", 16)):
        n, k, c = ELEMENTS // 64, 20000, 64
        offsets = np.arange(0, n, per_bag)
        arrays, sizes = (
            [floats(k, c), rng.integers(k, size=n), offsets],
            {"n": n, "b": len(offsets)},
        )
        bag = partial(embedding_bag, k, c, mode=mode)
        yield f"embedding_bag {mode}, bags of {per_bag}", bag, sizes, arrays


def speedup(model: onnx.ModelProto, arrays: list[Array]) -> float:
    calls = {"before": runner(model, arrays, None), "after": runner(ferry.optimize(model), arrays)}
    times = medians(calls, rounds=31, patience=0.15)
    return times["before"] / times["after"]


def main() -> None:
    onnxruntime.set_default_logger_severity(3)  # The graphs have constants to spare.
    ratios = {
        name: [speedup(graph(**given), arrays) for given in (sizes, {key: key for key in sizes})]
        for name, graph, sizes, arrays in workloads()
    }
    ratios["**Mean**"] = [geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
    rows = ([name, *(f"{ratio:.1f}" for ratio in pair)] for name, pair in ratios.items())
    print_table(["Speed-up", "Fixed shapes", "Symbolic shapes"], rows)


if __name__ == "__main__":
    main()
