"""Compare random TensorFlow Lite layers with LiteRT's reference kernels, integers bit for bit.

    python -m tests.oracles.litert LITERT_PYTHON [--filter REGEX] [--count N] [--seed N] [--kernels]
    python -m tests.oracles.litert LITERT_PYTHON --record

LITERT_PYTHON is an interpreter that has ai-edge-litert. `--record` stores its outputs for seed 0,
which the tests read.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import onnx_ferry as ferry
from tests.converters.tflite.cases import CASES, RECORDING, difference, drawn, results
from tests.oracles.drawing import parse
from tests.oracles.litert_runner import DEFAULT, REFERENCE, LiteRtError, run
from tests.support.running import open_session

# Only XNNPACK has MediaPipe's layers, and the reference kernel cuts the response's window short.
ON_DEFAULT_KERNELS = ("mediapipe", "local_response")


def ask(python, folder, draws):
    """LiteRT's outputs for each (name, seed), or the reason why it has none."""
    for (name, seed), (graph, runs) in draws.items():
        graph.save(file := folder / f"{name}-{seed}.tflite")
        kernels = DEFAULT if name.startswith(ON_DEFAULT_KERNELS) else REFERENCE
        try:
            yield run(python, file.read_bytes(), runs, kernels)
        except LiteRtError as error:
            yield str(error)


def fault(file, graph, runs, want, routes):
    try:
        model = ferry.convert(file)
        found = [
            difference(results(open_session(model, x), runs), want, graph.tolerance) for x in routes
        ]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return next(filter(None, found), None)


def main():
    given, draws = parse(__doc__, CASES, drawn)
    routes, faults, unanswered = ["portable", "direct"][: 1 + given.kernels], 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        answers = dict(zip(draws, ask(given.python, Path(scratch), draws), strict=True))
        for (name, seed), want in answers.items():
            file = Path(scratch, f"{name}-{seed}.tflite")
            if isinstance(want, str):
                unanswered += 1
                print(f"{name}, seed {seed}: LiteRT can't run it: {want}", flush=True)
            elif not given.record and (found := fault(file, *draws[name, seed], want, routes)):
                faults += 1
                print(f"{name}, seed {seed}: {found}", flush=True)
    if given.record and not unanswered:
        arrays = {f"{name}.{i}": y for (name, _), ys in answers.items() for i, y in enumerate(ys)}
        np.savez_compressed(RECORDING, **arrays)
    print(f"{len(draws)} models: {faults} differ, and LiteRT can't run {unanswered}")
    return int(faults + unanswered > 0)


if __name__ == "__main__":
    sys.exit(main())
