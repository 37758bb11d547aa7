"""Whole models against IREE and XNNPACK: `python -m benchmarks.models --help`."""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import onnx_ferry as ferry
from benchmarks.chart import draw_models
from benchmarks.timing import Call, median_seconds, print_ratios, runner, seconds
from onnx_ferry.graphs.types.tensor_type import Array

CHART = Path(__file__).parent.parent / "docs" / "models.png"
PEER_NAMES = {"iree": "IREE", "xnnpack": "XNNPACK", "reference": "Reference model"}
TURN_SECONDS = 0.05
"""A turn is many runs, since the first find the caches full of another's data."""
SHORT_SECONDS = 1e-4
"""A model that XNNPACK runs in less measures mostly the cost of a call."""

Times = dict[str, float]


def steady(call: Call) -> float:
    times = [seconds(call)]
    while sum(times) < TURN_SECONDS:
        times.append(seconds(call))
    return statistics.median(times)


def compiled_by_iree(source: Path, settings: argparse.Namespace) -> Path:
    """For this processor: empty the cache after changing that, or IREE."""
    module = settings.cache / f"{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}.vmfb"
    if not module.exists():
        settings.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=settings.cache) as folder:
            mlir, compiled = Path(folder, "model.mlir"), Path(folder, module.name)
            translate = settings.tosa.with_name("tosa-translate")
            subprocess.run([translate, "--deserialize", source, "-o", mlir], check=True)
            flags = "input-type=tosa", "hal-target-backends=llvm-cpu", "llvmcpu-target-cpu=host"
            command = [settings.iree.with_name("iree-compile"), mlir, "-o", compiled]
            subprocess.run([*command, *(f"--iree-{flag}" for flag in flags)], check=True)
            compiled.rename(module)
    return module


@contextmanager
def peer(
    python: Path, name: str, threads: int, model: Path, inputs: Sequence[Array]
) -> Iterator[Callable[[], float]]:
    """What times one turn of a peer."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        files = [Path(folder, f"{index}.npy") for index in range(len(inputs))]
        for file, x in zip(files, inputs, strict=True):
            np.save(file, x)
        with subprocess.Popen(
            [python, Path(__file__).with_name("peers.py"), name, str(threads), model, *files],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        ) as process:

            def turn() -> float:
                print(TURN_SECONDS, file=process.stdin, flush=True)
                if not (answer := process.stdout.readline()):
                    raise RuntimeError(f"{name} failed on {model}:\n{Path(log.name).read_text()}")
                return float(answer)

            yield turn


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Threads and processes that start meanwhile stay on them."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure(
    source: Path,
    model: onnx.ModelProto,
    inputs: Sequence[Array],
    threads: int,
    settings: argparse.Namespace,
) -> Times:
    if source.suffix == ".tflite":
        peers = {"xnnpack": (settings.litert, source)}
    else:
        peers = {"iree": (settings.iree, compiled_by_iree(source, settings))}
        peers |= {"reference": (settings.tosa, source)} if threads == 1 else {}
    with on_cores(threads), ExitStack() as stack:
        timers = {
            PEER_NAMES[name]: stack.enter_context(peer(python, name, threads, file, inputs))
            for name, (python, file) in peers.items()
        }
        for name, bridge in (("ours", "direct"), ("Plain onnxruntime", None)):
            timers[name] = partial(steady, runner(model, inputs, bridge, threads))
        return median_seconds(timers, settings.rounds, patience=0.6)


def group_of(source: Path, model: onnx.ModelProto, one_thread: Times) -> str:
    if source.suffix == ".tosa":
        return "TOSA"
    if one_thread["XNNPACK"] < SHORT_SECONDS:
        return "LiteRT, under 0.1 ms"
    integers = any(function.name.startswith("Integer") for function in model.functions)
    return "LiteRT, int8" if integers else "LiteRT, float"


def report(results: Mapping[str, Mapping[int, Mapping[str, Times]]], chart: Path | None) -> None:
    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for group, by_threads in sorted(results.items(), key=lambda item: item[0] != "TOSA"):
        for threads, by_model in by_threads.items():
            print(f"### {group}, {threads} thread{'s' * (threads > 1)}\n")
            rival, ratios = next(iter(print_ratios("Model", by_model, digits=3).items()))
            for name, ratio in zip(by_model, ratios, strict=True):
                panels[f"{group}: against {rival}"][name][threads] = ratio
    if chart:
        draw_models(panels, chart)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times whole models beside their peers.")
    add = parser.add_argument
    add("folders", nargs="+", type=Path, help="each with a case.json, its model and input_N.npy")
    add("--iree", type=Path, help="a Python with iree-base-compiler and iree-base-runtime")
    add("--tosa", type=Path, help="a Python with tosa-tools")
    add("--litert", type=Path, help="a Python with ai-edge-litert")
    add("--cache", type=Path, help="the folder for IREE's compiled modules")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--rounds", type=int, default=9)
    add("--chart", type=Path, nargs="?", const=CHART, help="draw it, by default into the docs")
    settings = parser.parse_args()

    results: dict[str, dict[int, dict[str, Times]]] = defaultdict(lambda: defaultdict(dict))
    for folder in settings.folders:
        case = json.loads((folder / "case.json").read_text())
        if "refuse" in case:
            continue
        source = folder / case["model"]
        inputs = [np.load(file) for file in sorted(folder.glob("input_?.npy"))]
        inputs = [x[0] for x in inputs] if "steps" in case else inputs
        model = ferry.convert(source)
        times = {n: measure(source, model, inputs, n, settings) for n in settings.threads}
        for threads in times:
            results[group_of(source, model, times[min(times)])][threads][folder.name] = times[
                threads
            ]
    report(results, settings.chart)


if __name__ == "__main__":
    main()
