"""What opening a model costs a new process with a warm cache, beside onnxruntime alone.

Usage: python -m benchmarks.opening FILE ...

Each file is an ONNX model, or a source, which is converted first. The status is 1 if any takes more
than twice onnxruntime's time and 0.5 s, or more than 1.5 times its peak memory and 100 MB.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import onnx_ferry as ferry
from benchmarks.timing import print_table

ROUNDS = 3
OPENERS = {"onnxruntime": "InferenceSession", "onnx_ferry": "session"}
# Unlike ru_maxrss, VmHWM doesn't start from the parent's.
PROGRAM = """
import re, sys, time
start = time.perf_counter()
session = getattr(__import__(sys.argv[1]), sys.argv[2])(sys.argv[3])
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(seconds, int(peak) * 1024 / 1e6)
"""


def measure(path: Path) -> list[list[float]]:
    """Seconds and peak megabytes, imports included: onnxruntime's, and then ours."""

    def run(module: str) -> list[float]:
        command = [sys.executable, "-c", PROGRAM, module, OPENERS[module], path]
        return [*map(float, subprocess.check_output(command).split())]

    run("onnx_ferry")  # This fills the cache.
    rounds = [[*map(run, OPENERS)] for _ in range(ROUNDS)]
    sides = zip(*rounds, strict=True)
    return [[*map(statistics.median, zip(*side, strict=True))] for side in sides]


def main() -> int:
    rows, shares = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for source in map(Path, sys.argv[1:]):
            path = source if source.suffix == ".onnx" else Path(scratch, "model.onnx")
            if path != source:
                onnx.save(ferry.convert(source), path)
            (seconds, memory), (our_seconds, our_memory) = measure(path)
            shares.append((our_seconds / (2 * seconds + 0.5), our_memory / (1.5 * memory + 100)))
            name = source.parent.name if source.stem == "model" else source.stem
            figures = f"{seconds:.2f} {our_seconds:.2f} {memory:.0f} {our_memory:.0f}".split()
            rows.append([name, *figures, *(f"{share:.2f}" for share in shares[-1])])
    columns = "onnxruntime, s;Ours, s;onnxruntime, MB;Ours, MB;Time over bound;Memory over bound"
    print_table(["Model", *columns.split(";")], rows)
    return max(map(max, shares)) > 1


if __name__ == "__main__":
    sys.exit(main())
