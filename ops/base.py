"""What our operators share: ports, checks, and being called on arrays or graph values."""

from __future__ import annotations

import dataclasses
import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.operator import DATA_DEPENDENT, DOMAIN, Operator
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    STRING,
    Array,
    DType,
    TensorType,
    as_array,
    static,
    type_name,
)
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.kernels.abi import Launch

Tensor = TypeVar("Tensor", Value, Array)
"""In a signature: graph values in and out, or arrays in and out."""

SIGNED = tuple(map(np.dtype, (np.int8, np.int16, np.int32, np.int64)))
UNSIGNED = tuple(map(np.dtype, (np.uint8, np.uint16, np.uint32, np.uint64)))
INDICES, WIDE_FLOATS = SIGNED[2:], FLOATS[2:]
ELEMENT_TYPES: tuple[DType, ...] = (np.dtype(np.bool_), *SIGNED, *UNSIGNED, *FLOATS, STRING)


@dataclass(frozen=True)
class Port:
    """An input or output. Ports with one `type_variable` have one element type."""

    name: str
    type_variable: str
    doc: str
    option: Literal["Single", "Optional", "Variadic"] = "Single"
    homogeneous: bool = True
    """Whether all the tensors of a variadic port have one element type."""
    fewest: int = 1
    """The tensors that a variadic port must have."""
    rank: int | None = None


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class FerryOperator(Operator):
    """An operator with a schema. A subclass is a frozen dataclass, with its schema's docstring."""

    input_ports: ClassVar[Sequence[Port]]
    output_ports: ClassVar[Sequence[Port]]
    type_variables: ClassVar[Mapping[str, Sequence[DType]]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.domain == DOMAIN:  # A user's operator adds no fields.
            dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata.get("choices")
            if choices and value not in choices:
                listed = " or ".join(map(repr, choices))
                raise FerryError(f"{field.name} must be {listed}, got {value!r}")

    @classmethod
    def from_attributes(cls, attributes: Iterable[onnx.AttributeProto], output_count: int) -> Self:
        """The operator that a node with these attributes and this many outputs stands for."""
        kinds = {field.name: field.metadata["kind"] for field in cls.attribute_fields()}
        values: dict[str, Any] = {}
        for item in attributes:
            if item.name not in kinds:
                raise FerryError(f"unknown attribute {item.name!r}; it has {sorted(kinds)}")
            if item.type != kinds[item.name].value:
                raise FerryError(f"attribute {item.name!r} must be {kinds[item.name].name}")
            value = onnx.helper.get_attribute_value(item)
            if isinstance(value, bytes):
                value = value.decode(errors="replace")
            values[item.name] = tuple(value) if isinstance(value, list) else value
        return cls(**values, output_count=output_count)

    @abstractmethod
    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The outputs' types, for inputs that suit their ports."""

    def launch(self, inputs: Sequence[TensorType]) -> Launch | None:
        """The kernel for these element types, none a string. It checks shapes as it runs.

        With None, the node keeps its body.
        """
        return None

    def standalone_launch(self, inputs: Sequence[TensorType]) -> Launch | None:
        """`launch` for a library, which can't turn to Python."""
        return self.launch(inputs)

    def has_kernel_for(self, inputs: Sequence[TensorType]) -> bool:
        """Whether `launch` may be asked. If not, the body must serve."""
        return inputs[0].dtype != STRING

    def infer(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        if len(inputs) != len(self.input_ports):
            names = ", ".join(port.name for port in self.input_ports)
            raise FerryError(f"takes the inputs ({names}), got {len(inputs)}")
        first: dict[str, tuple[Port, TensorType]] = {}
        for port, given in zip(self.input_ports, inputs, strict=True):
            allowed = self.type_variables[port.type_variable]
            if given.dtype not in allowed:
                names = ", ".join(map(type_name, allowed))
                raise FerryError(f"{port.name} must be one of {names}; got {given}")
            check_rank(port.name, given, port.rank)
            leader, like = first.setdefault(port.type_variable, (port, given))
            if given.dtype != like.dtype:
                raise FerryError(
                    f"{port.name} must have the element type of {leader.name}, {like}; got {given}"
                )
        fewest = sum(port.option != "Optional" for port in self.output_ports)
        most = len(self.output_ports)
        if self.output_ports[-1].option != "Variadic" and not fewest <= self.output_count <= most:
            expected = f"{fewest} to {most} outputs" if fewest < most else f"{most} output"
            raise FerryError(f"has {expected}, got {self.output_count}")
        return self.shape_rule(inputs)

    def shaped(self, y: Value, inputs: Sequence[Value]) -> Value:
        """A body's only result, with what the shape rule knows and onnx's inference doesn't."""
        (result,) = self.shape_rule([x.type for x in inputs])
        return y.builder.refine(y, result.shape)

    def __call__(self, *operands: Operand) -> tuple[Any, ...]:
        """Add a node if any operand is a graph value; otherwise compute."""
        for operand in operands:
            if isinstance(operand, Value):
                builder = operand.builder
                return builder.apply(self, [builder.value(item) for item in operands])
        from onnx_ferry.ops.compiler.processor import default_processor, targeting

        # A body may call this while its model is compiled for another processor.
        with located(self.op_type), targeting(default_processor()):
            return self.compute([as_array(np.asarray(operand)) for operand in operands])

    def compute(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """Run the kernel on arrays, outside onnxruntime, or else the body."""
        from onnx_ferry.ops.kernels.arrays import run_kernel

        types = [TensorType(array.dtype, array.shape) for array in arrays]
        results = self.infer(types)
        if arrays[0].dtype == STRING:
            return self._compute_on_strings(arrays, results)
        if (kernel := self.launch(types)) is None:
            return self._compute_by_body(arrays, types)
        bound = self.data_dependent_bound(arrays)
        shapes = [static(result.with_dim(DATA_DEPENDENT, bound).shape) for result in results]
        outputs = [
            np.empty(x or (), result.dtype) for x, result in zip(shapes, results, strict=True)
        ]
        run_kernel(kernel, arrays, outputs)
        return tuple(outputs)

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        """The most that `DATA_DEPENDENT` can turn out to be."""
        return 0

    def _compute_by_body(
        self, arrays: Sequence[Array], types: Sequence[TensorType]
    ) -> tuple[Array, ...]:
        import onnxruntime

        from onnx_ferry.graphs.building.builder import Builder
        from onnx_ferry.graphs.files.export import export
        from onnx_ferry.graphs.legal import legalise

        builder = Builder(self.op_type)
        builder.admits_semantics = True
        names = [port.name for port in self.input_ports]
        for index, result in enumerate(self.body(list(map(builder.input, names, types)))):
            builder.output(f"output{index}", result)
        model = ir.to_proto(export(builder, [legalise]))
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return tuple(session.run(None, dict(zip(names, arrays, strict=True))))

    def _compute_on_strings(
        self, arrays: Sequence[Array], results: Sequence[TensorType]
    ) -> tuple[Array, ...]:
        """Kernels see each string as its place in sorted order, where "" is zero."""
        strings = arrays[0].ravel().tolist()
        kinds = set(map(type, strings))
        if not (kinds <= {str, np.str_} or kinds <= {bytes, np.bytes_}):
            raise FerryError(
                f"an object array must hold strings, got {[k.__name__ for k in kinds]}"
            )
        vocabulary = np.array(sorted({b"" if kinds & {bytes, np.bytes_} else "", *strings}), STRING)
        places = {string: place for place, string in enumerate(vocabulary)}
        codes = np.array([places[string] for string in strings], np.int64).reshape(arrays[0].shape)
        return tuple(
            vocabulary[output.ravel()].reshape(output.shape) if result.dtype == STRING else output
            for output, result in zip(self.compute([codes, *arrays[1:]]), results, strict=True)
        )


def as_int(name: str, value: Any) -> int:
    """An argument that becomes an integer attribute."""
    try:
        return int(np.int64(operator.index(value)))
    except (OverflowError, TypeError):
        raise FerryError(f"{name} must be an integer, got {value!r}") from None


def check_rank(name: str, given: TensorType, rank: int | None) -> None:
    if rank is not None and given.shape is not None and len(given.shape) != rank:
        wanted = {0: "be a scalar", 1: "be a vector"}.get(rank, f"have rank {rank}")
        raise FerryError(f"{name} must {wanted}, got {given}")
