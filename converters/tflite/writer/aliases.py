"""LiteRT lets a reshape share its input's memory, and some arithmetic overwrite its operand.

Before overwriting, it counts the readers of the operand and of the first tensor in that memory,
but not of those between. Where one of those has another reader, the operand is copied.
"""

from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.tflite.writer.instructions import INT32, Instruction, builtin
from onnx_ferry.converters.tflite.writer.movement import MOST_SLICED_AXES
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.value import Value

_VIEWS: Final = ("BITCAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_OVERWRITING: Final = ("ADD", "DIV", "DYNAMIC_UPDATE_SLICE", "MUL", "SOFTMAX", "SUB")


def protect_shared_memory(model: ir.Model) -> None:
    editor = Editor(model)
    for node in [x for x in model.graph.all_nodes() if x.op_type in _OVERWRITING]:
        for x in filter(_is_read_elsewhere, _overwritten(editor.lookup(node.outputs[0]))):
            with editor.before(node, [node.graph or model.graph]):
                editor.replace_input(editor.node(node), node.inputs.index(x.ir), _copy(x))


def _overwritten(y: Value) -> list[Value]:
    """The operands whose memory `y` may take."""
    step = Instruction.giving(y, *_OVERWRITING)
    return [
        x
        for x in (step.inputs if step else ())
        if Instruction.giving_only(x) and x.type.size != 1 and y.type.size in (x.type.size, None)
    ]


def _is_read_elsewhere(x: Value) -> bool:
    """Whether it is a view of a tensor that has other readers, and that may share memory itself."""
    while view := Instruction.giving(x, *_VIEWS):
        x = view.inputs[0]
        if len(x.ir.uses()) > 1 and (Instruction.giving(x, *_VIEWS) or _overwritten(x)):
            return True
    return False


def _copy(x: Value) -> Value:
    if x.ndim > MOST_SLICED_AXES:  # Delegates take only the slice.
        y = builtin("CONCATENATION", x, axis=0)
    else:
        sizes = [size if isinstance(size, int) else -1 for size in x.shape]
        y = builtin("SLICE", x, np.zeros(x.ndim, INT32), np.array(sizes, INT32))
    y.quantization = x.quantization
    return y
