"""Standard ONNX operators as Python calls that are checked against their schemas."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Protocol, overload

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.inference import Signature, checked_call, schema_of
from onnx_ferry.graphs.building.semantics import SEMANTICS
from onnx_ferry.graphs.symbolic import SymbolicSize
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    STRING,
    Array,
    DType,
    as_array,
    as_dtype,
    element_code,
)
from onnx_ferry.graphs.value import Operand, Value

if TYPE_CHECKING:
    from onnx_ferry.graphs.building.builder import Builder


class Constructor(Protocol):
    """Adds a node. `outputs` asks for that many outputs, optional ones included, as a tuple.

    `name` names the node. Every other keyword is an attribute or, in a user's code, an input.
    """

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
        setattr(self, op_type, constructor := self[op_type])
        return constructor

    def __getitem__(self, op_type: str) -> Constructor:
        schema = schema_of(op_type, self._builder.opset)

        def construct(
            *operands: Operand | None,
            outputs: int | None = None,
            name: str | None = None,
            **named: Any,
        ) -> Any:
            if named and self._builder.is_users:
                operands = _with_named(schema, operands, named)
            inputs = self._inputs(op_type, operands)
            extended = self._builder.admits_semantics
            attributes = tuple(
                _statement(key, value).SerializeToString()
                if extended and key in SEMANTICS
                else _serialized(schema, key, value)
                for key, value in named.items()
                if value is not None
            )
            count = outputs or _arity(schema, inputs, named)
            signature = Signature(op_type, self._builder.opset, attributes, count, extended)
            call = checked_call(signature, inputs)
            results = self._builder.add_standard(call, inputs)
            name_node(results[0], name)
            return results[0] if outputs is None and len(results) == 1 else results

        return construct

    def _inputs(self, op_type: str, operands: Sequence[Operand | None]) -> list[Value | None]:
        formals = _input_constraints(op_type, self._builder.opset)
        if operands and not formals:
            raise FerryError(f"{op_type} takes no inputs, got {len(operands)}")
        if all(isinstance(x, Value) for x in operands):
            return [self._builder.value(x) for x in operands if x is not None]
        operands = [x.number if isinstance(x, SymbolicSize) else x for x in operands]
        pairs = [(formals[min(i, len(formals) - 1)], x) for i, x in enumerate(operands)]
        inputs: list[Value | None] = []
        for formal, operand in pairs:
            if isinstance(operand, (int, float, str, list, tuple, range)) and not _typed(operand):
                sibling = next((x for f, x in pairs if f == formal and _typed(x)), None)
                if not holds_values(operand):
                    operand = as_literal(operand, _dtype_of(sibling), formal[1])
                elif (dtype := _dtype_of(sibling)) is not None and dtype in FLOATS:
                    operand = self._builder.value(operand).astype(dtype)
                elif op_type == "Div":
                    raise FerryError("it would truncate a quotient of sizes")
                elif formal[1] == {"tensor(float)"}:
                    operand = self._builder.value(operand).astype(np.float32)
            inputs.append(None if operand is None else self._builder.value(operand))
        return inputs


def holds_values(operand: object) -> bool:
    """Whether it is a size that has no number yet, or a list with such sizes or with values."""
    if isinstance(operand, (list, tuple)):
        return any(isinstance(x, Value) or holds_values(x) for x in operand)
    return isinstance(operand, SymbolicSize)


def _with_named(
    schema: OpSchema, operands: tuple[Operand | None, ...], named: dict[str, Any]
) -> tuple[Operand | None, ...]:
    """Take the inputs out of `named`."""
    rest = [named.pop(port.name, None) for port in schema.inputs[len(operands) :]]
    while rest and rest[-1] is None:
        rest.pop()
    return (*operands, *rest)


def name_node(result: Value, name: str | None) -> None:
    """Name the node that gives `result`. Exporting numbers a name that recurs."""
    if name is not None and not (isinstance(name, str) and name):
        raise FerryError(f"a node's name must be a string and not empty, got {name!r}")
    if name and (node := result.ir.producer()):
        node.name = name


@cache
def _input_constraints(op_type: str, opset: int) -> list[tuple[str, frozenset[str]]]:
    return [(port.type_str, frozenset(port.types)) for port in schema_of(op_type, opset).inputs]


@cache
def _attribute_types(schema: OpSchema) -> dict[str, OpSchema.AttrType]:
    return {name: item.type for name, item in schema.attributes.items()}


def _typed(operand: object) -> bool:
    return isinstance(operand, (Value, np.ndarray, np.generic))


def _dtype_of(operand: Any) -> DType | None:
    return None if operand is None else as_dtype(operand.dtype)


def as_literal(literal: Any, dtype: DType | None, allowed: frozenset[str] = frozenset()) -> Array:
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


def _serialized(schema: OpSchema, name: str, value: Any) -> bytes:
    """Nearly all attributes are a few integers, which recur."""
    if type(value) in (list, tuple) and all(type(item) is int for item in value):
        return _recurring(schema, name, tuple(value))
    if isinstance(value, (int, str, type, np.dtype)):
        return _recurring(schema, name, value)
    return _attribute(schema, name, value).SerializeToString()


@lru_cache(maxsize=1024, typed=True)
def _recurring(schema: OpSchema, name: str, value: Hashable) -> bytes:
    return _attribute(schema, name, value).SerializeToString()


def _attribute(schema: OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    wanted: Any = _attribute_types(schema).get(name)  # Its stub lacks an enumeration's members.
    if wanted is None:
        raise FerryError(
            f"{schema.name} has no attribute {name!r}, only {sorted(schema.attributes)}"
        )
    kind = OpSchema.AttrType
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
    assert value in SEMANTICS[name], value
    return helper.make_attribute(name, value)


def _arity(schema: OpSchema, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> int:
    if schema.name == "Split":
        if len(inputs) > 1 and inputs[1] is not None:
            return inputs[1].type.size or 1
        return int(attributes.get("num_outputs", 1))
    return max(schema.min_output, 1)
