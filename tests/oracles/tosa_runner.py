"""Runs TOSA files on Arm's reference model or on IREE, in the environment that has them.

Each pickle on standard input is (runtime, file contents, arrays), and is answered with the
outputs or with the text of what went wrong.
"""

import atexit
import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path


def on_reference(data, arrays):
    from tosa_tools import tosa_reference_model

    outputs, status = tosa_reference_model.run(data, arrays, tosa_level="EIGHTK")
    return outputs if str(status).endswith("TOSA_VALID") else str(status)


def on_iree(mlir, arrays):
    import iree.compiler
    import iree.runtime

    code = iree.compiler.compile_str(
        mlir,
        input_type="tosa",
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=generic", "--iree-opt-level=O0"],
    )
    outputs = iree.runtime.load_vm_flatbuffer(code, driver="local-sync").main(*arrays)
    return [y.to_host().copy() for y in (outputs if isinstance(outputs, tuple) else [outputs])]


def as_mlir(tosa_python, data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tosa")
        path.write_bytes(data)
        translate = Path(tosa_python).with_name("tosa-translate")
        command = [translate, "--deserialize", path, "-o", path.with_suffix(".mlir")]
        subprocess.run(command, check=True, capture_output=True)
        return path.with_suffix(".mlir").read_text()


@functools.cache
def _server(python):
    server = subprocess.Popen([python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server


def run(python, runtime, model, arrays):
    """The outputs that `runtime`, "reference" or "iree", gives in the interpreter `python`."""
    server = _server(python)
    pickle.dump((runtime, model, arrays), server.stdin)
    server.stdin.flush()
    answer = pickle.load(server.stdout)
    assert not isinstance(answer, str), answer
    return answer


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    quiet = os.open(os.devnull, os.O_WRONLY)  # The runtimes print a warning for every file.
    for stream in (1, 2):
        os.dup2(quiet, stream)
    while sys.stdin.buffer.peek(1):
        runtime, model, arrays = pickle.load(sys.stdin.buffer)
        try:
            answer = {"reference": on_reference, "iree": on_iree}[runtime](model, arrays)
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
