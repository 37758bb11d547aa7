"""Keeping a model from loading on OpenVINO where it would give wrong numbers there.

OpenVINO holds every integer in 32 signed bits, and takes many operators through float32. It loads
no call of a function, so only a model without any needs the guard: the determinant of a constant,
which OpenVINO has no rule for and onnxruntime folds away.
"""

from collections.abc import Collection, Iterator
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.inspection import constant_tensor, standard_type
from onnx_ferry.graphs.types.families import REDUCTIONS, RESHAPES, SELECTIONS

_OLDEST_OPSET: Final = 11
_MOST_EXACT: Final = 2**24
"""float32 holds every integer up to here."""

_EXPANDED: Final = {"FLOAT", "INT32", "INT64", "UINT32", "UINT64"}
_COUNTING: Final = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size", "TopK"}
_MOVING: Final = (RESHAPES | SELECTIONS | {"Shape", "Size", "Transpose"}) - REDUCTIONS
_IN_FLOAT32: Final = REDUCTIONS | {"Div", "Einsum", "MatMul", "Mod", "Pad", "Pow", "Relu", "Resize"}
_ALWAYS_WRONG: Final = {"ConvInteger", "DFT", "MatMulInteger", "Unique"}
_WRONG: Final = {
    "int8": {"Abs", "Add", "Mul", "Neg", "Sub"},  # They saturate.
    "uint8": {"Add", "BitShift", "Mul", "Sub"},
    "int32": _IN_FLOAT32,
    "int64": _IN_FLOAT32 | {"Clip", "CumSum", "Max", "Min", "Mul"},
}


def guard(model: ir.Model, ignored: Collection[ir.Node] = ()) -> None:
    """For a model whose values have their element types. The `ignored` nodes aren't our doing."""
    if model.functions or model.opset_imports[""] < _OLDEST_OPSET:
        return
    if hazard := next((use for use in _hazards(model.graph) if use[0] not in ignored), None):
        # An older opset needs a reduction's axes as they are.
        ours = (x for x in model.graph if x not in ignored and x.op_type not in REDUCTIONS)
        constants = ((node, i) for node in ours for i, x in enumerate(node.inputs) if _is_short(x))
        _insert(*next(constants, hazard))  # On a constant, all of it folds.


def _is_short(x: ir.Value | None) -> bool:
    tensor = constant_tensor(x)
    return tensor is not None and tensor.dtype.name in _EXPANDED and tensor.size <= 64


def _hazards(graph: ir.Graph) -> Iterator[tuple[ir.Node, int]]:
    """Each node that may go wrong, and the position of the operand that makes it so."""
    # Sizes, positions and flags, and what follows from them alone. No range proves them small.
    small: set[ir.Value] = set()

    def is_small(x: ir.Value) -> bool:
        if (tensor := constant_tensor(x)) is not None and tensor.dtype.is_integer():
            return bool(np.abs(tensor.numpy().astype(float)).max(initial=0) <= _MOST_EXACT)
        return x in small or x.dtype == ir.DataType.BOOL

    for node in graph.all_nodes():
        op_type = standard_type(node)
        operands = node.inputs[:1] if op_type == "Slice" else node.inputs  # Its ends may be huge.
        large = [(i, x) for i, x in enumerate(operands) if x is not None and not is_small(x)]
        if op_type in _COUNTING:
            small.add(node.outputs[-1])
        elif not large and op_type not in ("Constant", "If", "Loop", "Scan"):
            small.update(node.outputs)
        is_wide_output = any(
            y.is_graph_output() and y.graph is graph and _type(y) == "int64" and y not in small
            for y in node.outputs
        )
        if op_type in _ALWAYS_WRONG and not _ends_in_floats(node):
            yield node, 0
        yield from ((node, i) for i, x in large if _type(x) and (is_wide_output or _fails(node, x)))


def _fails(node: ir.Node, x: ir.Value) -> bool:
    if node.op_type == "Cast":
        is_integer = "int" in _type(node.outputs[0])
        return _type(x) in ("uint32", "uint64") or (_type(x) == "double" and is_integer)
    if _type(x) in ("uint32", "uint64"):
        return _type(x) == "uint64" or node.op_type not in _MOVING
    if node.op_type in ("Max", "Min") and (before := x.producer()) and before.op_type == "Mul":
        return _type(x) in ("int32", "int64")  # The two may become a PRelu, in float32.
    return node.op_type in _WRONG.get(_type(x), ())


def _ends_in_floats(node: ir.Node) -> bool:
    """Whether it gives sums that are only cast to float32, which rounds them anyway."""
    y = node.outputs[0]
    readers = {(reader.op_type, _type(reader.outputs[0])) for reader in y.consumers()}
    return _type(y) == "int32" and readers == {("Cast", "float")} and node.op_type != "Unique"


def _type(x: ir.Value) -> str:
    dtype = x.const_value.dtype if x.const_value is not None else None
    dtype = x.type.dtype if isinstance(x.type, ir.TensorType) else dtype
    return "" if dtype is None else dtype.name.lower()


def _insert(node: ir.Node, index: int) -> None:
    """An operand is broadcast against no axes: the determinants of no matrices."""
    x, added = node.inputs[index], list[ir.Node]()

    def add(op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        name = f"{node.name}/not_exact_on_OpenVINO/{op_type}"
        added.append(ir.node(op_type, inputs, attributes, outputs=[ir.val(name)], name=name))
        return added[-1].outputs[0]

    none = add("Det", add("Constant", value=ir.tensor(np.ones((0, 1, 1), np.float32))))
    same = add("Expand", x, add("Cast", none, to=ir.DataType.INT64))
    if x is not None:
        same.type, same.shape = x.type, x.shape
    node.prepend(added)
    node.replace_input_with(index, same)
