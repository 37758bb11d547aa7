"""One peer of a benchmark, in its own environment: `PEER THREADS MODEL INPUT ...`.

It reads a number of seconds from each line, runs the model that long, and answers with the median.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], object]


def reference(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    from tosa_tools import tosa_reference_model

    data = model.read_bytes()
    return lambda: tosa_reference_model.run(data, inputs)


def iree(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    driver = "local-sync" if threads == 1 else "local-task"
    module = runtime.load_vm_flatbuffer(model.read_bytes(), driver=driver)
    arguments = [runtime.asdevicearray(runtime.get_device(driver), x) for x in inputs]
    return lambda: module.main(*arguments)


def _interpreter(model: Path, inputs: list[np.ndarray], threads: int) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=threads)
    ports = list(zip(interpreter.get_input_details(), inputs, strict=True))
    for port, x in ports:
        if tuple(port["shape"]) != x.shape:
            interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    for port, x in ports:
        interpreter.set_tensor(port["index"], x)
    return interpreter


def xnnpack(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    """LiteRT's default. Copying the inputs in and the outputs out isn't timed."""
    return _interpreter(model, inputs, threads).invoke


def xnnpack_step(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    """With that copying."""
    interpreter = _interpreter(model, inputs, threads)
    ports = zip(interpreter.get_input_details(), inputs, strict=True)
    feeds = [(port["index"], x) for port, x in ports]
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def step() -> object:
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return step


def openvino(model: Path, inputs: list[np.ndarray], threads: int) -> Call:
    """In float32, for latency. Sharing the arrays spares it their copies."""
    from openvino import Core

    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1}
    settings |= {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def main(peer: str, threads: str, model: str, *input_files: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The peers print too.
    prepare = {x.__name__: x for x in (reference, iree, xnnpack, xnnpack_step, openvino)}
    call = prepare[peer](Path(model), [np.load(name) for name in input_files], int(threads))
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end or not times:
            call()
            times.append(time.perf_counter() - start)
        print(np.median(times), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
