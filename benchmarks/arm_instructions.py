"""Instructions of one run on an emulated Cortex-A76: ours, and LiteRT's with XNNPACK.

Usage: python benchmarks/arm_instructions.py PLATFORM CASE ...

PLATFORM has `bin/ld.lld` and `counting-python`: an aarch64 Python with onnxruntime and LiteRT,
whose emulator prints "instructions N" at each getppid(), for those since the last. A CASE is a
folder with `model.tflite`, `case.json` and the recorded `input_N.npy` and `output_N.npy`.
These are counts, not times.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CORE = "cortex-a76"
INSIDE = "--inside"
_INTEGER_LAYERS = ("IntegerConv", "IntegerMatMul")


def recorded(case: Path, kind: str) -> list[Any]:
    """Of the first run, where a case has several."""
    has_steps = json.loads((case / "case.json").read_text()).get("steps")
    arrays = (np.load(case / f"{kind}_{i}.npy") for i in range(len([*case.glob(f"{kind}_*.npy")])))
    return [x[0] if has_steps else x for x in arrays]


def ours(case: Path, compiled: Path) -> Callable[[], object]:
    """It checks the results first."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.register_custom_ops_library(str(compiled / "kernels.so"))
    session = onnxruntime.InferenceSession(compiled / "model.onnx", options)
    names = (x.name for x in session.get_inputs())
    feeds = dict(zip(names, recorded(case, "input"), strict=True))
    rules = json.loads((case / "case.json").read_text())
    results, wanted = session.run(None, feeds), recorded(case, "output")
    for index in rules.get("compared", range(len(wanted))):
        want, bound = wanted[index], rules.get("integer_steps", 0)
        if want.dtype.kind == "f":
            bound = rules["tolerance"] * np.abs(want).max()
        np.testing.assert_allclose(results[index], want, rtol=0, atol=bound, err_msg=case.name)
    return lambda: session.run(None, feeds)


def litert(case: Path) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(case / "model.tflite"), num_threads=1)
    inputs = interpreter.get_input_details()
    arrays = recorded(case, "input")[: len(inputs)]  # It keeps any state to itself.
    for details, x in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return lambda: interpreter.invoke()


def count_inside(folder: Path, cases: list[Path]) -> None:
    for case in cases:
        for run in (ours(case, folder / case.name), litert(case)):
            run()  # The allocators settle.
            os.getppid()
            run()
            os.getppid()


def main(platform: Path, cases: list[Path]) -> None:
    import onnx_ferry as ferry

    os.environ["PATH"] += f"{os.pathsep}{platform / 'bin'}"
    kinds = []
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            model = ferry.convert(case / "model.tflite")
            is_integer = any(x.op_type.startswith(_INTEGER_LAYERS) for x in model.graph.node)
            is_integer |= recorded(case, "input")[0].dtype.kind != "f"
            kinds.append("integer" if is_integer else "float")
            ferry.compile(model, Path(folder, case.name), cpu=CORE)
        command = [platform / "counting-python", __file__, INSIDE, folder, *cases]
        emulated = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if emulated.returncode:
        sys.exit(emulated.stderr)
    counts = [*map(int, re.findall(r"^instructions (\d+)$", emulated.stderr, re.MULTILINE))]
    rows = sorted(zip(kinds, (x.name for x in cases), counts[1::4], counts[3::4], strict=True))
    print("| Model | Kind | Ours, in thousands | LiteRT's | Ours over LiteRT's |")
    print("| --- | --- | ---: | ---: | ---: |")
    for kind, name, own, theirs in rows:
        print(f"| {name} | {kind} | {own / 1e3:,.0f} | {theirs / 1e3:,.0f} | {own / theirs:.2f} |")
    for kind in sorted({*kinds}):
        mean = statistics.geometric_mean(a / b for x, _, a, b in rows if x == kind)
        print(f"| **geometric mean** | {kind} | | | **{mean:.2f}** |")


if __name__ == "__main__":
    is_inside = sys.argv[1] == INSIDE
    first, *others = (Path(x).resolve() for x in sys.argv[1 + is_inside :])
    (count_inside if is_inside else main)(first, others)
