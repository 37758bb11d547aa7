"""Arm's reference model and IREE, timed for `benchmarks.tosa_models` in their own environment.

Reads "reference" or "IREE" from each line of standard input, and answers with one run's seconds.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np
from tosa_tools import tosa_reference_model


def reference(model: Path, inputs: list[np.ndarray]) -> Callable[[], object]:
    data = model.read_bytes()
    return lambda: tosa_reference_model.run(data, inputs)


def compiled_by_iree(model: Path, inputs: list[np.ndarray]) -> Callable[[], object]:
    translate = Path(sys.executable).with_name("tosa-translate")
    with tempfile.NamedTemporaryFile(suffix=".mlir") as mlir:
        subprocess.run([translate, "--deserialize", model, "-o", mlir.name], check=True)
        code = iree.compiler.compile_file(
            mlir.name,
            input_type="tosa",
            target_backends=["llvm-cpu"],
            extra_args=["--iree-llvmcpu-target-cpu=host"],
        )
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-sync")
    device = iree.runtime.get_device("local-sync")
    arguments = [iree.runtime.asdevicearray(device, array) for array in inputs]
    return lambda: module.main(*arguments)


def main(model: Path, input_files: list[str]) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The peers print too.
    inputs = [np.load(name) for name in input_files]
    calls = {"reference": reference(model, inputs), "IREE": compiled_by_iree(model, inputs)}
    for line in sys.stdin:
        start = time.perf_counter()
        calls[line.strip()]()
        print(time.perf_counter() - start, file=answers)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
