"""Compiled here, run elsewhere: `python -m tests.oracles.cross_cases PYTHON CORE CASE ...`.

PYTHON is the other machine's, on such a CORE, and needs only onnxruntime. A CASE is a folder with a
model and its recorded inputs and outputs. Users' operators are held to what Python makes of them.
"""

import argparse
import json
import logging
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np

import onnx_ferry as ferry
from tests.support.running import build

SERVE = """
import sys, numpy as np, onnxruntime
for folder in sys.argv[1:]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    try:
        options.register_custom_ops_library(folder + "/kernels.so")
        session = onnxruntime.InferenceSession(folder + "/model.onnx", options)
        inputs = np.load(folder + "/inputs.npz").values()
        outputs = session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs)})
    except Exception as error:
        outputs = [np.array(str(error))]
    np.savez(folder + "/outputs.npz", *outputs)
"""


def with_the_c_library(x):
    y = x.astype(np.float32)
    return np.arctan2(x, 3) + x % 0.75 + np.sin(x) * np.cos(x) + np.cbrt(y) + math.erf(x[1])


def with_vector_math(x):
    return np.exp(x / 9) + np.tanh(x) + np.sin(x) + x @ x.T / 99 + np.round(x)


def with_wide_integers(x):
    y = x // (x[1] % 99 + 2)
    for i in numba.prange(len(x)):
        y[i] += int(x[i]) * 2**40 % 1_000_003 + (int(x[i]) * 3 >> 20)
    return y


def with_signed_bytes(x):
    return np.where(x < 0, x >> 1, x * x) + (x / 3).astype(np.int8) + (x.view(np.uint8) > 200)


def with_a_message(x):
    if x[0] < 0:
        raise ValueError(f"{len(x)} entries start with {x[0]}, or {x[0] / 8}")
    return x


def operator_cases():
    rng = np.random.default_rng(0)

    def model(function, x):
        define = ferry.operator(domain="test.cross", shape=lambda x: (x.dtype, x.shape))
        return build(define(function), x, symbolic=True)

    for function, x in {
        with_the_c_library: rng.normal(0, 9, 99),
        with_vector_math: rng.normal(0, 9, (37, 37)).astype(np.float32),
        with_wide_integers: rng.integers(-(2**62), 2**62, 99),
        with_signed_bytes: np.arange(-128, 128, dtype=np.int8),
    }.items():
        yield function.__name__, model(function, x), [x], [function(x)], 1e-6
    x = np.int64([-20, 3])
    yield "message", model(with_a_message, x), [x], "2 entries start with -20, or -2.5", 0


def recorded_case(folder):
    spec = folder / "case.json"
    case = json.loads(spec.read_text()) if spec.exists() else {"model": "model.onnx"}
    inputs, outputs = (
        [np.load(folder / f"{kind}_{i}.npy") for i in range(len([*folder.glob(f"{kind}_*.npy")]))]
        for kind in ("input", "output")
    )
    return folder.name, folder / case["model"], inputs, outputs, case.get("tolerance", 0)


def fault(outputs, wanted, tolerance):
    """`wanted` is the outputs, or part of an error's text."""
    if isinstance(wanted, str):
        return None if wanted in str(outputs[0]) else f"expected the error {wanted!r}: {outputs}"
    if [(x.dtype, x.shape) for x in outputs] != [(x.dtype, x.shape) for x in wanted]:
        return f"gave {outputs}"
    for index, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
        same = got == want
        if want.dtype.kind == "f":
            bound = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
            same = np.isclose(got, want, rtol=0, atol=bound, equal_nan=True)
        if not same.all():
            return f"output {index} has {got[~same][:3]} for {want[~same][:3]}"
    return None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("python")
    parser.add_argument("core")
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--beyond", help="a core with more features, whose library must not load")
    given = parser.parse_args()
    logging.getLogger("onnx_ferry.fallbacks").addFilter(lambda x: sys.exit(x.getMessage()))
    cases = [(given.core, *x) for x in (*operator_cases(), *map(recorded_case, given.cases))]
    if given.beyond:
        refusal = f"compiled for {given.beyond}, and this processor lacks"
        cases.append((given.beyond, "beyond", *cases[0][2:4], refusal, 0))
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(cases))]
        for folder, (core, _, model, inputs, *_) in zip(folders, cases, strict=True):
            ferry.compile(model, folder, cpu=core)
            np.savez(folder / "inputs.npz", *inputs)
        subprocess.run([given.python, "-c", SERVE, *folders], check=True)
        faults = [
            f"{name}: {found}"
            for folder, (_, name, _, _, *expected) in zip(folders, cases, strict=True)
            if (found := fault([*np.load(folder / "outputs.npz").values()], *expected))
        ]
    print(*faults, f"{given.core}: {len(cases)} libraries, {len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
