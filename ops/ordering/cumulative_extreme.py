"""CumulativeExtreme: running maxima or minima, and where they are."""

from collections.abc import Sequence
from typing import Any, ClassVar

from onnx_ferry.graphs.building.eager import cast, tensors
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import choice, integer
from onnx_ferry.ops.base import FerryOperator, Port, as_int
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import NUMBERS, POSITIONS, widened


class CumulativeExtreme(FerryOperator):
    """Gives the maximum or minimum of each element and all those before it along `axis`.

    A NaN beats every number. Of equal elements, and of NaNs, the latest counts.
    """

    input_ports = (Port("x", "T", "A tensor of rank 1 or more."),)
    output_ports = (
        Port("values", "T", "In the shape of `x`."),
        Port("indices", "Index", "Where each of `values` is along `axis`."),
    )
    type_variables: ClassVar = {"T": NUMBERS, "Index": POSITIONS}

    output_count: int = 2
    axis: int = integer(-1, "The axis to run along.")
    reduce: str = choice("max", ("max", "min"), '"max" or "min".')

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        (x,) = inputs
        if x.shape is not None:
            normalize_axis(self.axis, len(x.shape))
        return [x, TensorType(POSITIONS[0], x.shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("ordering.scanning", (Type.of(inputs[0].dtype), self.reduce), self.axis)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """Each turn doubles how far back a place has looked."""
        from onnx_ferry.graphs.building.control_flow import loop

        (x,) = inputs
        op, length = x.builder.op, axis_size(x, self.axis)
        places = op.Range(0, length, 1)

        def double(_: Value, best: Value, reach: Value) -> list[Value]:
            rival = op.Gather(best, op.Max(places - reach, 0), axis=self.axis)
            new, old = (op.GatherElements(x, index, axis=self.axis) for index in (best, rival))
            wins = new >= old if self.reduce == "max" else new <= old
            if x.dtype in FLOATS:
                wins |= op.IsNaN(new)
            return [op.Where(wins, best, rival), reach * 2]

        start: list[Operand] = [op.Expand(along(places, x, self.axis), op.Shape(x)), 1]
        indices, _ = loop(x.builder, double, start, condition=lambda _, reach: reach < length)
        return [op.GatherElements(x, indices, axis=self.axis), indices]


def along(vector: Value, x: Value, axis: int) -> Value:
    """`vector`, shaped to broadcast along that axis of `x`."""
    return vector[(..., *[None] * (x.ndim - 1 - normalize_axis(axis, x.ndim)))]


def cummax(x: Operand, axis: int = -1) -> tuple[Any, Any]:
    """Running maxima along `axis`, and their indices. A NaN wins, as does the later of a tie."""
    return _running("max", x, axis)


def cummin(x: Operand, axis: int = -1) -> tuple[Any, Any]:
    """Running minima along `axis`, and their indices. A NaN wins, as does the later of a tie."""
    return _running("min", x, axis)


def _running(reduce: str, x: Any, axis: int) -> tuple[Any, Any]:
    (x,) = tensors(x)
    values, indices = CumulativeExtreme(axis=as_int("axis", axis), reduce=reduce)(widened(x))
    return cast(values, x.dtype), indices
