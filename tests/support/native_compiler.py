"""A pytest plugin for an emulated Python, in which compiling would take most of the time.

The machine's own Python, which NATIVE_PYTHON names, compiles the kernels for the emulated core.
"""

import os
import pickle
import subprocess
import sys
from unittest import mock

import pytest

from onnx_ferry.ops.compiler import cache


@pytest.fixture(scope="session", autouse=True)
def native_compiler():
    command = [os.environ["NATIVE_PYTHON"], "-E", "-m", __name__]

    def compile_there(*job):
        worker.stdin.write(pickle.dumps(job))
        worker.stdin.flush()
        return pickle.load(worker.stdout)

    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker,
        mock.patch.object(cache, "_compile", compile_there),
    ):
        yield


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        pickle.dump(cache._compile(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()
