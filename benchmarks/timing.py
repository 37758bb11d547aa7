"""Timing contenders against each other, and the small models that they run."""

import gc
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import onnx
import onnxruntime

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import Array

THREADS = 2
Call = Callable[[], object]
Name = TypeVar("Name")


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(
    calls: Mapping[Name, Call], rounds: int = 15, patience: float = 0.3
) -> dict[Name, float]:
    """Each call's median time in seconds."""
    timers = {name: partial(seconds, call) for name, call in calls.items()}
    return median_seconds(timers, rounds, patience)


def median_seconds(
    timers: Mapping[Name, Callable[[], float]], rounds: int, patience: float
) -> dict[Name, float]:
    """The median of what each timer reports. They take turns, so that drift affects them alike.

    A timer drops out after three rounds once it has reported `patience` seconds.
    """
    times: dict[Name, list[float]] = {name: [] for name in timers}
    for timer in timers.values():
        timer()
    gc.collect()
    shuffler = random.Random(0)  # What a call finds in the caches depends on the one before.
    for _ in range(rounds):
        for name in shuffler.sample(list(timers), len(timers)):
            if len(times[name]) < 3 or sum(times[name]) < patience:
                times[name].append(timers[name]())
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_ratios(
    subject: str, results: Mapping[str, Mapping[str, float]], digits: int = 2
) -> dict[str, list[float]]:
    """Print and return each peer's time over that of "ours", given their times by workload."""
    peers = [peer for peer in next(iter(results.values())) if peer != "ours"]
    ratios = {peer: [times[peer] / times["ours"] for times in results.values()] for peer in peers}
    rows = [
        [name, f"{times['ours'] * 1e3:.{digits}f}", *(_figure(ratios[peer][row]) for peer in peers)]
        for row, (name, times) in enumerate(results.items())
    ]
    means = (f"**{_figure(geometric_mean(ratios[peer]))}**" for peer in peers)
    print_table([subject, "Ours, ms", *peers], [*rows, ["**Mean**", "", *means]])
    return ratios


def _figure(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 2}f}"


def geometric_mean(ratios: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, ratios)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, a row as soon as it is measured."""
    for row in itertools.chain([header, ["---", *["---:"] * (len(header) - 1)]], rows):
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def options(threads: int = THREADS) -> onnxruntime.SessionOptions:
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = threads
    # Otherwise one session's idle pool spins on the cores that the next one needs.
    result.add_session_config_entry("session.force_spinning_stop", "1")
    return result


def model_of(function: Callable[..., Any], arrays: Sequence[Array]) -> onnx.ModelProto:
    """The model of `function(graph, *inputs)`, for inputs like `arrays`."""
    g = ferry.Graph()
    results = function(g, *(g.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)))
    for index, result in enumerate(results if isinstance(results, (list, tuple)) else [results]):
        g.output(f"y{index}", result)
    return g.model()


def runner(
    model: onnx.ModelProto, arrays: Sequence[Array], bridge: Any = "direct", threads: int = THREADS
) -> Call:
    """One `session.run` of `model`; on plain onnxruntime if `bridge` is None."""
    if bridge is None:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options(threads))
    else:
        session = ferry.session(model, options(threads), bridge=bridge)
    feeds = {value.name: x for value, x in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feeds)
