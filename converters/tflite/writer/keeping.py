"""A `.tflite` source's operators, kept as they are, so that the written file gives the same bits.

Each one's rule still runs, on trial. That checks it and gives its types, for the shapes that the
caller asked for. What is not one builtin operator keeps its rule.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.converters.common import control
from onnx_ferry.converters.common.quantization import standard_node
from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.rules import Context, Rule
from onnx_ferry.converters.tflite import schema
from onnx_ferry.converters.tflite.dialect import DIALECT
from onnx_ferry.converters.tflite.state import STATE_INPUTS
from onnx_ferry.converters.tflite.tensors import Tensor
from onnx_ferry.converters.tflite.writer.instructions import (
    ELEMENT_KEY,
    STORED_SHAPE_KEY,
    Instruction,
    builtin,
    builtins,
)
from onnx_ferry.graphs.building.control_flow import trial
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

_RESOLVED: Final = (
    "ASSIGN_VARIABLE",
    "DENSIFY",
    "HASHTABLE_FIND",
    "HASHTABLE_IMPORT",
    "HASHTABLE_SIZE",
    "READ_VARIABLE",
)
"""The reader has given them other operands."""
_WHILE: Final = Rule(control.repeat)
_PARTS: Final = ("REAL", "IMAG")
_MOVES: Final = ("EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE")
_COMPLEX: Final = np.dtype(np.complex64)


def _apply(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    node, builder = context.node, context.builder
    declared = [context.graph.tensor(key) for key in (*node.inputs, *node.outputs) if key]
    if node.op == "WHILE":  # Its own rule would write the lists in it in another way.
        rule = _WHILE
    elif node.op == "TFLite_Detection_PostProcess":
        context = replace(context, node=node.with_attributes(wide=np.float32))
    if not _is_kept(context, declared) or _states_another_batch(node.op, inputs):
        return DIALECT.apply(rule, context, inputs)
    with trial(builder):
        tried = DIALECT.apply(rule, context, inputs)[: len(node.outputs)]
    # Sizes must stay known to the rules that follow. Weights stay as small as they are.
    if all(
        y.constant is not None and y.dtype.kind in "bi" and y.dtype.itemsize != 2 for y in tried
    ):
        return tried
    if node.op == "TRANSPOSE" and inputs[1].constant is not None:  # It may cancel another.
        return [
            context.op.Transpose(
                inputs[0], perm=(inputs[1].constant % max(inputs[0].ndim, 1)).tolist()
            )
        ]
    if (y := _at_an_edge(context, inputs)) is not None:
        return [y]
    for x, key in zip(inputs, node.inputs, strict=True):
        _label(x, context.graph.tensor(key or ""))
    results = _kept(context, inputs, [y.type for y in tried])
    for y, model, key in zip(results, tried, node.outputs, strict=True):
        y.dims = model.dims
        _label(y, context.graph.tensor(key))
        y.ir.meta[STORED_SHAPE_KEY] = context.graph.tensor(key).stored_shape
    return results


def _is_kept(context: Context, declared: Sequence[object]) -> bool:
    node = context.node
    is_plain = node.op in schema.OPERATORS and node.op not in _RESOLVED and not node.bodies
    is_rewritten = "combiner" in node.attributes or any(map(node.attributes.get, ("seed", "seed2")))
    is_nested_state = node.op in STATE_INPUTS and len(context.builder.open_graphs) > 1
    # The kernel for sparse integers rounds in another way.
    is_sparse = any(isinstance(x, Tensor) and x.sparse and x.quantization for x in declared)
    is_complex = any(str(key).endswith((" real", " imag")) for key in (*node.inputs, *node.outputs))
    has_parts = is_complex and (node.op in ("CAST", "MUL", "SHAPE", *_PARTS))
    has_blocks = any(isinstance(x, Tensor) and x.block_scales is not None for x in declared)
    return is_plain and not (
        is_rewritten or is_nested_state or is_sparse or has_parts or has_blocks
    )


def _states_another_batch(op: str, inputs: Sequence[Value]) -> bool:
    """LiteRT takes the batch from the output's shape, which may predate the caller's."""
    if op != "TRANSPOSE_CONV" or len(inputs) < 3 or inputs[0].constant is None:
        return False
    return tuple(inputs[0].constant.flat[:1]) != inputs[2].shape[:1]


def _at_an_edge(context: Context, inputs: Sequence[Value]) -> Value | None:
    """As a standard node, which `integer_ports` can drop. It is written as it was."""
    op, x = context.node.op, inputs[0] if inputs else None
    if op not in ("DEQUANTIZE", "QUANTIZE") or x is None or x.constant is not None:
        return None
    declared = context.declared_output() if op == "QUANTIZE" else context.declared_input()
    grid, is_packed = declared.quantization, isinstance(declared, Tensor) and declared.packed_limits
    if grid is None or grid.channels > 1 or is_packed or grid.dtype.itemsize > 1:
        return None
    if op == "QUANTIZE" and x.dtype != np.float32:
        return None
    return standard_node(f"{op.title()}Linear", x, grid)


def _label(x: Value | None, declared: object) -> None:
    if x is not None and isinstance(declared, Tensor) and declared.packed_element:
        x.ir.meta[ELEMENT_KEY] = declared.packed_element


def _kept(
    context: Context, inputs: Sequence[Value], types: Sequence[TensorType]
) -> Sequence[Value]:
    """The reader has split each complex tensor in two."""
    node = context.node
    if node.op == "RFFT2D":
        z = builtin(node.op, *inputs, result=TensorType(_COMPLEX, types[0].shape))
        return [builtin(part, z, result=types[0]) for part in _PARTS]
    if node.op == "COMPLEX_ABS":
        if (joined := _joined(*inputs)) is None:
            return DIALECT.apply(DIALECT.rules[node.op], context, inputs)
        return [builtin(node.op, joined, result=types[0])]
    return builtins(
        context.builder, node.op, inputs, types, {**node.attributes, "input_count": len(inputs)}
    )


def _joined(real: Value, imaginary: Value) -> Value | None:
    """The complex tensor of which these are the parts, if they were only moved since."""
    first, second = Instruction.giving(real), Instruction.giving(imaginary)
    if first is None or second is None:
        return None
    if (first.name, second.name) == _PARTS and first.inputs[0] is second.inputs[0]:
        return first.inputs[0]
    if first.name != second.name or first.name not in _MOVES or first.options != second.options:
        return None
    if any(a is not b for a, b in zip(first.inputs[1:], second.inputs[1:], strict=True)):
        return None
    if (z := _joined(first.inputs[0], second.inputs[0])) is None:
        return None
    result = TensorType(_COMPLEX, real.shape)
    return builtin(first.name, z, *first.inputs[1:], result=result, **first.options)


KEEPING: Final[Dialect] = replace(DIALECT, apply=_apply)
