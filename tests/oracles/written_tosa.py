"""Writes recorded cases as TOSA, and holds the files against Arm's tools and IREE.

Each case must give its recorded outputs on the reference model, at level 8K. One that is no ONNX
file must also do so by way of its converted model.
"""

import argparse
import json
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import onnx_ferry as ferry
from tests.oracles import tosa_runner, vela
from tests.support.running import run
from tests.support.tosa_files import convert_bytes

FAILURES = AssertionError, ferry.FerryError, subprocess.CalledProcessError, vela.NotCompiledError


def recorded(case, kind, spec):
    """Of a model with state, those of the first run."""
    count = len(list(case.glob(f"{kind}_*.npy")))
    arrays = [np.load(case / f"{kind}_{i}.npy") for i in range(count)]
    return [x[0] for x in arrays] if "steps" in spec else arrays


def compare(outputs, expected, spec):
    for index in spec.get("compared", range(len(expected))):
        got, want = outputs[index], expected[index]
        got = got.view(want.dtype) if want.dtype.kind == "u" else got
        assert got.shape == want.shape, f"output {index} has the shape {got.shape}"
        got, exact = got.astype(np.float64), want.astype(np.float64)
        bound = spec.get("integer_steps", 0)
        if want.dtype.kind == "f":
            bound = spec["tolerance"] * np.abs(exact[np.isfinite(exact)]).max(initial=0)
        wrong = ~np.isclose(got, exact, rtol=0, atol=bound, equal_nan=True)
        assert not wrong.any(), f"{wrong.sum()} of {wrong.size} differ in output {index}"


def check_on_npus(command, data, source):
    """A `.tflite` source sets the pace, on every NPU."""
    for npu in vela.NPUS if source.suffix == ".tflite" else ["U85"]:
        cycles, left = vela.estimate(command, data, npu)
        assert not left, f"Vela leaves {left} operators on the CPU beside a {npu}"
        if source.suffix == ".tflite":
            ratio = cycles / vela.estimate(command, source, npu).cycles
            assert ratio <= 1.15, f"it takes {ratio:.2f} times its source's cycles on a {npu}"


def check(case, arguments):
    spec = json.loads((case / "case.json").read_text())
    path = case / spec["model"]
    arrays, expected = (recorded(case, kind, spec) for kind in ("input", "output"))
    for source in [path] if path.suffix == ".onnx" else [path, ferry.convert(path)]:
        names = [] if source is path else [x.name for x in source.graph.input]
        data = ferry.to_tosa(
            source, {name: x.shape for name, x in zip(names, arrays, strict=False)}
        )
        model = convert_bytes(data)
        ports = [x.type.tensor_type.elem_type for x in (*model.graph.input, *model.graph.output)]
        if TensorProto.BFLOAT16 in ports:  # Neither runtime passes those in Python.
            return "skipped"
        types = [helper.tensor_dtype_to_np_dtype(code) for code in ports]
        inputs = [x.astype(dtype) for x, dtype in zip(arrays, types, strict=False)]
        if np.int64 in types:  # The reference model's Python interface passes no INT48.
            compare(run(model, *inputs, route="portable"), expected, spec)
        else:
            compare(tosa_runner.run(arguments.tosa, "reference", data, inputs), expected, spec)
        if source is not path:
            continue
        if arguments.vela and all(dtype.kind == "i" for dtype in types):
            check_on_npus(arguments.vela, data, path)
        if arguments.iree:
            mlir = tosa_runner.as_mlir(arguments.tosa, data)
            compare(tosa_runner.run(arguments.iree, "iree", mlir, inputs), expected, spec)
    return "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tosa", help="an interpreter that has tosa-tools")
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of them")
    parser.add_argument("--vela", help="the command: an integer case must run wholly on the NPU")
    parser.add_argument("--iree", help="an interpreter that has IREE's compiler and runtime")
    arguments, outcomes = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for spec in sorted(x for folder in arguments.folders for x in folder.rglob("case.json")):
        try:
            outcomes[check(spec.parent, arguments)] += 1
        except FAILURES as error:
            outcomes["failed"] += 1
            print(f"{spec.parent.name}: {str(error)[:400]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(not outcomes["passed"] or outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
