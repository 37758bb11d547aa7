"""Where one of our nodes is better than the standard ones that mean the same.

`python -m benchmarks.optimize` measures both sides of each limit.
"""

import math
from collections.abc import Iterable
from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.operator import DOMAIN, Operator
from onnx_ferry.graphs.rewriting.inspection import shape_of
from onnx_ferry.graphs.types.permutations import Perm, moves_data
from onnx_ferry.graphs.types.tensor_type import STRING, Shape, TensorType, static
from onnx_ferry.ops.bag_reduce import BagReduce
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.batch_scatter import BatchScatter
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.permute import Permute
from onnx_ferry.passes.raising.neighbors import Neighbors

SMALL_BYTES: Final = 256 * 2**10
"""Below this, the gain is microseconds and not worth a kernel's compilation."""
LARGE_BYTES: Final = 8 * 2**20
"""From here on, Permute beats onnxruntime's special case for moving one axis."""
SHORT_RUN_BYTES: Final = 64
"""A Transpose that keeps longer runs together is a plain copy on both sides."""
SHORT_ROW_BYTES: Final = 256
"""Likewise a GatherND."""
FEW_CHANNELS: Final = 8
MANY_CHANNELS: Final = 256

# What onnxruntime does nothing with beside a Transpose. It fuses one with MatMul, Gemm,
# convolutions, pools and attention, and whatever isn't listed may be next.
_INERT: Final = frozenset(
    {DOMAIN, "CumSum", "Expand", "Flatten", "GatherElements", "GatherND", "If", "Loop", "NonZero"}
    | {"LayerNormalization", "Reshape", "Scan", "ScatterElements", "ScatterND", "TopK", "Unique"}
)
# What it moves through a Split, a Squeeze or a GatherND.
_MOBILE: Final = frozenset({"DequantizeLinear", "QuantizeLinear", "Transpose"})


def is_better(
    node: ir.Node,
    operator: Operator,
    data: TensorType,
    results: Iterable[ir.Value],
    neighbors: Neighbors,
) -> bool:
    """Whether `operator` on `data` should give `results`, in place of the pattern at `node`."""
    if isinstance(operator, Distinct):
        return True  # Standard Unique is slower, lacks types and mishandles NaN.
    if node.op_type in ("DFT", "STFT"):
        return True  # Only those that lose digits are offered.
    if node.op_type == "ScatterND" or isinstance(operator, BagReduce):
        return True  # The one races, and a Loop takes longer for one bag than we do for all.
    if node.op_type == "GatherND" and (x := node.inputs[1]) and x.dtype == ir.DataType.INT32:
        return True  # onnxruntime's GatherND takes only int64.
    if not neighbors.variables(node):
        return False  # It is folded while the model loads.
    # onnxruntime moves nothing through a GatherElements or a ScatterElements.
    around = set() if node.op_type.endswith("Elements") else neighbors.around(node, results)
    blocks = around - _INERT if isinstance(operator, Permute) else around & _MOBILE
    return not blocks and _is_faster(node, operator, data)


def _is_faster(node: ir.Node, operator: Operator, data: TensorType) -> bool:
    shape, itemsize = data.shape, data.dtype.itemsize
    if shape is None or data.dtype == STRING:
        return False
    moved: Shape | None = shape
    if isinstance(operator, (BatchGather, BatchScatter)):
        moved = shape_of(node.outputs[0] if isinstance(operator, BatchGather) else node.inputs[2])
    # Where ours wins it doesn't lose on tiny tensors, so a symbolic size doesn't count as small.
    if _size(moved) * itemsize < SMALL_BYTES:
        return False
    if isinstance(operator, BatchGather) and node.op_type == "GatherND":
        row = _size(shape[operator.axis + 1 :]) * itemsize
        drops_coordinates = operator.batch_dims > node.attributes.get_int("batch_dims", 0)
        return drops_coordinates or (operator.batch_dims > 0 and row <= SHORT_ROW_BYTES)
    if isinstance(operator, Permute):
        return _permute_is_faster(shape, operator.permutation(len(shape)), itemsize)
    return True


def _permute_is_faster(shape: Shape, perm: Perm, itemsize: int) -> bool:
    if len(perm) != len(shape) or not moves_data(shape, perm):
        return False
    moving = [axis for axis, source in enumerate(perm) if axis != source]
    first, end = moving[0], moving[-1] + 1
    run = _size(shape[end:])
    if run * itemsize > SHORT_RUN_BYTES:
        return False
    cut = perm[first]
    swaps_two_blocks = perm[first:end] == (*range(cut, end), *range(first, cut))
    if not swaps_two_blocks or cut not in (first + 1, end - 1):
        return True  # onnxruntime is quick only where a single axis moves.
    inward, outward = _size(shape[first:cut]), _size(shape[cut:end])
    if run == 1 and min(inward, outward) <= FEW_CHANNELS:
        return True
    least_bytes = math.prod(dim for dim in shape if isinstance(dim, int)) * itemsize
    return least_bytes >= LARGE_BYTES and inward >= MANY_CHANNELS


def _size(shape: Shape | None) -> float:
    sizes = static(shape)
    return math.inf if sizes is None else math.prod(sizes)
