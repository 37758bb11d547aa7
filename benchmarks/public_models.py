"""Plain ONNX models against onnxruntime and OpenVINO: `python -m benchmarks.public_models -h`."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import onnx_ferry as ferry
from benchmarks.models import Times, on_cores, peer, steady
from benchmarks.public_files import MODELS, path_of
from benchmarks.timing import median_seconds, options, print_ratios


def measure(name: str, threads: int, settings: argparse.Namespace) -> Times:
    path, feeds = path_of(name, settings.cache), MODELS[name].feeds(np.random.default_rng(9))
    with on_cores(threads), ExitStack() as stack:
        timers = {}
        for side, opener in (
            ("ours", ferry.session),
            ("onnxruntime", onnxruntime.InferenceSession),
        ):
            session = opener(path, options(threads))
            timers[side] = partial(steady, partial(session.run, None, feeds))
        if settings.openvino:
            inputs = [feeds[port.name] for port in session.get_inputs()]
            twin = path_of(name.replace("_operators", "_qdq"), settings.cache)  # It reads only QDQ.
            other = peer(settings.openvino, "openvino", threads, twin, inputs)
            timers["OpenVINO"] = stack.enter_context(other)
        times = median_seconds(timers, settings.rounds, patience=1.5)
    return times | {"The faster": min(time for side, time in times.items() if side != "ours")}


def main() -> None:
    parser = argparse.ArgumentParser(description="Times public ONNX models beside their peers.")
    add = parser.add_argument
    add("cache", type=Path, help="the folder that keeps the models")
    add("names", nargs="*", default=[*MODELS], help=f"some of {', '.join(MODELS)}")
    add("--openvino", type=Path, help="a Python with openvino")
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--rounds", type=int, default=9)
    settings = parser.parse_args()
    for threads in settings.threads:
        for title, is_quantized in (("Float", False), ("Quantized", True)):
            if names := [x for x in settings.names if MODELS[x].is_quantized == is_quantized]:
                print(f"### {title}, {threads} thread{'s' * (threads > 1)}\n")
                print_ratios("Model", {x: measure(x, threads, settings) for x in names})


if __name__ == "__main__":
    main()
