"""Which nodes are layers that our kernels can run. What is malformed is left to onnxruntime."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, TensorType, static
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.kernels.layers.convolutions import Convolution, transposed
from onnx_ferry.ops.kernels.layers.geometry import Geometry, Pair
from onnx_ferry.ops.kernels.layers.launches import MOST_TERMS, Layer, Pool, Product
from onnx_ferry.ops.windows import Pool as PoolOperator
from onnx_ferry.passes.fusion.plan import Node, Plan

_NARROWEST_GROUP: Final = 4
"""With fewer outputs a group, most lanes would idle."""


@dataclass(frozen=True)
class Match:
    nodes: list[Node]
    """The last gives the result."""
    inputs: list[str]
    layer: Layer
    channels_first: bool = False
    """Whether the nodes' images are so. The layer's never are."""


Matcher = Callable[[Plan, Node], Match | None]


def stand_in(match: Match, inputs: Sequence[str], outputs: Sequence[str]) -> Node:
    """A node that holds the layer's place until it has an epilogue."""
    first = match.nodes[0]
    name = first.name or f"{first.op_type} giving {match.nodes[-1].outputs[0]}"
    return Node("Layer", [*inputs], [*outputs], name, parts=[*match.nodes])


def sole_source(plan: Plan, name: str, *op_types: str) -> Node | None:
    """The node of such a type that gives this tensor to one reader."""
    node = plan.producer(name) if plan.only_reader(name) else None
    return node if node and node.inputs and node.op_type in op_types else None


def usable(layer: Convolution) -> bool:
    outputs, inputs = layer.outputs, layer.weights.shape[-1]
    if not layer.weights.size or layer.groups < 1 or outputs % layer.groups or not layer.fits:
        return False
    if layer.x.shape is None or layer.x.shape[-1] not in (None, layer.groups * inputs):
        return False
    if layer.bias is not None and layer.bias.shape != (outputs,):
        return False
    return layer.groups == 1 or layer.is_depthwise or outputs >= _NARROWEST_GROUP * layer.groups


def as_image_weights(weights: Array) -> Array:
    """Those of a convolution along one axis, as one row."""
    return weights[:, None] if weights.ndim == 3 else weights


def _zero_points(plan: Plan, names: Sequence[str]) -> Pair | None:
    """Zeros for a node that has none."""
    arrays = [plan.constant(name) for name in names]
    zeros = [int(array) for array in arrays if array is not None and not array.ndim]
    first, second, *_ = *zeros, 0, 0
    return (first, second) if len(zeros) == len(names) else None


def _integer_conv(plan: Plan, node: Node) -> Match | None:
    operator, (x, weight_name, *zero_names) = node.operator, node.inputs
    weights, zeros = plan.constant(weight_name), _zero_points(plan, zero_names)
    if weights is None or zeros is None or weights.ndim > 4:
        return None

    def filter_of(window: Geometry, groups: int = 1) -> Convolution:
        return Convolution(plan.types[x], as_image_weights(weights), window, groups, None, *zeros)

    kernel, layer = weights.shape[1:-1], None
    if isinstance(operator, IntegerConv):
        steps = operator.strides, operator.dilations, operator.pads
        layer = filter_of(Geometry.of(kernel, *steps, bool(operator.same_padding)), operator.groups)
    elif isinstance(operator, IntegerConvTranspose):
        layer = transposed(filter_of(Geometry.of(kernel, operator.strides, None, operator.pads)))
    return Match([node], [x], layer) if layer and usable(layer) else None


def _integer_pool(plan: Plan, node: Node) -> Match | None:
    operator, (x, *zero_names) = node.operator, node.inputs
    shape, zeros = plan.shape(x) or (), _zero_points(plan, zero_names)
    if not isinstance(operator, PoolOperator) or zeros is None or len(shape) not in (3, 4):
        return None
    is_mean, kernel = isinstance(operator, IntegerAveragePool), operator.kernel_shape
    area = kernel or static(shape[1:-1])
    if not static(shape[-1:]) or (
        is_mean and not (area and has_short_sums(area, plan.types[x].dtype))
    ):
        return None
    window = Geometry.of(
        kernel or [0] * (len(shape) - 2),
        operator.strides,
        None,
        operator.pads,
        bool(operator.same_padding),
    )
    return Match(
        [node], [x], Pool(plan.types[x], "mean" if is_mean else "max", window, True, *zeros)
    )


def _matrix_product(plan: Plan, node: Node) -> Match | None:
    a, b, *zero_names = node.inputs
    zeros, left, right = _zero_points(plan, zero_names), plan.types.get(a), plan.types.get(b)
    if zeros is None or not left or not right or not left.shape or not right.shape:
        return None
    if node.operator is None and not left.dtype == right.dtype == np.float32:
        return None
    matrix = plan.constant(b)
    if matrix is not None and matrix.dtype != np.int16 and _is_one_matrix(matrix, left):
        weights = matrix.reshape(matrix.shape[-2:]).T[:, None, None]
        layer = Convolution(left, weights, Geometry(), 1, None, *zeros)
        return Match([node], [a], layer) if usable(layer) else None
    return Match([node], [a, b], Product(left, right, *zeros)) if _are_stacks(left, right) else None


def _is_one_matrix(b: Array, a: TensorType) -> bool:
    """Axes of one before it change nothing, if `a` has as many."""
    return 2 <= b.ndim <= max(len(a.shape or ()), 2) and math.prod(b.shape[:-2]) == 1


def _are_stacks(a: TensorType, b: TensorType) -> bool:
    """Whether they are matrices that pair up, with no broadcasting."""
    assert a.shape is not None
    assert b.shape is not None
    sizes, batch = static(b.shape[-2:]), a.shape[:-2]
    if not sizes or len(a.shape) != len(b.shape) or len(sizes) < 2 or 0 in sizes:
        return False
    if np.int16 in (a.dtype, b.dtype) or batch != b.shape[:-2] or None in batch:
        return False
    return a.shape[-1] == sizes[0] <= MOST_TERMS


def _gemm(plan: Plan, node: Node) -> Match | None:
    a, b, c = [*node.inputs, ""][:3]
    matrix, bias, left = plan.constant(b), plan.constant(c), plan.types.get(a)
    settings = [node.attributes.get(*item) for item in (("alpha", 1), ("beta", 1), ("transA", 0))]
    if matrix is None or (c and bias is None) or settings != [1, 1, 0] or left is None:
        return None
    if (
        not left.dtype == matrix.dtype == np.float32
        or not len(left.shape or ()) == matrix.ndim == 2
    ):
        return None
    weights = matrix if node.attributes.get("transB") else matrix.T
    if bias is not None and bias.shape[:-1] == (1,):
        bias = bias[0]
    layer = Convolution(left, weights[:, None, None], Geometry(), 1, bias)
    return Match([node], [a], layer) if usable(layer) else None


MATCHERS: Final[dict[str, Matcher]] = {
    "Gemm": _gemm,
    "IntegerAveragePool": _integer_pool,
    "IntegerConv": _integer_conv,
    "IntegerConvTranspose": _integer_conv,
    "IntegerMatMul": _matrix_product,
    "IntegerMaxPool": _integer_pool,
    "MatMul": _matrix_product,
}
