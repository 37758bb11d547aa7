"""TOSA's element type for each tensor, and the ranges of the inputs. It has no int64."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Final, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.converters.tosa.schema import DTYPES
from onnx_ferry.converters.tosa.writer.instructions import (
    DOMAIN,
    ELEMENT_KEY,
    INT32,
    INT48,
    OBSTACLE_KEY,
    require_int32,
)
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import shape_of
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.targets import RangeError
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    Array,
    DType,
    TensorType,
    as_dtype,
    type_name,
)

InputRanges: TypeAlias = Mapping[str, Sequence[float]]
"""By input, the least and the largest number that it will hold."""

STATED_KEY: Final = "tosa.stated"
"""In an input's `meta`: the user has given its range."""
_ELEMENTS: Final = {
    **{DTYPES[name]: name for name in ("BOOL", "INT8", "INT16", "INT32", "FP16", "BF16", "FP32")},
    **{np.dtype(f"uint{bits}"): f"INT{bits}" for bits in (8, 16, 32)},
    np.dtype(np.int64): "INT32",
}


def element_of(value: ir.Value) -> str:
    """An unsigned tensor is the signed one with the same bits. Other types keep their own names."""
    dtype = _dtype(value)
    return str(value.meta.get(ELEMENT_KEY) or _ELEMENTS.get(dtype) or type_name(dtype))


def assume_ranges(model: ir.Model, stated: InputRanges) -> None:
    editor, ports = Editor(model), {x.name: x for x in model.graph.inputs}
    for name, ends in stated.items():
        if name not in ports:
            raise FerryError(f"no input is called {name!r}; the inputs are {list(ports)}")
        x = editor.lookup(ports[name])
        with located(f"the range of input {name!r}"):
            assume(x, _checked(ends, x.dtype))
        x.ir.meta[STATED_KEY] = True


def _checked(ends: Sequence[float], dtype: DType) -> Range:
    pair = list(ends) if np.iterable(ends) else []
    if len(pair) != 2 or not all(isinstance(end, Real) for end in pair) or not pair[0] <= pair[1]:
        raise FerryError(f"must be two numbers, the lower one first, got {ends!r}")
    low, high = (np.asarray(end).item() for end in pair)
    if dtype in FLOATS:  # Whoever feeds 0.1 feeds the float nearest to it.
        return Range(low, high).held_as(dtype)
    limits = Range.of_type(dtype)
    low, high = max(low, limits.low), min(high, limits.high)
    if not (low <= high and (dtype.kind not in "biu" or math.ceil(low) <= high)):
        raise FerryError(f"{tuple(pair)} holds no {type_name(dtype)}")
    return Range(math.ceil(low), math.floor(high)) if dtype.kind in "biu" else Range(low, high)


def assume_ports(model: ir.Model, state: Mapping[str | None, Array]) -> None:
    """An int64 input holds what its port can: 48 bits if it is only passed on or rescaled."""
    editor = Editor(model)
    for x in map(editor.lookup, filter(_is_narrowed, model.graph.inputs)):
        held = INT48 if _readers(x.ir) in ([], ["Identity"], ["Rescale"]) else INT32
        if STATED_KEY in x.ir.meta and range_of(x) not in held:
            raise FerryError(f"the range of input {x.ir.name!r} exceeds TOSA's integers")
        if x.ir.name in state and Range.of_array(state[x.ir.name]) not in held:
            raise FerryError(f"the default of input {x.ir.name!r} exceeds TOSA's integers")
        assume(x, held)


def _readers(x: ir.Value) -> list[str]:
    """Their operators, beyond an Expand that changes nothing."""
    nodes = x.consumers()
    if len(nodes) == 1 and nodes[0].op_type == "Expand" and nodes[0].outputs[0].shape == x.shape:
        return _readers(nodes[0].outputs[0])
    return [node.op_type for node in nodes]


def narrow(model: ir.Model) -> list[str]:
    """Hold int64 in int32, or leave obstacles. Gives a warning for each port that changes."""
    editor, graph = Editor(model), model.graph
    for node in graph:  # An int64 that is only passed on can have more than 32 bits.
        x = node.inputs[0] if node.op_type == "Identity" else None
        if x and len(x.uses()) == 1 and _is_narrowed(x) and not x.producer():
            numbers = range_of(editor.lookup(x))
            if numbers in INT48 and numbers not in INT32:
                x.meta[ELEMENT_KEY] = node.outputs[0].meta[ELEMENT_KEY] = "INT48"
    carried = [x for node in graph.all_nodes() if node.op_type == "WHILE_LOOP" for x in node.inputs]
    results = [y for body in (graph, *graph.subgraphs()) for y in body.outputs]
    for x in filter(_is_narrowed, filter(None, (*carried, *results))):
        try:
            require_int32(range_of(editor.lookup(x)))
        except RangeError as error:
            for node in [maker] if (maker := x.producer()) else x.consumers():
                if node.domain == DOMAIN or node.op_type == "Identity":
                    node.meta[OBSTACLE_KEY] = error
    return [
        f"{side} {x.name!r} is {TensorType(_dtype(x), shape_of(x))}, which TOSA lacks; it is now "
        + element_of(x).lower()
        + ", with the same bits" * (_dtype(x).kind == "u")
        + ", which its numbers must fit" * (_dtype(x).kind == "i" and side == "input")
        for side, ports in (("input", graph.inputs), ("output", graph.outputs))
        for x in ports
        if _dtype(x) == np.int64 or _dtype(x).kind == "u"
    ]


def drop_idle_casts(model: ir.Model) -> None:
    """Those between two types that are one element type in TOSA."""
    for node in (x for x in model.graph.all_nodes() if x.op_type == "CAST"):
        if len({element_of(x) for x in (*node.inputs, *node.outputs) if x}) == 1:
            node.domain, node.op_type = "", "Identity"
    common.IdentityEliminationPass()(model)


def _dtype(value: ir.Value) -> DType:
    assert value.dtype is not None
    return as_dtype(int(value.dtype))


def _is_narrowed(value: ir.Value) -> bool:
    return value.dtype == ir.DataType.INT64 and ELEMENT_KEY not in value.meta
