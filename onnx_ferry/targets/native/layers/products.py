"""Which integer layers and matrix products our kernels can run. All have the channels last."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.kernels.layers.convolutions import Convolution, transposed
from onnx_ferry.ops.kernels.layers.geometry import Geometry, Pair
from onnx_ferry.ops.kernels.layers.launches import MOST_TERMS, AnyLayer, Pool, Product
from onnx_ferry.ops.windows import PoolOperator

_NARROWEST_GROUP: Final = 4
"""With fewer outputs a group, most lanes would idle."""


@dataclass(frozen=True, eq=False)
class Selection:
    """A node, and the layer kernel that can run it."""

    node: Node
    layer: AnyLayer
    channels_first: bool = False
    """Whether the node's images are so. The layer's never are."""

    @property
    def inputs(self) -> list[Value]:
        return self.node.operands[: 2 if isinstance(self.layer, Product) else 1]

    @property
    def dtype(self) -> DType:
        """Of the layer's results."""
        return self.node.output.dtype

    def finish(self, results: Value) -> Value:
        """From those to the node's own. The channels are last."""
        return results


Selector = Callable[[Node], Selection | None]


STORED_WEIGHTS: Final = Rewrites()


@STORED_WEIGHTS.add(
    like.MatMul("x", like.Transpose(constant("weights")).called("turn")), shared=True
)
def transposed_weights(node: Node, x: Value, weights: Value, turn: Node) -> Replacement:
    """As of a language model's head, which shares them with its embedding."""
    return node.again(x, *turn.again(weights)) if x.constant is None else None


def usable(layer: Convolution) -> bool:
    outputs, inputs = layer.outputs, layer.weights.shape[-1]
    if not layer.weights.size or layer.groups < 1 or outputs % layer.groups or not layer.fits:
        return False
    if layer.x.shape is None or static(layer.x.shape[-1:]) not in (None, (layer.groups * inputs,)):
        return False
    if layer.bias is not None and layer.bias.shape != (outputs,):
        return False
    return layer.groups == 1 or layer.is_depthwise or outputs >= _NARROWEST_GROUP * layer.groups


def as_image_weights(weights: Array) -> Array:
    """Those of a convolution along one axis, as one row."""
    return weights[:, None] if weights.ndim == 3 else weights


def _zero_points(values: Sequence[Value]) -> Pair | None:
    """Zeros for a node that has none."""
    zeros = [int(x.constant) for x in values if x.constant is not None and not x.ndim]
    first, second, *_ = *zeros, 0, 0
    return (first, second) if len(zeros) == len(values) else None


def _integer_conv(node: Node) -> Selection | None:
    operator, x = node.operator, node.operands[0].type
    weights, zeros = node.constant(1), _zero_points(node.operands[2:])
    if weights is None or zeros is None or weights.ndim > 4:
        return None

    def convolution(window: Geometry, groups: int = 1) -> Convolution:
        return Convolution(x, as_image_weights(weights), window, groups, None, *zeros)

    kernel, layer = weights.shape[1:-1], None
    if isinstance(operator, IntegerConv):
        steps = operator.strides, operator.dilations, operator.pads
        window = Geometry.of(kernel, *steps, bool(operator.same_padding))
        layer = convolution(window, operator.groups)
    elif isinstance(operator, IntegerConvTranspose):
        layer = transposed(convolution(Geometry.of(kernel, operator.strides, None, operator.pads)))
    return Selection(node, layer) if layer and usable(layer) else None


def _integer_pool(node: Node) -> Selection | None:
    operator, x, zeros = node.operator, node.operands[0], _zero_points(node.operands[1:])
    if not isinstance(operator, PoolOperator) or zeros is None or x.ndim not in (3, 4):
        return None
    is_mean, kernel = isinstance(operator, IntegerAveragePool), operator.kernel_shape
    area = kernel or static(x.shape[1:-1])
    if not static(x.shape[-1:]) or (is_mean and not (area and has_short_sums(area, x.dtype))):
        return None
    steps = operator.strides, None, operator.pads
    window = Geometry.of(kernel or [0] * (x.ndim - 2), *steps, bool(operator.same_padding))
    return Selection(node, Pool(x.type, "mean" if is_mean else "max", window, True, *zeros))


def _matrix_product(node: Node) -> Selection | None:
    a, b, *zero_points = node.operands
    zeros = _zero_points(zero_points)
    if zeros is None or not a.shape or not b.shape or not (node.operator or a.dtype == np.float32):
        return None
    if b.constant is not None and b.dtype != np.int16 and _is_one_matrix(b.constant, a.type):
        layer = by_matrix(node, a.type, b.constant, None)
        return (
            Selection(node, replace(layer, x_zero=zeros[0], weight_zero=zeros[1]))
            if layer
            else None
        )
    product = of_stacks(a.type, b.type, *zeros)
    return Selection(node, product) if product else None


def by_matrix(node: Node, x: TensorType, matrix: Array, bias: Array | None) -> Convolution | None:
    if not x.shape or not _is_one_matrix(matrix, x):
        return None
    weights = matrix.reshape(matrix.shape[-2:]).T[:, None, None]
    return layer if usable(layer := Convolution(x, weights, Geometry(), 1, bias)) else None


def _is_one_matrix(b: Array, a: TensorType) -> bool:
    """Axes of one before it change nothing, if `a` has as many."""
    return 2 <= b.ndim <= max(len(a.shape or ()), 2) and math.prod(b.shape[:-2]) == 1


def of_stacks(a: TensorType, b: TensorType, a_zero: int, b_zero: int) -> Product | None:
    assert a.shape is not None
    assert b.shape is not None
    if not len(a.shape) == len(b.shape) > 1 or 0 in b.shape or np.int16 in (a.dtype, b.dtype):
        return None
    terms = static((a.shape[-1], b.shape[-2]))
    if a.dtype == np.float32 and not (terms and static(b.shape[-1:])):
        return None
    is_short = all(x <= MOST_TERMS for x in (a.shape[-1], b.shape[-2]) if isinstance(x, int))
    return Product(a, b, a_zero, b_zero) if is_short else None


def general_product(
    node: Node, x: TensorType, matrix: Array, bias: Array | None
) -> Convolution | None:
    if [node.attributes[name] for name in ("alpha", "beta", "transA")] != [1, 1, 0]:
        return None
    if bias is not None and bias.shape[:-1] == (1,):
        bias = bias[0]
    return by_matrix(node, x, matrix.T if node.attributes["transB"] else matrix, bias)


def _gemm(node: Node) -> Selection | None:
    x, matrix, bias = node.operands[0].type, node.constant(1), node.constant(2)
    if matrix is None or (bias is None and node.input(2) is not None) or x.dtype != np.float32:
        return None
    layer = general_product(node, x, matrix, bias)
    return Selection(node, layer) if layer else None


SELECTORS: Final[dict[str | None, Selector]] = {
    "Gemm": _gemm,
    "IntegerAveragePool": _integer_pool,
    "IntegerConv": _integer_conv,
    "IntegerConvTranspose": _integer_conv,
    "IntegerMatMul": _matrix_product,
    "IntegerMaxPool": _integer_pool,
    "MatMul": _matrix_product,
}
