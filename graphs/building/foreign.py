"""Nodes of other vendors' domains, for which there is no schema to check against."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import helper, numpy_helper

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.types.tensor_type import as_array, as_dtype, element_code
from onnx_ferry.graphs.value import Operand


def foreign_node(
    builder: Builder,
    domain: str,
    version: int,
    op_type: str,
    inputs: Sequence[Operand | None],
    attributes: Mapping[str, Any],
) -> ir.Node:
    """A node for `builder.append`. The graph imports its domain from here on."""
    if domain in ("", "ai.onnx", DOMAIN):
        raise FerryError("standard operators are in Graph.op, and ours are functions of onnx_ferry")
    if not isinstance(inputs, (list, tuple)):
        raise FerryError(f"inputs must be a list, got {inputs!r}")
    given = [_attribute(name, value) for name, value in attributes.items() if value is not None]
    used = [None if x is None else builder.use(builder.value(x)) for x in inputs]
    imported = builder.graph.opset_imports.setdefault(domain, version)
    if imported != version:
        raise FerryError(f"the graph has version {imported} of this domain, got {version}")
    return ir.Node(domain, op_type, used, given)


def _attribute(name: str, value: Any) -> ir.Attr:
    """Its kind follows from the Python type."""
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(as_array(value))
    elif isinstance(value, (type, np.dtype)):
        value = element_code(as_dtype(value))
    try:
        return ir.serde.deserialize_attribute(helper.make_attribute(name, value))
    except (TypeError, ValueError):
        raise FerryError(f"attribute {name!r} has no ONNX type: {value!r}") from None
