"""InterpolatedLookup: a piecewise linear function of an int16."""

from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator, Port
from onnx_ferry.ops.table_lookup import TableLookup, check_table

_PIECES: Final = 512
_STEPS: Final = 2**16 // _PIECES


class InterpolatedLookup(FerryOperator):
    """Interpolates in a table of 513 points, exactly as TOSA's TABLE does for int16.

        i, fraction = divmod(x + 32768, 128)
        y = table[i] * 128 + (table[i + 1] - table[i]) * fraction

    So `y` has 7 fractional bits, which a `Rescale` can round off.
    """

    input_ports = (
        Port("table", "Int16", "The function at -32768, -32640 and so on, up to 32768."),
        Port("x", "Int16", "A tensor of any rank."),
    )
    output_ports = (Port("y", "Int32", "In the shape of `x`."),)
    type_variables: ClassVar = {"Int16": (np.dtype(np.int16),), "Int32": (np.dtype(np.int32),)}

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        table, x = inputs
        check_table(table, _PIECES + 1)
        return [TensorType(np.dtype(np.int32), x.shape)]

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int:
        return 1

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return ranges[0] * _STEPS

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """A runtime works out all 65,536 results of a constant table once, as it loads."""
        table, x = inputs
        op, half = x.builder.op, _PIECES // 2
        points = table.astype(np.int32).reshape([-1, 1])
        starts, ends = op.Slice(points, [0], [-1]), op.Slice(points, [1], [_PIECES + 1])
        results = starts * _STEPS + (ends - starts) * np.arange(_STEPS, dtype=np.int32)
        negative, positive = op.Split(results, [half, half], outputs=2)
        return TableLookup().body([op.Concat(positive, negative, axis=0).reshape([-1]), x])
