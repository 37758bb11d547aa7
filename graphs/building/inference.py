"""Holding a standard node against its schema, which also gives its output types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.semantics import EXTRA_TYPES, SEMANTICS
from onnx_ferry.graphs.types.einsum import sure_sizes
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.graphs.types.tensor_type import (
    STRING,
    DType,
    TensorType,
    ValueType,
    static,
    value_type,
)
from onnx_ferry.graphs.value import Value

# Shape rules read sizes, axes and pads, never weights, so larger constants aren't serialized.
_MAX_INFERENCE_DATA = 256
_BLIND_TO_CONTENTS = ELEMENTWISE | {"Concat", "Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"}
_FLOAT32 = np.dtype(np.float32)


class Signature(NamedTuple):
    """A standard node as it was asked for, apart from its inputs."""

    op_type: str
    opset: int
    attributes: tuple[bytes, ...]
    """Serialized, so that they can be a key."""
    output_count: int
    admits_extra_types: bool
    domain: str = ""


@dataclass(frozen=True)
class Call:
    """A standard node that fits its schema, apart from its inputs."""

    op_type: str
    attributes: Sequence[ir.Attr]
    values: Mapping[str, Any]
    """The attributes as plain values, with their defaults."""
    types: Sequence[ValueType]


class _Known(NamedTuple):
    """What a shape rule may see of an input."""

    type: TensorType | bytes
    contents: bytes | None = None


@cache
def find_schema(op_type: str, opset: int, domain: str = "") -> OpSchema | None:
    is_defined = onnx.defs.has(op_type, opset, domain)
    return onnx.defs.get_schema(op_type, opset, domain) if is_defined else None


def schema_of(op_type: str, opset: int, domain: str = "") -> OpSchema:
    if (schema := find_schema(op_type, opset, domain)) is None:
        raise FerryError(f"opset {opset} has no standard operator {op_type!r}")
    return schema


@cache
def default_attributes(schema: OpSchema) -> Mapping[str, ir.Attr]:
    protos = (x.default_value for x in schema.attributes.values())
    return {x.name: ir.serde.deserialize_attribute(x) for x in protos if x.type}


def checked_call(signature: Signature, inputs: Sequence[Value | None]) -> Call:
    op_type = signature.op_type
    try:
        call = _call(signature, tuple(None if x is None else _known(x, op_type) for x in inputs))
        if op_type in ("Div", "Mod") and inputs[1] is not None:
            _check_divisor(inputs[1])
        if op_type == "Resize":
            call = _scaled_in_float32(call, *inputs)
        if op_type == "Einsum":
            call = _with_sure_sizes(call, inputs)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        operands = ", ".join(repr(x) for x in inputs if x is not None)
        raise FerryError(f"{op_type}({operands}): {error}") from None
    return call


def attribute_values(node: ir.Node, opset: int) -> dict[str, Any]:
    """A node's attributes as `StandardOps` takes them, over a standard operator's defaults."""
    schema = None if node.domain else find_schema(node.op_type, opset)
    return _over_defaults(schema, node.attributes.values())


def _over_defaults(schema: OpSchema | None, given: Iterable[ir.Attr]) -> dict[str, Any]:
    defaults = default_attributes(schema).values() if schema else ()
    return {item.name: _plain(item) for item in (*defaults, *given)}


def _plain(item: ir.Attr) -> Any:
    if item.type == ir.AttributeType.TENSOR:
        return item.as_tensor().numpy()
    return list(item.value) if isinstance(item.value, (list, tuple)) else item.value


def _known(x: Value, op_type: str) -> _Known:
    if not isinstance(x.value_type, TensorType):
        return _Known(x.value_type.SerializeToString(), None)
    if op_type in _BLIND_TO_CONTENTS or x.dtype == STRING:
        return _Known(x.value_type)
    is_short = len(x.type.shape or ()) < 2 and (x.type.size or 0) <= _MAX_INFERENCE_DATA
    return _Known(
        x.value_type, x.constant.tobytes() if is_short and x.constant is not None else None
    )


@lru_cache(maxsize=4096)  # A network repeats a few kinds of layer many times.
def _call(signature: Signature, inputs: tuple[_Known | None, ...]) -> Call:
    op_type, opset, serialized, output_count, admits_extra_types, domain = signature
    schema = schema_of(op_type, opset, domain)
    attributes = [onnx.AttributeProto.FromString(item) for item in serialized]
    node = onnx.NodeProto(
        op_type=op_type,
        domain=domain,
        input=["" if x is None else f"input{i}" for i, x in enumerate(inputs)],
        output=[f"output{i}" for i in range(output_count)],
        attribute=[item for item in attributes if item.name not in SEMANTICS],
    )
    known = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
    if admits_extra_types and op_type == "STFT" and (signal := known.get("input0")):
        known["input0"] = _with_parts(signal)
    if admits_extra_types and (extra := _extra_type(schema, known.get("input0"))) is not None:
        stand_ins = {
            name: _Known(TensorType(_FLOAT32, x.type.shape))
            for name, x in known.items()
            if isinstance(x.type, TensorType) and x.type.dtype == extra
        }
        types = [
            TensorType(extra, x.shape) if isinstance(x, TensorType) and x.dtype == _FLOAT32 else x
            for x in _infer(schema, node, known | stand_ins)
        ]
    else:
        types = _infer(schema, node, known)
    given = [ir.serde.deserialize_attribute(item) for item in attributes]
    return Call(op_type, given, _over_defaults(schema, given), types)


def _with_parts(signal: _Known) -> _Known:
    """PyTorch's exporter gives an STFT [batch, samples], which onnxruntime takes as real."""
    if isinstance(signal.type, bytes) or len(shape := signal.type.shape or ()) != 2:
        return signal
    return _Known(TensorType(signal.type.dtype, (*shape, 1)))


def _extra_type(schema: OpSchema, first: _Known | None) -> DType | None:
    """The first input's type, if it is one of `EXTRA_TYPES` and the schema lacks it."""
    if first is None or isinstance(first.type, bytes) or first.type.dtype not in EXTRA_TYPES:
        return None
    dtype = first.type.dtype
    return None if f"tensor({dtype.name})" in schema.inputs[0].types else dtype


def _infer(schema: OpSchema, node: onnx.NodeProto, inputs: Mapping[str, _Known]) -> list[ValueType]:
    types, data = {}, {}
    for name, (known, contents) in inputs.items():
        if isinstance(known, bytes):
            types[name] = onnx.TypeProto.FromString(known)
            continue
        types[name] = known.to_proto()
        if contents is not None:
            array = np.frombuffer(contents, known.dtype).reshape(static(known.shape))
            data[name] = numpy_helper.from_array(array)
    if schema.has_type_and_shape_inference_function:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    else:
        inferred = _infer_through_body(schema, node, types)
    results = [inferred.get(name, onnx.TypeProto()) for name in node.output]
    if check := {"Reshape": _check_same_size, "Transpose": _check_same_rank}.get(node.op_type):
        check(TensorType.from_proto(types["input0"]), results[0])
    return [*map(value_type, results)]


def _check_same_size(source: TensorType, reshaped: onnx.TypeProto) -> None:
    """onnx's own rule compares the sizes only where the target holds a -1."""
    target = TensorType.from_proto(reshaped)
    if None not in (source.size, target.size) and source.size != target.size:
        raise ValueError(f"{source} and {target} differ in size")


def _check_same_rank(source: TensorType, transposed: onnx.TypeProto) -> None:
    """onnx's own rule takes a perm that is too short, which then fails at run time."""
    if source.shape and len(source.shape) != len(transposed.tensor_type.shape.dim):
        raise ValueError(f"perm must have one entry for each axis of {source}")


def _scaled_in_float32(call: Call, x: Value | None = None, *others: Value | None) -> Call:
    """onnxruntime resizes 10 pixels by 0.7 to 7. onnx's own rule, in doubles, gives 6."""
    (result,), scales = call.types, (*others, None, None)[1]
    if x is None or x.type.shape is None or scales is None or scales.constant is None:
        return call
    assert isinstance(result, TensorType)
    shape = list(result.shape or ())
    for axis, scale in zip(call.values.get("axes") or range(x.ndim), scales.constant, strict=False):
        if not 0 < scale < 2**62:
            raise ValueError(f"a scale must be positive and finite, got {scale}")
        if isinstance(size := x.shape[axis], int):
            shape[axis] = int(np.float32(size) * scale)
    return replace(call, types=[TensorType(result.dtype, tuple(shape))])


def _with_sure_sizes(call: Call, inputs: Sequence[Value | None]) -> Call:
    (result,) = call.types
    if not isinstance(result, TensorType) or not result.shape:
        return call
    shape = sure_sizes(
        call.values["equation"], [x.shape for x in inputs if x is not None], result.shape
    )
    return replace(call, types=[TensorType(result.dtype, shape)])


def _check_divisor(divisor: Value) -> None:
    """onnxruntime would not even load the model."""
    if divisor.constant is not None and divisor.dtype.kind in "iu" and not divisor.constant.all():
        raise ValueError("an integer is divided by zero")


def _infer_through_body(
    schema: OpSchema, node: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> dict[str, onnx.TypeProto]:
    """A few operators have a function and no shape rule; only whole-model inference expands it."""
    inputs = [helper.make_value_info(name, proto) for name, proto in types.items()]
    model = helper.make_model(
        helper.make_graph([node], node.op_type, inputs, []),
        opset_imports=[helper.make_opsetid("", schema.since_version)],
    )
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    found = {info.name: info.type for info in inferred.graph.value_info}
    named = {dim.dim_param for proto in types.values() for dim in proto.tensor_type.shape.dim}
    for dim in (dim for proto in found.values() for dim in proto.tensor_type.shape.dim):
        if dim.dim_param and dim.dim_param not in named:  # Each inference invents the same names.
            dim.ClearField("dim_param")
    return found
