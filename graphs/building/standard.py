"""Standard ONNX operators as Python calls that are checked against their schemas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, overload

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.meanings import EXTRA_TYPES, MEANINGS
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    STRING,
    Array,
    DType,
    TensorType,
    as_array,
    as_dtype,
    element_code,
)
from onnx_ferry.graphs.value import Operand, Value

if TYPE_CHECKING:
    from onnx_ferry.graphs.building.builder import Builder

# Shape rules read sizes, axes and pads, never weights, so larger constants aren't serialized.
_MAX_INFERENCE_DATA = 256
_EXTRA_CODES = {element_code(dtype): f"tensor({dtype.name})" for dtype in EXTRA_TYPES}


class Constructor(Protocol):
    """Adds a node. `outputs` asks for that many outputs, optional ones included, as a tuple."""

    @overload
    def __call__(
        self, *inputs: Operand | None, outputs: int, **attributes: Any
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, *inputs: Operand | None, **attributes: Any) -> Value: ...


class StandardOps:
    """`op.Relu(x)` or `op["Relu"](x)` adds that node, or fails there and then.

    Arrays become constants of their own type. Python numbers and lists take the type of the
    inputs that they must match. None skips an optional input or attribute.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Constructor:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return self[op_type]

    def __getitem__(self, op_type: str) -> Constructor:
        schema = _schema(op_type, self._builder.opset)

        def construct(*operands: Operand | None, outputs: int | None = None, **named: Any) -> Any:
            inputs = self._inputs(schema, operands)
            extended = self._builder.admits_meanings
            stated = {key: named.pop(key) for key in MEANINGS if extended and key in named}
            attributes = [
                _attribute(schema, name, value)
                for name, value in named.items()
                if value is not None
            ]
            node = onnx.NodeProto(
                op_type=op_type,
                input=["" if x is None else f"input{i}" for i, x in enumerate(inputs)],
                output=[f"output{i}" for i in range(outputs or _arity(schema, inputs, named))],
                attribute=attributes,
            )
            types = (_infer_extended if extended else _infer)(schema, node, inputs)
            node.attribute.extend(_statement(*item) for item in stated.items() if item[1])
            results = self._builder.add_standard(node, inputs, types)
            return results[0] if outputs is None and len(results) == 1 else results

        return construct

    def _inputs(self, schema: OpSchema, operands: Sequence[Operand | None]) -> list[Value | None]:
        formals = _input_constraints(schema.name, self._builder.opset)
        if operands and not formals:
            raise FerryError(f"{schema.name} takes no inputs, got {len(operands)}")
        pairs = [(formals[min(i, len(formals) - 1)], x) for i, x in enumerate(operands)]
        inputs: list[Value | None] = []
        for formal, operand in pairs:
            if isinstance(operand, (int, float, str, list, tuple, range)) and not _typed(operand):
                sibling = next((x for f, x in pairs if f == formal and _typed(x)), None)
                operand = _literal(operand, _dtype_of(sibling), formal[1])
            inputs.append(None if operand is None else self._builder.value(operand))
        return inputs


@cache
def _schema(op_type: str, opset: int) -> OpSchema:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        raise FerryError(f"opset {opset} has no standard operator {op_type!r}") from None


@cache
def _input_constraints(op_type: str, opset: int) -> list[tuple[str, frozenset[str]]]:
    return [(port.type_str, frozenset(port.types)) for port in _schema(op_type, opset).inputs]


def _typed(operand: object) -> bool:
    return isinstance(operand, (Value, np.ndarray, np.generic))


def _dtype_of(operand: Any) -> DType | None:
    return None if operand is None else as_dtype(operand.dtype)


def _literal(literal: Any, dtype: DType | None, allowed: frozenset[str]) -> Array:
    """A Python number or list as an array. Floats may round; integers must fit."""
    given = as_array(literal)
    if dtype is None:
        floating = given.dtype.kind == "f" and given.size > 0
        integral = given.dtype.kind == "i" or given.size == 0
        if integral and "tensor(int64)" in allowed:
            dtype = np.dtype(np.int64)
        elif floating or integral:
            dtype = np.dtype(np.float32 if "tensor(float)" in allowed else np.int32)
        else:
            return given
    if (given.dtype == STRING) == (dtype == STRING):
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if dtype in FLOATS or array.tolist() == given.tolist():
            return array
    raise FerryError(f"{literal!r} does not fit the element type {dtype}")


def _attribute(schema: OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    declared = schema.attributes.get(name)
    if declared is None:
        raise FerryError(
            f"{schema.name} has no attribute {name!r}, only {sorted(schema.attributes)}"
        )
    kind = OpSchema.AttrType
    wanted: Any = declared.type  # Its stub lacks the members of an enumeration.
    try:
        if wanted == kind.TENSOR and not isinstance(value, onnx.TensorProto):
            value = numpy_helper.from_array(as_array(value))
        elif wanted == kind.INT and isinstance(value, (type, np.dtype)):
            value = element_code(as_dtype(value))
        elif wanted == kind.FLOAT:
            value = float(value)
        elif wanted == kind.FLOATS:
            value = [float(item) for item in value]
        return helper.make_attribute(name, value, attr_type=wanted.value)
    except (TypeError, ValueError):
        raise FerryError(
            f"{schema.name}: attribute {name!r} must be {wanted.name}, got {value!r}"
        ) from None


def _statement(name: str, value: str) -> onnx.AttributeProto:
    assert value in MEANINGS[name], value
    return helper.make_attribute(name, value)


def _arity(schema: OpSchema, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> int:
    if schema.name == "Split":
        if len(inputs) > 1 and inputs[1] is not None:
            return inputs[1].type.size or 1
        return int(attributes.get("num_outputs", 1))
    return max(schema.min_output, 1)


def _infer_extended(
    schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> list[onnx.TypeProto]:
    """Like `_infer`, with float32 standing in for one of `EXTRA_TYPES` that the schema lacks."""
    first = inputs[0] if inputs else None
    code = 0 if first is None else first.type_proto.tensor_type.elem_type
    if code not in _EXTRA_CODES or _EXTRA_CODES[code] in schema.inputs[0].types:
        return _infer(schema, node, inputs)
    stand_ins = [
        Value(x.builder, x.ir, TensorType(np.dtype(np.float32), x.type.shape).to_proto())
        if x is not None and element_code(x.dtype) == code
        else x
        for x in inputs
    ]
    types = _infer(schema, node, stand_ins)
    for result in types:
        if result.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            result.tensor_type.elem_type = code
    return types


def _infer(
    schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> list[onnx.TypeProto]:
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
    types = {name: x.type_proto for name, x in given.items()}
    data = {
        name: numpy_helper.from_array(x.constant)
        for name, x in given.items()
        if x.constant is not None and x.constant.ndim < 2 and x.constant.size <= _MAX_INFERENCE_DATA
    }
    try:
        if schema.has_type_and_shape_inference_function:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        else:
            inferred = _infer_through_body(schema, node, types)
        if schema.name == "Reshape":
            _check_same_size(given[node.input[0]].type, inferred[node.output[0]])
        if schema.name == "Transpose":
            _check_same_rank(given[node.input[0]].type, inferred[node.output[0]])
        if schema.name in ("Div", "Mod"):
            _check_divisor(given[node.input[1]])
        return [inferred[name] for name in node.output]
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        operands = ", ".join(map(repr, given.values()))
        raise FerryError(f"{schema.name}({operands}): {error}") from None


def _check_same_size(source: TensorType, reshaped: onnx.TypeProto) -> None:
    """onnx's own rule compares the sizes only where the target holds a -1."""
    target = TensorType.from_proto(reshaped)
    if None not in (source.size, target.size) and source.size != target.size:
        raise ValueError(f"{source} and {target} differ in size")


def _check_same_rank(source: TensorType, transposed: onnx.TypeProto) -> None:
    """onnx's own rule takes a perm that is too short, which then fails at run time."""
    if source.shape and len(source.shape) != len(transposed.tensor_type.shape.dim):
        raise ValueError(f"perm must have one entry for each axis of {source}")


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
    return {name: found.get(name, onnx.TypeProto()) for name in node.output}
