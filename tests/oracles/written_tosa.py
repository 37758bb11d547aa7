"""Writes recorded cases as TOSA, and holds the files against Arm's tools and IREE.

Each case must give its recorded outputs on the reference model, at level 8K. One that is no ONNX
file must also do so by way of its converted model.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import onnx_ferry as ferry
from tests.oracles import tosa_runner
from tests.support.running import run
from tests.support.tosa_files import convert_bytes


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


def operators_on_the_cpu(vela, data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tosa").write_bytes(data)
        command = [vela, "--accelerator-config", "ethos-u85-256", "model.tosa"]
        report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return int(re.search(r"CPU operators = (\d+)", report.stdout)[1])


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
            count = operators_on_the_cpu(arguments.vela, data)
            assert not count, f"Vela leaves {count} operators on the CPU"
        if arguments.iree:
            mlir = tosa_runner.as_mlir(arguments.tosa, data)
            compare(tosa_runner.run(arguments.iree, "iree", mlir, inputs), expected, spec)
    return "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tosa", help="an interpreter that has tosa-tools")
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of them")
    parser.add_argument("--vela", help="the command: no operator of an integer case may be left")
    parser.add_argument("--iree", help="an interpreter that has IREE's compiler and runtime")
    arguments, outcomes = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for spec in sorted(x for folder in arguments.folders for x in folder.rglob("case.json")):
        try:
            outcomes[check(spec.parent, arguments)] += 1
        except (AssertionError, ferry.FerryError, subprocess.CalledProcessError) as error:
            outcomes["failed"] += 1
            print(f"{spec.parent.name}: {str(error)[:400]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return int(not outcomes["passed"] or outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
