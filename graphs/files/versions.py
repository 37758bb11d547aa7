"""The version of the file format, which old runtimes check before all else."""

from typing import Final

import onnx
import onnx_ir as ir

_OVERRIDABLE_IR_VERSION: Final = 4
"""Before this every initializer had to be listed as an input, and was a constant all the same."""


def ir_version_for(opset: int) -> int:
    """The version of the format that came out with `opset`."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def require_ir_version(model: ir.Model, version: int = _OVERRIDABLE_IR_VERSION) -> None:
    """Raise the model's version to at least `version`, and keep its constants constant."""
    if model.ir_version < _OVERRIDABLE_IR_VERSION <= version:
        for graph in model.graphs():
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = max(model.ir_version, version)
