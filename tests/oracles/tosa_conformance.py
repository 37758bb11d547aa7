"""Draw tests from Arm's conformance generator, and have Arm's verifier judge our results.

    python -m tests.oracles.tosa_conformance TOSA_PYTHON [--filter REGEX] [--count N] [--seed N]

TOSA_PYTHON is an interpreter that has tosa-tools. The verifier holds integers to every bit, and
floats to the specification's error bounds around a run of the reference model in float64.
"""

import argparse
import json
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from onnx_ferry.cli.tensors import read_tensors
from tests.support.running import run
from tests.support.tosa_codes import LAST_OF_1_0, OPERATORS

# Every extension of TOSA 1.0 but float8, which is refused, and variables, which it has no tests of.
EXTENSIONS = "bf16 controlflow doubleround dynamic fft inexactround int16 int4"


class Tools:
    """The programs that tosa-tools installs for an interpreter."""

    def __init__(self, python):
        locate = "import sysconfig; print(sysconfig.get_path('scripts'))"
        self._folder = Path(subprocess.check_output([python, "-c", locate], text=True).strip())

    def __call__(self, program, *arguments):
        command = [self._folder / program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")


def generate(tools, folder, arguments):
    """Each test's descriptor. The generator offers 1.1's operators at any version."""
    operators = "|".join(name.lower() for name, code in OPERATORS.items() if code <= LAST_OF_1_0)
    done = tools(
        "tosa_verif_build_tests",
        *("-o", folder, "--seed", arguments.seed),
        *("--filter", f"(?=({operators})$)({arguments.filter})"),
        *("--tosa-version", "1.0.2", "--test-type", "positive", "--tensor-dim-range", "1,8"),
        *("--test-selection-criteria", "default", "--maximum-tests", arguments.per_type),
        *("--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS.split())),
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return sorted(folder.rglob("desc.json"))


def judge(tools, descriptor, routes):
    """A verdict, and its reason."""
    folder, test = descriptor.parent, json.loads(descriptor.read_text())
    if tools("tosa_reference_model", "--test_desc", descriptor, "--precise_mode=1").returncode:
        return "skipped", "the reference model gives no result"
    try:
        model = ferry.convert(folder / test["tosa_file"])
    except ferry.FerryError as error:
        return "refused", str(error).removeprefix(f"{folder}/")
    files = dict(zip(test["ifm_name"], test["ifm_file"], strict=True))
    inputs = read_tensors([folder / files[port.name] for port in model.graph.input])
    references = dict(zip(test["ofm_name"], test["ofm_file"], strict=True))
    for route in routes:
        try:
            results = run(model, *inputs, route=route)
        except Exception as error:  # onnxruntime's errors share no narrower class.
            return "failed", f"{route}: {error}"
        for port, result in zip(model.graph.output, results, strict=True):
            if fault := verify(tools, descriptor, port.name, result, references[port.name]):
                return "failed", f"{route}, {port.name}: {fault}"
    return "passed", ""


def verify(tools, descriptor, name, result, reference):
    """What the verifier finds wrong with one output, if anything."""
    ours, bounds = descriptor.with_name("ours.npy"), descriptor.with_name(f"bounds_{reference}")
    np.save(ours, result)
    done = tools(
        "tosa_verify",
        *("--test_desc", descriptor, "--ofm_name", name, "--imp_result_file", ours),
        *("--ref_result_file", descriptor.with_name(reference)),
        *(("--bnd_result_file", bounds) if bounds.exists() else ()),
    )
    return done.returncode and (" ".join((done.stderr + done.stdout).split())[:300] or "it died")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tosa_python")
    parser.add_argument("--filter", default="", help="a pattern for lower-case operator names")
    parser.add_argument("--per-type", type=int, default=2, help="tests a rank and type")
    parser.add_argument("--count", type=int, help="judge only so many, chosen at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--routes", nargs="+", default=["portable", "direct"])
    parser.add_argument("--keep", type=Path, help="a new folder in which the tests stay")
    arguments = parser.parse_args()
    tools, verdicts = Tools(arguments.tosa_python), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = generate(tools, arguments.keep or Path(scratch), arguments)
        random.Random(arguments.seed).shuffle(descriptors)
        for descriptor in sorted(descriptors[: arguments.count]):
            verdict, reason = judge(tools, descriptor, arguments.routes)
            verdicts[verdict] += 1
            if reason:
                print(f"{descriptor.parent.name}: {verdict}: {reason}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return bool(verdicts["failed"] or verdicts["refused"] or not verdicts["passed"])


if __name__ == "__main__":
    raise SystemExit(main())
