"""Kernel nodes, and what the passes note on the other nodes.

A kernel node has a domain of its own, so the middle's passes leave it alone.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.inspection import stored_tensor
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array, Shape, TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.kernels.abi import Launch

NODE_TYPES: Final = ("Layer", "Region", "Sequence")
"""What kernel nodes are called in profiles and error messages."""

Input: TypeAlias = Value | Array

_DOMAIN: Final = f"{DOMAIN}.native"
_KERNEL, _COVERS, _VERDICT = (f"{_DOMAIN}.{key}" for key in ("kernel", "covers", "verdict"))


@dataclass(frozen=True)
class Kernel:
    launch: Launch
    passes: Sequence[Sequence[str]]
    """For each pass over memory, the operators that it stands for."""
    work: float
    """The elements that it reads and writes, and its products; infinite if a size is symbolic."""


@dataclass(frozen=True)
class Verdict:
    """Why a node stays with onnxruntime."""

    reason: str
    is_final: bool = True
    """Otherwise one kind of kernel has declined it, and another may yet take it."""


FOLDED: Final = Verdict("it computes on constants and sizes alone")


def add_node(
    editor: Editor, op_type: str, inputs: Sequence[Input], types: Sequence[TensorType], name: str
) -> tuple[Value, ...]:
    """A kernel node, which has yet to be given its kernel."""
    values = [x.ir if isinstance(x, Value) else _constant(editor, x, name) for x in inputs]
    node = ir.Node(_DOMAIN, op_type, values, num_outputs=len(types))
    results = editor.append(node, types)
    node.name = name
    return results


def add_kernel(
    op_type: str,
    launch: Launch,
    inputs: Sequence[Input],
    types: Sequence[TensorType],
    parts: Sequence[Node],
    products: int = 0,
) -> tuple[Value, ...]:
    """A node that runs `launch` for `parts`. It takes the name of the first."""
    results = add_node(parts[0].builder, op_type, inputs, types, title(parts[0]))
    if op_type == "Sequence":
        steps = [
            kernel_of(x) or _kernel(launch, [x], x.operands, [y.type for y in x.outputs])
            for x in parts
        ]
        passes = [operators for step in steps for operators in step.passes]
        kernel = Kernel(launch, passes, sum(step.work for step in steps))
    else:
        kernel = _kernel(launch, parts, inputs, types)
        kernel = dataclasses.replace(kernel, work=kernel.work + products)
    node = results[0].ir.producer()
    assert node is not None
    node.meta[_KERNEL] = kernel
    return results


def _kernel(
    launch: Launch, parts: Sequence[Node], inputs: Sequence[Input], types: Sequence[TensorType]
) -> Kernel:
    operators = [op_type for node in parts for op_type in covers(node)]
    sizes = [x.type.size if isinstance(x, Value) else x.size for x in inputs]
    sizes += (y.size for y in types)
    elements = sum(math.inf if size is None else size for size in sizes)
    return Kernel(launch, [operators] if operators else [], elements)


def in_shape(x: Any, shape: Shape) -> Any:
    """A value or an array reshaped, unless it has this shape. Only then may that be symbolic."""
    return x if x.shape == shape else x.reshape(static(shape) or ())


def replace(editor: Editor, old: Iterable[Value], new: Iterable[Value]) -> None:
    """Then remove the nodes that nothing needs any more."""
    for before, after in zip(old, new, strict=True):
        if within := integer_range(before):  # No rule sees through a kernel.
            assume(after, within)
        editor.replace(before, after)
    editor.remove_unread([])


def kernel_of(node: Node) -> Kernel | None:
    return node.ir.meta.get(_KERNEL) if node.ir.domain == _DOMAIN else None


def title(node: Node) -> str:
    """Its name. One that has none is given one, since errors and profiles need it."""
    if not node.ir.name:
        node.ir.name = node.builder.fresh_name(f"{node.ir.op_type} giving {node.output.ir.name}")
    return node.ir.name


def covers(node: Node) -> Sequence[str]:
    """The operators of the model that it stands for."""
    return node.ir.meta.data.get(_COVERS, [node.op_type])  # type: ignore[no-any-return]


def set_covers(node: ir.Node, operators: Sequence[str]) -> None:
    node.meta[_COVERS] = operators


def is_stand_in(node: Node) -> bool:
    return _COVERS in node.ir.meta


def verdict_on(node: ir.Node) -> Verdict | None:
    return node.meta.data.get(_VERDICT)


def leave(nodes: Iterable[Node], verdict: Verdict) -> None:
    for node in nodes:
        if not is_left(node):
            node.ir.meta[_VERDICT] = verdict


def is_left(node: Node) -> bool:
    return (verdict := verdict_on(node.ir)) is not None and verdict.is_final


def is_folded(value: Value) -> bool:
    """Whether it follows from constants and sizes, which onnxruntime works out as it loads."""
    node = value.ir.producer()
    return stored_tensor(value.ir) is not None if node is None else verdict_on(node) is FOLDED


def integer_range(value: Value) -> Range | None:
    """Of a tensor of wide integers. Those of bytes would make no arithmetic narrower."""
    return range_of(value) if value.dtype.kind in "iu" and value.dtype.itemsize > 1 else None


def _constant(editor: Editor, array: Array, name: str) -> ir.Value:
    """In the node's own graph: onnxruntime hands a body the outer ones anew in every turn."""
    value = ir.Value(name=editor.fresh_name(f"{name}/constant"), const_value=ir.Tensor(array))
    set_type(value, TensorType(array.dtype, array.shape))
    editor.open_graphs[-1].register_initializer(value)
    return value
