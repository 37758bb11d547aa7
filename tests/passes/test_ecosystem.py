"""Living in one process with onnx's other tools."""

import subprocess
import sys

import pytest

USE_THE_OTHERS = """
import numpy as np, onnx, onnxscript, onnxscript.optimizer
from onnx.reference import ReferenceEvaluator
from onnxscript import FLOAT, opset18

@onnxscript.script()
def distinct(x: FLOAT[4]) -> FLOAT[None]:
    values, _, _, _ = opset18.Unique(opset18.Transpose(x))
    return values

x = np.float32([3, 1, 3, 2])
model = onnxscript.optimizer.optimize(distinct.to_model_proto())
assert ReferenceEvaluator(model).run(None, {"x": x})[0].tolist() == [1, 2, 3]

ours = onnx_ferry.optimize(model)
assert "Distinct" in [node.op_type for node in ours.graph.node]
assert ReferenceEvaluator(onnx_ferry.lower(ours)).run(None, {"x": x})[0].tolist() == [1, 2, 3]
"""


@pytest.mark.parametrize("first", ["onnx_ferry", "onnxscript, onnx.reference, onnx_ferry"])
def test_the_reference_evaluator_and_onnxscript_work_in_either_import_order(first, tmp_path):
    script = tmp_path / "script.py"  # onnxscript reads a function's source.
    script.write_text(f"import {first}\n{USE_THE_OTHERS}")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
