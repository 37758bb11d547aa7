"""A whole model, of any format that we read, as a part of a graph that is being built."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.converters.driver import build_graph, finish_model
from onnx_ferry.converters.editing import edited
from onnx_ferry.converters.formats import read_source
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.sniffing import is_bundle, is_onnx, read_file
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.idioms import checked
from onnx_ferry.graphs.building.splicing import splice
from onnx_ferry.graphs.building.standard import as_literal, holds_values
from onnx_ferry.graphs.files.external_data import read_data, resolve_locations
from onnx_ferry.graphs.files.loading import ModelSource, graph_of, refusing_invalid_models
from onnx_ferry.graphs.files.protos import copy_model, read_model
from onnx_ferry.graphs.files.versions import require_ir_version
from onnx_ferry.graphs.rewriting.inspection import type_of
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, intersect_shapes
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.passes.fitting import fit
from onnx_ferry.passes.opsets.joining import join_domains

_LITERALS: Final = (bool, int, float, str, list, tuple, range)


def call(
    builder: Builder,
    source: ModelSource,
    inputs: Sequence[Operand | None],
    named: Mapping[str, Operand | None],
) -> tuple[Value, ...]:
    """Add the nodes of a model, and give its outputs."""
    path = Path(source) if isinstance(source, (str, os.PathLike)) else None
    if path is None and not isinstance(source, onnx.ModelProto):
        raise FerryError(f"call takes a ModelProto or a path, got {type(source).__name__}")
    with located(path or "the called model"), refusing_invalid_models():
        member = named.get("member")  # Of any other file, it names an input.
        if isinstance(member, str) and path and path.is_file() and is_bundle(read_file(path)):
            named = {key: x for key, x in named.items() if key != "member"}
        else:
            member = None
        model = graph_of(_proto(source, member, inputs, named), None)
        name = (path.stem if path else model.graph.name) or "model"
        require_ir_version(model)
        ports = {port.name or "": port for port in model.graph.inputs}
        optional = [key for key, port in ports.items() if port.is_initializer()]
        given = _by_name(list(ports), optional, inputs, named)
        arguments = {ports[key]: _argument(builder, ports[key], x) for key, x in given.items()}
        fit(model, arguments, builder.opset)
        join_domains(model, builder.open_graphs)
        return splice(builder, model, arguments, name)


def _proto(
    source: ModelSource,
    member: str | None,
    inputs: Sequence[Operand | None],
    named: Mapping[str, Operand | None],
) -> onnx.ModelProto:
    """One of our own, with its weights. A source is converted for the sizes that it is given."""
    if isinstance(source, onnx.ModelProto):
        proto = copy_model(source)
    elif is_onnx(path := Path(source)):
        proto = read_model(path)
        read_data(proto, resolve_locations(proto, path))
    else:
        dialect, read = read_source(path, ConversionOptions(member=member))
        tensors = {name: read.graph.tensor(key) for name, key in read.graph.inputs}
        optional = [name for name, tensor in tensors.items() if tensor.default is not None]
        shapes = {}
        for name, x in _by_name(list(tensors), optional, inputs, named).items():
            with suppress(FerryError):  # A wrong input is refused later, as for any model.
                if (shape := intersect_shapes(tensors[name].shape, _fixed_sizes(x))) is not None:
                    shapes[name] = shape
        options = ConversionOptions(input_shapes=shapes)
        typed = build_graph(dialect, edited(read, options), options)
        proto = ir.to_proto(finish_model(typed, options))
    proto.ClearField("training_info")
    return proto


def _fixed_sizes(x: Operand) -> Shape | None:
    shape = x.type.shape if isinstance(x, Value) else None if holds_values(x) else np.shape(x)
    return shape and tuple(size if isinstance(size, int) else None for size in shape)


def _by_name(
    ports: Sequence[str],
    optional: Collection[str],
    inputs: Sequence[Operand | None],
    named: Mapping[str, Operand | None],
) -> dict[str, Operand]:
    """Where `inputs` are too few for all the ports, the last optional ones are left out."""
    if unknown := named.keys() - ports:
        raise FerryError(f"no input is called {min(unknown)!r}; the inputs are {ports}")
    places = [name for name in ports if name not in named]
    if len(inputs) > len(places):
        raise FerryError(f"got {len(inputs) + len(named)} inputs, but the model takes {ports}")
    left_out = [name for name in places[::-1] if name in optional][: len(places) - len(inputs)]
    pairs = zip((name for name in places if name not in left_out), inputs, strict=False)
    given = {name: x for name, x in (*pairs, *named.items()) if x is not None}
    if missing := [name for name in ports if name not in given and name not in optional]:
        raise FerryError(f"input {missing[0]!r} is missing; the inputs are {ports}")
    return given


def _argument(builder: Builder, port: ir.Value, operand: Operand) -> Value:
    wanted = type_of(port)
    with located(f"input {port.name!r}"):
        is_literal = type(operand) in _LITERALS and not holds_values(operand)
        if is_literal and isinstance(wanted, TensorType):
            operand = as_literal(operand, wanted.dtype)
        x = builder.value(operand)
        builder.use(x)
    if not isinstance(wanted, TensorType):
        if port.type not in (None, x.ir.type):
            raise FerryError(f"input {port.name!r} takes {port.type}, got {x!r}")
        return x
    with located(f"input {port.name!r} takes {wanted}, got {x.type}"):
        if x.dtype != wanted.dtype:
            raise FerryError("the element types differ; call astype first")
        intersect_shapes(x.type.shape, wanted.shape)
    return _pinned(x, wanted, f"input {port.name!r} takes {wanted}")


def _pinned(x: Value, wanted: TensorType, message: str) -> Value:
    """`x`, after the check that a runtime makes of what it is fed. The model relies on that."""
    builder, op = x.builder, x.builder.op
    fixed = [size if isinstance(size, int) else None for size in wanted.shape or ()]
    if not fixed or (shape := intersect_shapes(x.type.shape, tuple(fixed))) == x.type.shape:
        return x
    # The rank comes first, so that no other rank can pass.
    sizes = op.Concat(op.Shape(op.Shape(x)), op.Shape(x), [0] * len(fixed), axis=0)
    expected = np.array([len(fixed), *(-1 if size is None else size for size in fixed)])
    fits = op.Equal(op.Slice(sizes, [0], [len(expected)]), expected) | (expected < 0)
    # Only constant sizes tell onnxruntime the shape, so the check rides on a first Reshape.
    x = op.Reshape(x, checked(op.Shape(x), fits, message), allowzero=1)
    parts = (op.Shape(x, start=i, end=i + 1) if n is None else n for i, n in enumerate(fixed))
    return builder.refine(x.reshape(list(parts)), shape)
