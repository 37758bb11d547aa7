"""Everything that keeps a graph from being valid TOSA 1.0 of level 8K."""

import math
import shlex
from collections.abc import Collection
from typing import Final

import onnx_ir as ir

from onnx_ferry.converters.obstacles import refuse_obstacles
from onnx_ferry.converters.source import reachable
from onnx_ferry.converters.tosa.schema import DTYPES
from onnx_ferry.converters.tosa.signatures import check_signature
from onnx_ferry.converters.tosa.tensors import TosaTensor
from onnx_ferry.converters.tosa.writer.elements import element_of
from onnx_ferry.converters.tosa.writer.instructions import DOMAIN, OBSTACLE_KEY
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.inspection import (
    bodies_of,
    captured_by,
    op_type_of,
    shape_of,
    type_of,
)
from onnx_ferry.graphs.types.tensor_type import show_shape, static

MAX_TENSOR_LIST: Final = 64
FINISHED: Final = frozenset({"Identity"})
"""The standard operators that a lowered graph has, which are instructions too."""
_MAX_WINDOW: Final = 8192
_MAX_NESTING: Final = 6
_MAX_BYTES: Final = 2**31 - 1
_DATA_DEPENDENT: Final = {"Compress", "Distinct", "NonMaxSuppression", "NonZero", "Unique"}
_FOLDED: Final = {"Shape", "Size"}  # Once every size is known.


def has_usable_shapes(graph: ir.Graph) -> bool:
    """Whether rules may go to work, which count on sizes that are known and fit int32."""
    values = [*graph.inputs, *(y for node in graph.all_nodes() for y in node.outputs)]
    return all(_is_fixed(x) and _size(x) <= _MAX_BYTES for x in values)


def refuse(graph: ir.Graph, lowered: Collection[str | None]) -> None:
    """`lowered` are the operators that have a rule, and so are no obstacle in themselves."""
    of_ports = [_symbolic_input(x) for x in graph.inputs if not _is_fixed(x)]
    of_ports += [
        f"TOSA has no tensor like input {x.name!r}, {_tensor(x)}"
        for x in graph.inputs
        if lowered == FINISHED and not x.uses() and (_tensor(x).dtype is None or not _size(x))
    ]
    refuse_obstacles(graph, lambda node, depth: _check(node, lowered, depth), of_ports)


def _symbolic_input(port: ir.Value) -> str:
    shape = shape_of(port)
    example = ",".join(str(n) if isinstance(n, int) else "1" for n in shape or ()) or "SIZE,SIZE"
    flag = shlex.quote(f"{port.name}={example}")
    return (
        f"input {port.name!r} has the shape {show_shape(shape)}, and TOSA needs every size: "
        f"give them as in `--shape {flag}`, or in input_shapes"
    )


def _check(node: ir.Node, lowered: Collection[str | None], depth: int) -> None:
    name, inputs = op_type_of(node), [x for x in node.inputs if x is not None]
    if name in _DATA_DEPENDENT:
        name = "Unique" if name == "Distinct" else name
        raise FerryError(f"{name} gives a size that depends on the data, which TOSA can't express")
    if isinstance(error := node.meta.get(OBSTACLE_KEY), FerryError):
        is_double = any(x.dtype == ir.DataType.DOUBLE for x in inputs)  # No rule expects those.
        raise (
            FerryError("TOSA has no float64") if is_double and type(error) is FerryError else error
        )
    is_typed = all(isinstance(x.type, ir.TensorType) for x in inputs)
    if not is_typed and node.op_type in lowered:
        return  # It reads the result of an obstacle.
    if node.domain != DOMAIN and name not in {*lowered, *_FOLDED}:
        domain = f" of {node.domain or f'opset {node.version}'}" if name is None else ""
        raise FerryError(f"the operator {node.op_type}{domain} has no lowering to TOSA")
    outer = [x for x in captured_by(node) if not x.is_initializer()]
    loses_size = all(map(_is_fixed, inputs + outer)) and not all(map(_is_fixed, node.outputs))
    # A size that is computed from a symbolic one is reported already.
    steps = reachable([node], ir.Node.predecessors)
    if loses_size and not any(step.op_type in _FOLDED for step in steps):
        raise FerryError(f"{node.op_type} gives a size that depends on the data")
    if node.domain != DOMAIN and max(map(_size, (*inputs, *node.outputs))) > _MAX_BYTES:
        largest = shape_of(max((*inputs, *node.outputs), key=_size))
        raise FerryError(f"a TOSA tensor has less than 2 GB, unlike one of {show_shape(largest)}")
    if node.domain == DOMAIN or (lowered == FINISHED and _is_fixed(node.outputs[0])):
        _check_instruction(node, [*map(_tensor, inputs)], [*map(_tensor, node.outputs)])
        if bodies_of(node) and depth >= _MAX_NESTING:
            raise FerryError(f"TOSA nests control flow at most {_MAX_NESTING} deep")
        if len({*inputs, *outer}) > MAX_TENSOR_LIST:
            raise FerryError(f"TOSA passes at most {MAX_TENSOR_LIST} tensors to a body")


def _check_instruction(node: ir.Node, inputs: list[TosaTensor], outputs: list[TosaTensor]) -> None:
    for tensor in inputs + outputs:
        if tensor.dtype is None:
            raise FerryError(f"TOSA has no {tensor.element}")
        if math.prod(static(tensor.shape) or ()) * tensor.dtype.itemsize > _MAX_BYTES:
            raise FerryError(f"a TOSA tensor has less than 2 GB, unlike {tensor}")
    try:
        check_signature(node.op_type.upper(), inputs, outputs)
    except FerryError as error:
        raise FerryError(f"for TOSA's {node.op_type}, {error}") from None
    window = {
        role: list(item.value)
        for role, item in node.attributes.items()
        if role in ("kernel", "out_pad", "pad", "stride")
    }
    if "CONV" in node.op_type:
        weights = static(inputs[1].shape) or ()
        kernel = weights[:2] if node.op_type.startswith("DEPTHWISE") else weights[1:-1]
        steps = node.attributes.get_ints("dilation") or [1] * len(kernel)
        window["dilated kernel"] = [size * step for size, step in zip(kernel, steps, strict=True)]
    for role, sizes in window.items():
        if max(sizes) > _MAX_WINDOW:
            raise FerryError(f"the {role} {sizes} exceeds TOSA's limit of {_MAX_WINDOW}")


def _tensor(value: ir.Value) -> TosaTensor:
    element = element_of(value)
    return TosaTensor(value.name or "", DTYPES.get(element), shape_of(value), element=element)


def _size(value: ir.Value) -> int:
    return math.prod(static(shape_of(value)) or ())


def _is_fixed(value: ir.Value) -> bool:
    return static(getattr(type_of(value), "shape", None)) is not None
