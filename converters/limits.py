"""What a source model may ask for. Each limit is far above what real models need."""

import math
from collections.abc import Sequence
from typing import Final

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.building.inference import Call
from onnx_ferry.graphs.types.tensor_type import Array, Shape, TensorType, ValueType, show_shape
from onnx_ferry.graphs.value import Value

MAX_RANK: Final = 32  # NumPy iterates over no more axes.
MAX_ELEMENTS: Final = 2**40
MAX_OUTPUTS: Final = 4096
"""Of one node."""
MAX_ENTRIES: Final = 2 * MAX_RANK
"""Of a list of sizes or bounds. The longest, a padding, has two for each axis."""
MAX_NESTING: Final = 16  # Protobuf reads only so many graphs inside each other.
MAX_NAME_LENGTH: Final = 1024
"""A name recurs in those of all the nodes, tensors and sizes that derive from it."""
NODE_COPIES: Final = 8
"""On average, where each use of a function is a copy of it."""
SPARE_NODES: Final = 2**10
TENSORS_PER_NODE: Final = 256
SPARE_TENSORS: Final = 2**14
READS_PER_BYTE: Final = 16
"""Of a flatbuffer, whose offsets may share a target."""
SPARE_READS: Final = 2**20
ELEMENTS_PER_BYTE: Final = 128
"""Of compressed weights, in which an element may cost no bits at all."""
SPARE_ELEMENTS: Final = 2**20
UNPACKED_PER_BYTE: Final = 32
"""Of a zip archive, over all its members and those of the archives in it."""
SPARE_UNPACKED: Final = 2**26


def check_shape(shape: Shape | None) -> None:
    """An empty axis counts as 1, because kernels still loop over the others."""
    if shape is None:
        return
    _check_rank(len(shape))
    if math.prod(size for size in shape if isinstance(size, int) and size > 0) > MAX_ELEMENTS:
        raise FerryError(
            f"the shape {show_shape(shape)} is too large: "
            f"a tensor has at most {MAX_ELEMENTS} elements"
        )


def check_output_count(count: int) -> None:
    if count > MAX_OUTPUTS:
        raise FerryError(f"a node has at most {MAX_OUTPUTS} outputs, got {count}")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FerryError(f"control flow is nested more than {MAX_NESTING} levels deep")


def check_tensor_count(count: int, node_count: int) -> None:
    """A few bytes can ask for thousands of outputs, or nest loops that are each traced twice."""
    most = SPARE_TENSORS + TENSORS_PER_NODE * node_count
    if count > most:
        raise FerryError(f"a model of {node_count} nodes may grow to at most {most} tensors")


def _check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise FerryError(f"a tensor has at most {MAX_RANK} axes, got {rank}")


class LimitedBuilder(FoldingBuilder):
    """Holds every tensor that the rules make to the limits, and their number too."""

    def __init__(self, name: str, node_count: int) -> None:
        super().__init__(name)
        self._node_count, self._tensor_count = node_count, 0

    def count_tensors(self, count: int) -> None:
        self._tensor_count += count
        check_tensor_count(self._tensor_count, self._node_count)

    def add_standard(self, call: Call, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        if call.op_type in ("ConstantOfShape", "Expand", "Reshape") and inputs[-1] is not None:
            _check_rank(inputs[-1].type.size or 0)  # For a long shape, onnx infers no rank.
        for result in call.types:  # Before folding computes them.
            check_shape(result.shape if isinstance(result, TensorType) else None)
        return super().add_standard(call, inputs)

    def refine(self, value: Value, shape: Shape | None) -> Value:
        check_shape(shape)
        return super().refine(value, shape)

    def _adopt(self, array: Array, name: str | None = None) -> Value:
        self.count_tensors(1)
        return super()._adopt(array, name and name[:MAX_NAME_LENGTH])

    def _wrap(self, ir_value: ir.Value, value_type: ValueType) -> Value:
        self.count_tensors(1)
        value = super()._wrap(ir_value, value_type)
        check_shape(value.type.shape if value.is_tensor else None)
        return value
