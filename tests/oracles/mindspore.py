"""Compare random int8 nodes with MindSpore Lite's runtime, bit for bit.

    python -m tests.oracles.mindspore PYTHON [--filter REGEX] [--count N] [--seed N] [--kernels]
    python -m tests.oracles.mindspore PYTHON --record

PYTHON is a Python 3.7 that has mindspore-lite 2.0.0. `--record` stores its outputs for seed 0,
which the tests read.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from tests.converters.nnacl.cases.int8 import CASES, RECORDING, drawn
from tests.oracles.drawing import parse
from tests.support.running import run


def ask(python, folder, draws):
    """The runtime's outputs for each (name, seed), or None."""
    for (name, seed), case in draws.items():
        np.savez(case.save(folder / f"{name}-{seed}.ms").with_suffix(".npz"), *case.feeds)
    script = Path(__file__).with_name("mindspore_runner.py")
    subprocess.run([python, "-I", script, folder], check=True, stderr=subprocess.DEVNULL)
    for name, seed in draws:
        answer = folder / f"{name}-{seed}.out.npz"
        yield list(np.load(answer).values()) if answer.exists() else None


def fault(file, case, outputs, routes):
    if outputs is None:
        return "the runtime can't run it"
    try:
        model = ferry.convert(file)
        results = [run(model, *case.feeds, route=route) for route in routes]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    for got, want in (pair for ys in results for pair in zip(ys, outputs, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
        if (gaps := np.abs(got.astype(float) - want)).any():
            return f"{np.count_nonzero(gaps)} of {gaps.size} differ, by up to {gaps.max():g}"
    return None


def main():
    given, draws = parse(__doc__, CASES, drawn)
    routes, faults = ["portable", "direct"][: 1 + given.kernels], 0
    with tempfile.TemporaryDirectory() as scratch:
        answers = dict(zip(draws, ask(given.python, Path(scratch), draws), strict=True))
        for (name, seed), want in answers.items():
            if found := fault(Path(scratch, f"{name}-{seed}.ms"), draws[name, seed], want, routes):
                faults += 1
                print(f"{name}, seed {seed}: {found}", flush=True)
    if given.record:
        arrays = {f"{name}.{i}": y for (name, _), ys in answers.items() for i, y in enumerate(ys)}
        np.savez_compressed(RECORDING, **arrays)
    print(f"{len(draws)} models: {faults} differ")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
