"""Recorded quantized ONNX models: `python -m tests.oracles.quantized_cases PROCESSOR CASE ...`.

Each must be within its tolerance in a session with the kernels for that processor, and on plain
onnxruntime after `optimize`. What this processor lacks is computed by its definition.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.processor import Processor, default_processor
from tests.support import processors
from tests.support.fusing import unfused_types
from tests.support.running import run

FLOAT_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def faults(folder):
    case, model = json.loads((folder / "case.json").read_text()), onnx.load(folder / "model.onnx")
    inputs, outputs = (
        [np.load(x) for x in sorted(folder.glob(f"{kind}_?.npy"))] for kind in ("input", "output")
    )
    if left := FLOAT_LAYERS.intersection(unfused_types(model)):
        yield f"onnxruntime keeps {sorted(left)}"
    for route, form in (("direct", model), ("portable", ferry.optimize(model))):
        for got, want in zip(run(form, *inputs, route=route), outputs, strict=True):
            error = np.abs(got.astype(float) - want).max() / np.abs(want.astype(float)).max()
            if not error <= case["tolerance"]:
                yield f"{route}: off by {error:.3f}"


def main(name, *folders):
    processor = processors.runnable(name)
    default_processor.cache_clear()
    with mock.patch.object(Processor, "named", return_value=processor):
        default_processor()
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        found = [f"{x}: {fault}" for x in folders for fault in faults(Path(x))]
    print(*found, f"{name}: {len(folders)} cases, {len(found)} faults", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
