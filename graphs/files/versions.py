"""The version of the file format, which old runtimes check before all else."""

import onnx
import onnx_ir as ir

from onnx_ferry.graphs.files.protos import OVERRIDABLE_IR_VERSION


def ir_version_for(opset: int) -> int:
    """The version of the format that came out with `opset`."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def require_ir_version(model: ir.Model, version: int = OVERRIDABLE_IR_VERSION) -> None:
    """Raise the model's version to at least `version`, and keep its constants constant."""
    if model.ir_version < OVERRIDABLE_IR_VERSION <= version:
        for graph in model.graphs():
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, version)
