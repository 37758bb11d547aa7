"""What standard operators compute, in NumPy: the one evaluator, for folding and for tables.

Integers wrap around as in any runtime. Floats are right to rounding. Left out, and so never
folded, are the random operators, layers, whose cost can far exceed their size, and
DequantizeLinear, whose folding would undo a model's quantization.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.decompositions import attributes_for
from onnx_ferry.graphs.decompositions.formulas import FORMULAS
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType, as_dtype, static


class _UndefinedError(ValueError):
    """ONNX leaves the result open, or the node fails. Either is for the runtime to decide."""


def evaluate(
    op_type: str,
    inputs: Sequence[Array | None],
    attributes: Mapping[str, Any],
    types: Sequence[TensorType],
) -> list[Array] | None:
    """The outputs, of the inferred `types`, of a node of opset 18 or later; or None."""
    shape = static(types[0].shape)
    if op_type in RESHAPES and inputs[0] is not None and shape is not None:
        return [inputs[0].reshape(shape)]
    function = _FUNCTIONS.get(op_type) or FORMULAS.get(op_type)
    if function is None or any(x.dtype.kind not in "biu" and x.dtype not in FLOATS for x in types):
        return None
    named = attributes_for(function, {**attributes, "output_count": len(types)})
    operands: Sequence[Any] = inputs
    if op_type not in _FUNCTIONS:
        operands = [_OnArrays(), *(_wide(x) for x in inputs if x is not None)]
    try:
        with np.errstate(all="ignore"):
            results = function(*operands, **named)
            results = results if isinstance(results, list) else [results]
            arrays = [np.asarray(x, t.dtype) for x, t in zip(results, types, strict=True)]
    except (IndexError, TypeError, ValueError):  # Unfolded, the node fails only if it is run.
        return None
    fits = all(static(t.shape) in (None, x.shape) for x, t in zip(arrays, types, strict=True))
    return arrays if fits else None


class _OnArrays:
    """The `op` on which a formula computes its result at once."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        function = _FUNCTIONS.get(op_type) or functools.partial(FORMULAS[op_type], self)
        return lambda *inputs, **attributes: function(*map(np.asarray, inputs), **attributes)


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise _UndefinedError


def _wide(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype in FLOATS else x


def _rounded_once(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """In float64, so that the result doesn't depend on the processor that converts."""
    return lambda x: function(_wide(x))


def _cast(x: Array, *, to: int) -> Array:
    dtype = as_dtype(to)
    if x.dtype in FLOATS and dtype.kind in "iu":
        whole, limits = np.trunc(_wide(x)), np.iinfo(dtype)
        _require((whole >= limits.min) & (whole < float(limits.max + 1)))
    return x.astype(dtype)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype in FLOATS:
        return a / b
    _require(b != 0)
    return (a - np.fmod(a, b)) // b


def _modulo(a: Array, b: Array, *, fmod: int) -> Any:
    _require(a.dtype in FLOATS or b != 0)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _power(a: Array, b: Array) -> Any:
    _require(a.dtype in FLOATS)  # Runtimes take integers through floats.
    return np.power(_wide(a), b.astype(np.float64))


def _shift(x: Array, bits: Array, *, direction: str) -> Any:
    _require((bits >= 0) & (bits < 8 * x.itemsize))
    return x << bits if direction == "LEFT" else x >> bits


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(
        x: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Any:
        chosen = () if axes is None else tuple(axes.tolist())
        _require(x.size and not np.isnan(x).any())
        everything = not chosen and not noop_with_empty_axes
        return function(_wide(x), None if everything else chosen, keepdims=bool(keepdims))

    return reduce


def _mean(x: Array, axes: Any, keepdims: bool) -> Any:
    _require(x.dtype in FLOATS)
    return x.mean(axes, keepdims=keepdims)


def _arg_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def find(x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Any:
        _require(not select_last_index and not np.isnan(x).any())
        return function(_wide(x), axis, keepdims=bool(keepdims))

    return find


def _running_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Any:
    """In the type of `x`, as runtimes add: a source may count on the errors adding up."""
    ordered = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    sums = ordered.cumsum(0, ordered.dtype)
    sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]]) if exclusive else sums
    return np.moveaxis(sums[:: -1 if reverse else 1], 0, axis.item())


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Any:
    index = [slice(None)] * x.ndim
    for place, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = place if axes is None else axes[place], 1 if steps is None else steps[place]
        # Going backwards from before the first element, ONNX starts at it, and Python nowhere.
        index[axis] = slice(max(start, -x.shape[axis]), end, int(step))
    return x[tuple(index)]


def _split(x: Array, sizes: Array | None = None, *, axis: int, output_count: int) -> Any:
    if sizes is None:
        sizes = np.full(output_count, -(-x.shape[axis] // output_count))
    return np.split(x, sizes.cumsum()[:-1], axis)


def _pad(
    x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None, *, mode: Any
) -> Any:
    amounts = np.zeros((x.ndim, 2), np.int64)
    amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    if mode != "constant":
        return np.pad(x, amounts, mode)
    return np.pad(x, amounts, constant_values=0 if fill is None else fill.reshape(()))


def _range(start: Array, limit: Array, delta: Array) -> Any:
    _require(start.dtype.kind == "i" and delta != 0)  # Runtimes round float steps differently.
    return np.arange(start.item(), limit.item(), delta.item())


def _gather_elements(x: Array, indices: Array, *, axis: int) -> Any:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return x[tuple(places)]


def _gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Any:
    _require(not batch_dims)
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Any:
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str
) -> Any:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return _scattered(x, tuple(places), updates, reduction)


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Any:
    """Of two updates at one place, the later stays, as on one thread."""
    _require(reduction == "none" and x[places].shape == updates.shape)
    y = x.copy()
    y[places] = updates
    return y


def _top_k(x: Array, k: Array, *, axis: int, largest: int) -> Any:
    _require(not np.isnan(x).any())
    keys = (-_wide(x) if x.dtype in FLOATS else ~x) if largest else _wide(x)
    places = np.argsort(keys, axis, "stable").take(np.arange(k.item()), axis)
    return [np.take_along_axis(x, places, axis), places]


_TRANSCENDENTAL: Final = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Log Sin Sinh Tan Tanh"
_FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **{name: _rounded_once(getattr(np, name.lower())) for name in _TRANSCENDENTAL.split()},
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "ArgMax": _arg_extreme(np.argmax),
    "ArgMin": _arg_extreme(np.argmin),
    "BitShift": _shift,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Cast": _cast,
    "Ceil": np.ceil,
    "Clip": _clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": lambda shape, *, value=(0,): np.full(shape, np.ravel(value)[0]),
    "CumSum": _running_sum,
    "Det": _rounded_once(np.linalg.det),
    "Div": _divide,
    "Equal": np.equal,
    "Erf": _rounded_once(np.vectorize(math.erf, "d")),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)).copy(),
    "Floor": np.floor,
    "Gather": lambda x, indices, *, axis: x.take(indices, axis),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
    "Min": lambda *operands: functools.reduce(np.minimum, operands),
    "Mod": _modulo,
    "Mul": np.multiply,
    "Neg": np.negative,
    "NonZero": lambda x: np.array(np.nonzero(x)),
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pad": _pad,
    "Pow": _power,
    "Range": _range,
    "Reciprocal": np.reciprocal,
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
    "Round": np.rint,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Shape": lambda x, *, start, end=None: np.array(x.shape[start:end], np.int64),
    "Sigmoid": _rounded_once(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": np.sign,
    "Size": lambda x: x.size,
    "Slice": _slice,
    "Split": _split,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *operands: functools.reduce(np.add, operands),
    "Tile": lambda x, repeats: np.tile(x, repeats),
    "TopK": _top_k,
    "Transpose": lambda x, *, perm=None: x.transpose(perm),
    "Where": np.where,
    "Xor": np.logical_xor,
}
