"""Run the corpus's models, as they are saved, on other runtimes and after other tools.

Usage: python portability.py --ort118 PYTHON --onnxslim PYTHON --ort115 PYTHON
                             --openvino PYTHON FOLDER ...

It also holds each saved file to the size of its source.

Each PYTHON is the interpreter of an environment with that tool, and without this package.
On OpenVINO a model may also fail, but must not give wrong numbers. Install it with `--no-deps`
beside numpy and packaging, so that it has no telemetry to send.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry import FerryError, lower
from onnx_ferry.converters.formats import convert_file
from onnx_ferry.passes.lowering import set_opset

# The files that each tool gets.
TOOLS = {
    "ort118": ["saved.onnx"],
    "onnxslim": ["slimmable.onnx"],
    "ort115": ["opset13.onnx"],
    "openvino": ["saved.onnx", "standard.onnx"],
}
# Beside models, there are cases of single operators. Opset 13 lacks some of those.
SINGLE_OPERATORS = "_ops"
# A source of over so many bytes may grow by this factor.
LARGE, GROWTH = 100_000, 1.25
# Its integer LSTM needs 50 kB of tables and 32 kB of portable bodies, beside 125 kB of weights.
GROWS_MORE = {"micro_micro_speech_lstm": 1.85}


def corpus_check(case):
    """The corpus's own checker, which defines what agrees."""
    sys.path.append(str(case.parent.parent))
    return importlib.import_module("check")


def spec_of(case):
    return json.loads((case / "case.json").read_text())


def recorded(case, kind):
    """Of a model with state, the first step."""
    arrays = corpus_check(case).recorded(case, kind)
    return [array[0] for array in arrays] if spec_of(case).get("steps") else arrays


def prepare(case, folder):
    """Convert once, and write the files that the tools read. Gives the faults."""
    check = corpus_check(case)
    folder.mkdir()

    def save(name):
        proto = ir.to_proto(model)
        onnx.checker.check_model(proto, full_check=True)
        check.expose_bfloat16_as_float(proto)
        onnx.save(proto, folder / name)
        return proto

    try:
        model, files = convert_file(case / spec_of(case)["model"])
        saved = save("saved.onnx")
        size = sum(file.stat().st_size for file in files)
        if size > LARGE and saved.ByteSize() > GROWS_MORE.get(case.name, GROWTH) * size:
            return [f"{folder.name}: {saved.ByteSize() / size:.2f} times as large as its source"]
        # onnxslim recurses without end where a model has both functions and control flow.
        branches = any(node.op_type in ("If", "Loop") for node in saved.graph.node)
        standard = lower(saved) if saved.functions else saved
        onnx.save(standard, folder / "standard.onnx")
        onnx.save(standard if branches else saved, folder / "slimmable.onnx")
        feeds = check.feeds(saved, recorded(case, "input")).values()
        np.savez(folder / "inputs", *(x.astype(str) if x.dtype == object else x for x in feeds))
        set_opset(model, 13)
        save("opset13.onnx")
    except Exception as error:
        is_refusal = isinstance(error, FerryError) and "opset 13" in str(error)
        if not (is_refusal and case.parent.name.endswith(SINGLE_OPERATORS)):
            return [f"{folder.name}: {error}"]
    return []


def try_tool(python, tool, name, cases):
    cases = {case: folder for case, folder in cases.items() if (folder / name).exists()}
    if tool == "openvino":  # Its own operators drop NaNs, whoever wrote the model.
        cases = {case: folder for case, folder in cases.items() if not holds_nan(folder)}
    runner, result = Path(__file__).with_name("run_saved.py"), f"{name}.{tool}.npz"
    start, pending = time.monotonic(), list(cases.values())
    while pending:
        status = subprocess.run([python, "-I", runner, tool, name, *pending]).returncode
        if pending := [folder for folder in pending if not (folder / result).exists()]:
            np.savez(pending.pop(0) / result, error=f"the process ended with status {status}")
    faults, failures = [], []
    for case, folder in cases.items():
        results = np.load(folder / result)
        if fault := str(results["error"]) if "error" in results else fault_of(case, results):
            is_allowed = tool == "openvino" and "error" in results
            (failures if is_allowed else faults).append(f"{folder.name} on {tool}: {fault}")
    right, seconds = len(cases) - len(faults) - len(failures), time.monotonic() - start
    print(
        f"{name} on {tool}: {right} right, {len(failures)} allowed to fail, {len(faults)} faults, "
        f"in {seconds:.0f} s"
    )
    return faults if right else faults + failures  # A tool that runs nothing is broken.


def holds_nan(folder):
    inputs = np.load(folder / "inputs.npz").values()
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in inputs)


def fault_of(case, results):
    check, spec = corpus_check(case), spec_of(case)
    got = [x.astype(object) if x.dtype.kind == "U" else x for x in results.values()]
    want = recorded(case, "output")
    if len(got) != len(want):
        return f"{len(got)} outputs, expected {len(want)}"
    try:
        for index in spec.get("compared", range(len(want))):
            check.compare(f"output {index}", got[index], np.asarray(want[index]), spec)
    except check.Mismatch as error:
        return str(error)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for tool in TOOLS:
        parser.add_argument(f"--{tool}", metavar="PYTHON")
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = vars(parser.parse_args())
    found = sorted(
        x.parent.resolve() for top in arguments["folders"] for x in top.rglob("case.json")
    )
    found = [case for case in found if not {"refuse", "target"} & spec_of(case).keys()]

    with tempfile.TemporaryDirectory() as scratch:
        cases = {case: Path(scratch, f"{case.parent.name}.{case.name}") for case in found}
        with ProcessPoolExecutor() as pool:
            faults = list(pool.map(prepare, cases, cases.values()))
        runs = [(arguments[x], x, name) for x in TOOLS if arguments[x] for name in TOOLS[x]]
        with ThreadPoolExecutor() as pool:
            faults += pool.map(lambda run: try_tool(*run, cases), runs)
    for fault in (fault for group in faults for fault in group):
        print(" ".join(fault.split())[:400])
    return int(any(faults) or not found)


if __name__ == "__main__":
    sys.exit(main())
