"""A function of one 8-bit tensor that no quantized kernel computes is a table of 256 results."""

from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.source import reachable
from onnx_ferry.converters.tflite.writer.instructions import INT32
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.passes.quantized.columns import Columns, uniform_grid
from onnx_ferry.passes.quantized.fixed import quantize

_WITHOUT_KERNELS: Final = """
    Acos Asin Atan Celu Cos Erf Log Mish Reciprocal Selu Sin Softplus Softsign Sqrt Tan
""".split()


def tabulate(model: ir.Model) -> None:
    """From the end, so that one table has all the steps of a function, such as a spelled GELU."""
    editor = Editor(model)
    for step in [x for x in reversed(model.graph) if x.op_type == "QuantizeLinear"]:
        if step.graph is None or (grid := uniform_grid(node := editor.node(step))) is None:
            continue
        column = None if node.output.type.shape is None else Columns(node).of(node.operands[0])
        if column is None or column.root.ndim != node.output.ndim:
            continue
        if not _lacks_a_kernel(node.output.ir, column.root.ir):
            continue
        first = int(np.iinfo(column.root.dtype).min)
        with editor.before(step, [model.graph]), np.errstate(invalid="ignore"):
            places = column.root.astype(INT32)
            table = np.roll(quantize(column.results, grid), first)
            editor.replace(
                node.output, editor.op.Gather(table, places - first if first else places)
            )
        editor.remove_unread([step])


def _lacks_a_kernel(y: ir.Value, root: ir.Value) -> bool:
    def operands(x: ir.Value) -> list[ir.Value]:
        node = None if x is root else x.producer()
        return [item for item in node.inputs if item is not None] if node else []

    steps = (x.producer() for x in reachable([y], operands) if x is not root)
    return any(step is not None and step.op_type in _WITHOUT_KERNELS for step in steps)
