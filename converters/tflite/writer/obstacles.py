"""Everything that keeps a graph from being written."""

import shlex
from collections.abc import Collection
from functools import partial
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.obstacles import refuse_obstacles
from onnx_ferry.converters.tflite import schema
from onnx_ferry.converters.tflite.writer.instructions import DOMAIN
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.inspection import op_type_of, shape_of, type_of
from onnx_ferry.graphs.rewriting.lowerings import OBSTACLE_KEY
from onnx_ferry.graphs.types.tensor_type import TensorType, static, type_name

_LAST_TO_GO: Final = ("DequantizeLinear", "Identity", "QuantizeLinear")
_LARGEST_SIZE: Final = 2**31 - 1


def refuse(graph: ir.Graph, lowered: Collection[str | None]) -> None:
    """`lowered` are the operators that have a rule, and so are no obstacle in themselves."""
    of_ports = [
        f"TensorFlow Lite has no tensor like input {x.name!r}, {type_of(x)}{_advice([x])}"
        for x in graph.inputs
        if not _is_writable(x)
    ]
    refuse_obstacles(graph, partial(_check, graph, lowered), of_ports)


def refuse_hidden_ranks(
    graph: ir.Graph, names: Collection[str], lowered: Collection[str | None]
) -> None:
    """Name the operators that may keep the ranks of these outputs unknown."""
    if any(y.name in names and shape_of(y) is None for y in graph.outputs):
        refuse_obstacles(graph, lambda node, _: _require_rule(node, lowered))


def refuse_infinite_scales(graph: ir.Graph) -> None:
    """A quantizer gives them to masked scores. The model computes NaNs, and kernels abort."""

    def check(node: ir.Node, depth: int) -> None:
        is_edge = op_type_of(node) in ("DequantizeLinear", "QuantizeLinear")
        scales = node.inputs[1].const_value if is_edge and node.inputs[1] else None
        if scales is not None and not np.isfinite(scales.numpy()).all():
            raise FerryError("its scale is not finite: quantize the model with a finite mask")

    refuse_obstacles(graph, check)


def _require_rule(node: ir.Node, lowered: Collection[str | None]) -> None:
    name = op_type_of(node)
    if node.domain != DOMAIN and name not in lowered:
        domain = f" of {node.domain or f'opset {node.version}'}" if name is None else ""
        raise FerryError(f"the operator {node.op_type}{domain} has no lowering to TensorFlow Lite")


def _check(graph: ir.Graph, lowered: Collection[str | None], node: ir.Node, depth: int) -> None:
    _require_rule(node, lowered)
    if not all(x is None or x.is_initializer() or _is_writable(x) for x in node.inputs):
        return  # It reads the result of an obstacle.
    if error := node.meta.get(OBSTACLE_KEY):
        raise FerryError(f"{error}{_advice(graph.inputs) * ('fixed' in str(error))}")
    if node.domain != DOMAIN and op_type_of(node) not in _LAST_TO_GO:
        raise FerryError(f"{node.op_type} has no lowering to TensorFlow Lite for these operands")
    for x in (*node.inputs, *node.outputs):
        if x is not None and not _is_writable(x):
            raise FerryError(f"TensorFlow Lite has no tensor like {x.name!r}, {type_of(x)}")


def _is_writable(x: ir.Value) -> bool:
    known = type_of(x)
    if not isinstance(known, TensorType) or known.shape is None:
        return False
    sizes = (size for size in known.shape if isinstance(size, int))
    is_plain = known.dtype.kind != "V" and type_name(known.dtype) in schema.ELEMENTS
    return is_plain and max(sizes, default=0) <= _LARGEST_SIZE


def _advice(ports: Collection[ir.Value]) -> str:
    if not (names := [x.name for x in ports if static(shape_of(x)) is None]):
        return ""
    flags = " ".join(f"--shape {shlex.quote(f'{name}=SIZE,...')}" for name in names)
    return f" (give the sizes as in `{flags}`, or in input_shapes)"
