"""Fixed costs, growth and bad inputs: `python -m benchmarks.scaling`. Every figure is a ratio."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnx_ferry as ferry
from benchmarks import workloads
from benchmarks.timing import Call, medians, model_of, options, print_table, runner
from benchmarks.workloads import MILLION, Formulation, Workload
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.models import recommender

Row = tuple[str, float]
_FIRST_RESULT = "import sys, numpy, {0}; {0}.{1}(sys.argv[1]).run(None, {{'x0': numpy.arange(4)}})"


def _ours(function: Formulation, *arrays: Array) -> Call:
    return runner(model_of(function, arrays), arrays)


def _ratio(first: Call, second: Call, rounds: int = 15, patience: float = 1) -> float:
    times = medians({"first": first, "second": second}, rounds, patience)
    return times["first"] / times["second"]


def tiny_tensors() -> Iterator[Row]:
    jobs: dict[str, Workload] = {
        "Distinct": workloads.deduplication("", np.arange(8) % 3, None),
        "Permute": workloads.permutation("float32", (2, 4), (1, 0)),
        "Unstack": workloads.unstacking("float32", (2, 4), 0),
        "BatchGather": workloads.lookup("float32", 1, 4, 2, 3),
    }
    for name, job in jobs.items():
        standard = runner(model_of(job.standard[0], job.inputs), job.inputs, None)
        ratio = _ratio(_ours(job.ours, *job.inputs), standard, rounds=5000)
        yield f"{name} on 8 elements, over the standard node", ratio


def start_up() -> Iterator[Row]:
    model = model_of(lambda g, x: ferry.unique(x), [np.arange(4)])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        ours, alone = (
            partial(
                subprocess.check_call, [sys.executable, "-c", _FIRST_RESULT.format(*entry), path]
            )
            for entry in (("onnx_ferry", "session"), ("onnxruntime", "InferenceSession"))
        )
        yield "A new process's first result, over onnxruntime alone", _ratio(ours, alone, 9, 10)


def cold_start() -> Iterator[Row]:
    def demo(cache: str) -> None:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-m", "onnx_ferry", "demo"]
        subprocess.run(command, env=environment, capture_output=True, check=True)

    with tempfile.TemporaryDirectory() as folder:
        ratio = _ratio(lambda: demo(tempfile.mkdtemp(dir=folder)), partial(demo, folder), 5, 20)
    yield "The demo with an empty kernel cache, over a full one", ratio


def compiled_library() -> Iterator[Row]:
    job = workloads.permutation("float32", (1000, 1000), (1, 0))
    settings = options()
    with tempfile.TemporaryDirectory() as folder:
        ferry.compile(model_of(job.ours, job.inputs), folder)
        settings.register_custom_ops_library(str(Path(folder, "kernels.so")))
        session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), settings)
    served = partial(session.run, None, {"x0": job.inputs[0]})
    ratio = _ratio(served, _ours(job.ours, *job.inputs), 201)
    yield "Permute from a compiled library, over `ferry.session`", ratio


def large_table() -> Iterator[Row]:
    indices = np.random.default_rng(0).integers(0, 4096, (1, 4096), np.int32)
    large, small = (
        _ours(lambda g, *inputs: ferry.gather(*inputs), np.ones((1, rows, 64), np.float32), indices)
        for rows in (1 << 22, 4096)
    )
    yield "The same rows from a 1 GB table, over a 1 MB one", _ratio(large, small, 101)


def growth() -> Iterator[Row]:
    def jobs(scale: int) -> dict[str, Workload]:
        keys = np.random.default_rng(0).integers(0, 2**62, MILLION * scale)
        return {
            "Distinct, 10 million distinct keys over 1 million": workloads.deduplication(
                "", keys, None
            ),
            "Permute, 400 MB over 40 MB": workloads.permutation(
                "float32", (2500 * scale, 4000), (1, 0)
            ),
            "Unstack, 360 MB over 36 MB": workloads.unstacking(
                "float32", (3 * MILLION * scale, 3), 1
            ),
            "BatchGather, 1 million rows over 100,000": workloads.lookup(
                "float32", 1, 100_000, 64, 100_000 * scale
            ),
        }

    for (name, large), small in zip(jobs(10).items(), jobs(1).values(), strict=True):
        yield name, _ratio(_ours(large.ours, *large.inputs), _ours(small.ours, *small.inputs))


def _awkward_keys(rng: np.random.Generator) -> dict[str, Array]:
    steps, random = np.arange(MILLION), rng.integers(0, 2**62, MILLION)
    return {
        **{f"multiples of 2^{bits}": steps << bits for bits in (0, 20, 32, 43)},
        "equal halves": steps * (2**32 + 1),
        "multiples of a hash constant's inverse": steps
        * (pow(0xBF58476D1CE4E5B9, -1, 2**64) % 2**63),
        "constant, then all new": np.where(steps < MILLION // 2, 0, random),
        "each key twice": np.repeat(random[: MILLION // 2], 2),
        "NaN, unequal": np.full(MILLION, np.nan),
        "whole float64": steps.astype(np.float64),
    }


def key_patterns() -> Iterator[Row]:
    def distinct(x: Array) -> Call:
        return _ours(lambda g, x: ferry.unique(x, equal_nan=False), x)

    rng = np.random.default_rng(0)
    random = distinct(rng.integers(0, 2**62, MILLION))
    ratios = {name: _ratio(distinct(x), random) for name, x in _awkward_keys(rng).items()}
    worst = max(ratios, key=ratios.__getitem__)
    yield (
        f"Distinct on the worst of {len(ratios)} patterns ({worst}), over random keys",
        ratios[worst],
    )


def sorted_distinct() -> Iterator[Row]:
    patterns: Sequence[Array] = [
        keys.astype(dtype)
        for keys in workloads.key_patterns(np.random.default_rng(0)).values()
        for dtype in (np.int64, np.float32)
    ]
    for label, more in (("inverse", False), ("all four outputs", True)):
        function = partial(ferry.unique, sorted=True, return_index=more, return_counts=more)
        ratios = [
            _ratio(
                partial(np.unique, x, more, True, more), _ours(lambda g, x, f=function: f(x), x), 7
            )
            for x in patterns
        ]
        yield (
            f"`numpy.unique` over sorted Distinct with {label}, least of {len(ratios)}",
            min(ratios),
        )


def recommender_gain() -> Iterator[Row]:
    weights = recommender.Weights.random()
    inputs = list(recommender.requests(weights).values())
    plain = runner(recommender.build(weights, deduplicate=False), inputs, None)
    ours = runner(recommender.build(weights), inputs)
    yield "The recommender without de-duplication, over the one with", _ratio(plain, ours)


def main() -> None:
    parts = (
        tiny_tensors,
        start_up,
        cold_start,
        compiled_library,
        large_table,
        growth,
        key_patterns,
        sorted_distinct,
        recommender_gain,
    )
    rows = ((name, f"{ratio:.2f}") for part in parts for name, ratio in part())
    print_table(("Time of", "Ratio"), rows)


if __name__ == "__main__":
    main()
