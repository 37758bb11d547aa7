"""Runs files on LiteRT, in an interpreter that has it. Each gets a process, since it may abort.

As a script it answers requests on its standard input, and `run` makes them.
"""

import atexit
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

REFERENCE, DEFAULT = "BUILTIN_REF", "AUTO"


class LiteRtError(Exception):
    pass


def run(python, data, runs, kernels=REFERENCE):
    """The outputs of all the runs in one list. Each run is a list of inputs."""
    server = _server(python)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.tflite").write_bytes(data)
        arrays = {f"{turn}.{i}": x for turn, run in enumerate(runs) for i, x in enumerate(run)}
        texts = {name: x.astype(bytes) for name, x in arrays.items() if x.dtype.kind in "OU"}
        np.savez(folder / "inputs.npz", **arrays | texts)
        pickle.dump((scratch, len(runs), kernels), server.stdin)
        server.stdin.flush()
        server.stdout.readline()
        if (folder / "outputs.npz").exists():
            return list(np.load(folder / "outputs.npz").values())
        error = folder / "error"
        raise LiteRtError(error.read_text() if error.exists() else "it aborted")


@functools.cache
def _server(python):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen([python, "-P", __file__], **pipes)
    atexit.register(server.communicate)
    return server


def _answer(folder, count, kernels):
    runtime = interpreter.Interpreter(
        str(folder / "model.tflite"),
        experimental_op_resolver_type=interpreter.OpResolverType[kernels],
    )
    arrays, outputs = np.load(folder / "inputs.npz"), []
    for turn in range(count):
        given = [(x, arrays[f"{turn}.{i}"]) for i, x in enumerate(runtime.get_input_details())]
        resized = [(port, x) for port, x in given if tuple(port["shape"]) != x.shape]
        for port, x in resized:
            runtime.resize_tensor_input(port["index"], x.shape, strict=True)
        if resized or not turn:
            runtime.allocate_tensors()
        for port, x in given:
            runtime.set_tensor(port["index"], x)
        runtime.invoke()
        outputs += [_contents(port, runtime) for port in runtime.get_output_details()]
    np.savez(folder / "outputs.npz", *outputs)


def _contents(port, runtime):
    """The Python interface gives no empty tensor."""
    shape = port["shape"]
    return np.zeros(shape, port["dtype"]) if 0 in shape else runtime.get_tensor(port["index"])


if __name__ == "__main__":
    from ai_edge_litert import interpreter

    while sys.stdin.buffer.peek(1):
        scratch, *request = pickle.load(sys.stdin.buffer)
        if os.fork() == 0:
            try:
                _answer(Path(scratch), *request)
            except Exception as error:
                Path(scratch, "error").write_text(" ".join(str(error).split()))
            os._exit(0)
        os.wait()
        print(flush=True)
