"""What `keras.ops` and Python's operators, as in `x * 2`, leave between the layers of a model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.converters.common import shaping
from onnx_ferry.converters.common.elementwise import extremum, rsqrt, square, unary
from onnx_ferry.converters.common.reductions import Reduction, reduce
from onnx_ferry.converters.limits import MAX_NESTING
from onnx_ferry.converters.rules import Lowering, RuleTable, by_name
from onnx_ferry.converters.tensorflow.activations import ACTIVATIONS
from onnx_ferry.converters.tensorflow.fields import Json
from onnx_ferry.converters.tfjs.keras.topology import OPERATION
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import power
from onnx_ferry.graphs.value import Value

_Axes = int | Sequence[int] | None


def _axes(axis: _Axes) -> Sequence[int] | None:
    return [axis] if isinstance(axis, int) else axis


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    """Either operand may be numbers, which take the other's type."""

    def operation(x1: Any, x2: Any) -> Value:
        like = x1 if isinstance(x1, Value) else x2
        a, b = (
            x if isinstance(x, Value) else like.builder.constant(np.array(x, like.dtype))
            for x in (x1, x2)
        )
        return function(a, b)

    return operation


def _reduction(kind: Reduction, **semantics: str) -> Callable[..., Value]:
    def operation(x: Value, axis: _Axes = None, keepdims: bool = False) -> Value:
        return reduce(x, kind, _axes(axis), keepdims, **semantics)

    return operation


def _clip(x: Value, x_min: Any, x_max: Any) -> Value:
    if not isinstance(x_min, Value) and not isinstance(x_max, Value) and np.greater(x_min, x_max):
        raise FerryError("x_min is above x_max, and Keras's backends disagree on the result")
    return x.builder.op.Clip(x, x_min, x_max)


def _cast(x: Value, dtype: str) -> Value:
    if dtype != "float32":
        raise FerryError(f"only a cast to float32 is converted, got {dtype!r:.40}")
    return x


def _reshape(x: Value, newshape: Sequence[int]) -> Value:
    """A first size of -1 is the batch, if the others hold one example."""
    y = x.reshape(list(newshape))
    rest = x.shape[1:]
    known = all(isinstance(size, int) for size in rest) and tuple(newshape[:1]) == (-1,)
    is_batch = known and np.prod(np.array(rest)) == np.prod(newshape[1:])
    return x.builder.refine(y, (x.shape[0], *newshape[1:])) if is_batch else y


def _pad(x: Value, pad_width: Any, mode: shaping.PadMode, constant_values: Any = None) -> Value:
    if mode not in ("constant", "reflect", "symmetric"):
        raise FerryError(f"unsupported mode {mode!r:.40}")
    amounts = np.broadcast_to(pad_width, (x.ndim, 2)).ravel().tolist()
    return shaping.pad(x, amounts, mode, constant_values)


def _transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    order = range(x.ndim)[::-1] if axes is None else [range(x.ndim)[axis] for axis in axes]
    return x.builder.op.Transpose(x, perm=list(order))


_STANDARD: Final = "Ceil Cos Erf Exp Floor Log Reciprocal Sin Sqrt"
_ACTIVATIONS: Final = "Relu Relu6 Selu Sigmoid Silu Softplus Softsign Tanh"
_OPERATIONS: Final[dict[str, Callable[..., Value]]] = by_name(
    {
        **{name: unary(name) for name in _STANDARD.split()},
        **{name: ACTIVATIONS[name.lower()] for name in _ACTIVATIONS.split()},
        "Abs Absolute": unary("Abs"),
        "Add": _binary(Value.__add__),
        "Cast": _cast,
        "Clip": _clip,
        "Concatenate": lambda xs, axis=0: shaping.concat(xs, axis),
        "Divide TrueDivide": _binary(Value.__truediv__),
        "Elu": lambda x, alpha=1.0: x.builder.op.Elu(x, alpha=float(alpha)),
        "ExpandDims": lambda x, axis: shaping.expand_dims(x, axis),
        "Gelu": lambda x, approximate=True: ACTIVATIONS["gelu_new" if approximate else "gelu"](x),
        "GetItem": lambda x, key: x[tuple(key) if isinstance(key, list) else key],
        "HardSigmoid": ACTIVATIONS["hard_sigmoid_of_keras_3"],
        "HardSilu": ACTIVATIONS["hard_silu"],
        "LeakyRelu": lambda x, negative_slope=0.2: unary("LeakyRelu", alpha=negative_slope)(x),
        "LogSoftmax": lambda x, axis=-1: x.builder.op.LogSoftmax(x, axis=int(axis)),
        "Matmul": _binary(lambda a, b: a.builder.op.MatMul(a, b)),
        "Max": _reduction("Max", nan="propagate"),
        "Maximum": _binary(partial(extremum, "Max")),
        "Mean": _reduction("Mean"),
        "Min": _reduction("Min", nan="propagate"),
        "Minimum": _binary(partial(extremum, "Min")),
        "Multiply": _binary(Value.__mul__),
        "Negative": unary("Neg"),
        "Pad": _pad,
        "Power": _binary(power),
        "Reshape": _reshape,
        "Rsqrt": rsqrt,
        "Softmax": lambda x, axis=-1: x.builder.op.Softmax(x, axis=int(axis)),
        "Square": square,
        "Squeeze": lambda x, axis=None: shaping.squeeze(x, _axes(axis) or ()),
        "Stack": lambda x, axis=0: shaping.stack(x, axis),
        "Subtract": _binary(Value.__sub__),
        "Sum": _reduction("Sum"),
        "Transpose": _transpose,
    }
)
MOVING: Final = frozenset(
    OPERATION + name for name in "ExpandDims GetItem Reshape Squeeze Transpose".split()
)
"""These keep integers as they are."""
GIVING_FLOATS: Final = frozenset(OPERATION + name for name in "Cast Divide TrueDivide".split())


def _decoded(value: Any, tensors: Iterator[Value], depth: int = 0) -> Any:
    """An argument as Python had it, with the next of `tensors` for each layer's output."""
    if depth > MAX_NESTING:
        raise FerryError("its arguments nest too deeply")
    match value:
        case {"config": {"keras_history": _}}:
            return next(tensors)
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": bounds}:
            return slice(bounds["start"], bounds["stop"], bounds["step"])
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": numbers}}:
            return np.array(numbers)
        case {"class_name": "__tuple__", "config": {"value": list(entries)}} | list(entries):
            return [_decoded(entry, tensors, depth + 1) for entry in entries]
        case dict():
            raise FerryError(f"unsupported argument {value!r:.60}")
    return value


def _lowering(operation: Callable[..., Value]) -> Lowering:
    known = inspect.signature(operation).parameters

    def rule(*inputs: Value, positional: Any, named: Json) -> Value:
        tensors = iter(inputs)
        given = {key: x for key, x in named.items() if key in known or x is not None}
        try:
            arguments = _decoded(positional, tensors)
            with np.errstate(over="ignore"):
                return operation(*arguments, **{k: _decoded(x, tensors) for k, x in given.items()})
        except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError):
            # The file's arguments reach the operation as they are, and may be anything.
            raise FerryError(
                f"is not converted with the arguments {given or positional!r:.120}"
            ) from None

    return rule


RULES = RuleTable({OPERATION + name: _lowering(x) for name, x in _OPERATIONS.items()})
