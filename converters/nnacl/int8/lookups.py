"""Activations and the other functions of one number, as the tables that the kernels amount to."""

import numpy as np

from onnx_ferry.converters.common import gemmlowp, lookups
from onnx_ferry.converters.common.lookups import (
    Function,
    Kernel,
    from_c_library,
    looked_up,
    tabulated,
)
from onnx_ferry.converters.common.quantization import round_away
from onnx_ferry.converters.nnacl.int8.operands import (
    INT8,
    multiply_add,
    nearest,
    require,
    scales_of,
)
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()

_FUNCTIONS: dict[str, Function] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": from_c_library("cosf"),
    "Floor": np.floor,
    "Log": from_c_library("logf"),
    "Round": round_away,
    "Sin": from_c_library("sinf"),
    "Sqrt": np.sqrt,
}
_DIVISORS: dict[str, Function] = {"Reciprocal": np.positive, "Rsqrt": np.sqrt}


def affine(q: Array, factor: np.floating, source: Quantization, target: Quantization) -> Array:
    """`(q - zero) * factor`, as a product and a sum in float32."""
    return np.asarray(round_away(multiply_add(q, factor, -source.zero * factor)) + target.zero)


@RULES.add("Activation")
def activation(context: Context, x: Value, *, activation_type: str, alpha: float) -> Value:
    def leaky_relu(q: Array, source: Quantization, target: Quantization) -> Array:
        """The kernel bends at the integer 0, whatever the zero point."""
        bent = np.where(q <= 0, q.astype(np.float32) * np.float32(alpha), q)
        return affine(bent, source.scale * (1 / target.scale), source, target)

    kernels: dict[str, Kernel] = {
        "hswish": _hard_swish,
        "leaky_relu": leaky_relu,
        "relu": _relu,
        "relu6": _relu6,
        "sigmoid": _sigmoid,
        "tanh": _tanh,
    }
    require(activation_type in kernels)
    return looked_up(kernels[activation_type], x, *scales_of(context, x))


@RULES.add(*_FUNCTIONS, *_DIVISORS, "Square")
def function(context: Context, x: Value) -> Value:
    name, (source, target) = context.node.op, scales_of(context, x)

    def entries(q: Array) -> Array:
        real = multiply_add(q, source.scale, -source.zero * source.scale)
        if name in _DIVISORS:
            return round_away(1 / (_DIVISORS[name](real) * target.scale))
        if name in _FUNCTIONS:
            return round_away(_FUNCTIONS[name](real) / target.scale)
        factor = source.scale * source.scale / target.scale
        return np.asarray(gemmlowp.scaled((q - source.zero) ** 2, *fixed_point(factor)))

    return tabulated(x, lambda q: entries(q) + target.zero, INT8)


def _relu(q: Array, source: Quantization, target: Quantization) -> Array:
    """The kernel rounds the product before it shifts, even to the left."""
    multiplier, shift = fixed_point(source.scale / target.scale)
    product = gemmlowp.product(np.maximum(q - source.zero, 0), multiplier)
    return np.asarray(gemmlowp.shifted(product, 31 - int(shift)) + target.zero)


def _relu6(q: Array, source: Quantization, target: Quantization) -> Array:
    """Where 6 is beyond the output's range, the kernel wraps around."""
    return np.minimum(_relu(q, source, target), nearest(6, target)).astype(INT8)


def _sigmoid(q: Array, source: Quantization, target: Quantization) -> Array:
    """The runtime never fills its table's entry for 127."""
    power = from_c_library("expf")((source.zero - q).astype(np.float32) * source.scale)
    return np.where(q == 127, 0, round_away(1 / ((power + 1) * target.scale)) + target.zero)


def _tanh(q: Array, source: Quantization, target: Quantization) -> Array:
    """Lambert's continued fraction, cut after seven terms."""
    x = ((q - source.zero) * source.step).astype(np.float32)
    square = x * x
    above = multiply_add(multiply_add(square + 378, square, 17325), square, 135135) * x
    below = multiply_add(
        multiply_add(multiply_add(square, 28, 3150), square, 62370), square, 135135
    )
    y = np.where(np.abs(x) > 5, np.sign(x), above / below).astype(np.float64)
    return round_away(y / target.step + target.zero)


def _hard_swish(q: Array, source: Quantization, target: Quantization) -> Array:
    scales = np.float64(source.step), np.float64(target.step)
    require(scales[0] < 127 * scales[1])  # Beyond, the kernel's shift is undefined.
    y = lookups.hard_swish(q - source.zero, *scales, lambda product: np.floor(product + 0.5))
    return y + target.zero
