"""Compiles a `.tosa` or `.tflite` file with Vela, Arm's compiler for its Ethos-U NPUs."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

NPUS = {"U85": "ethos-u85-256", "U55": "ethos-u55-256"}


class Estimate(NamedTuple):
    cycles: int
    """Of the NPU alone, with a loop's body counted once."""
    cpu_operators: int


class NotCompiledError(Exception):
    """Vela gave up, as it does on any TOSA operator that the NPU lacks."""


def estimate(vela: str, model: Path | bytes, npu: str) -> Estimate:
    """`vela` is the command, `model` a file or its contents, and `npu` a key of `NPUS`."""
    data = model if isinstance(model, bytes) else model.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tosa" if data[4:8] == b"TOSA" else "model.tflite")
        path.write_bytes(data)
        options = "--accelerator-config", NPUS[npu], "--verbose-cycle-estimate"
        command = [vela, *options, "--output-dir", folder, str(path)]
        report = subprocess.run(command, check=False, capture_output=True, text=True)
    cycles = re.search(r"Total cycles\s+(\d+)", report.stdout)
    on_the_cpu = re.search(r"CPU operators = (\d+)", report.stdout)
    if report.returncode or not cycles or not on_the_cpu:
        raise NotCompiledError(f"{npu}: {(report.stdout + report.stderr).strip()[-200:]}")
    return Estimate(int(cycles[1]), int(on_the_cpu[1]))
