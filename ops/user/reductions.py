"""NumPy's reductions in place of numba's, which lack `keepdims` and mostly `axis`, and which add
float32 one by one: the mean of a million numbers near 100 is then off by more than their spread."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np
from numba.core import errors, types
from numba.core.types import containers, misc
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype
from numpy.lib.stride_tricks import as_strided

from onnx_ferry.ops.user.editing import expressions, function_before, method_of, object_of

_Function = Callable[..., Any]
_jitable: Callable[[_Function], _Function] = register_jitable
_reordering: Callable[[_Function], _Function] = register_jitable(fastmath={"reassoc"})


@_reordering
def _total(a: Any) -> float:
    total = 0.0
    for x in a.flat:
        total += x
    return total


@_jitable
def _mean(a: Any) -> Any:
    return _total(a) / np.float64(a.size)


@_jitable
def _var(a: Any) -> Any:
    mean, total = _mean(a), 0.0
    for x in a.flat:
        total += (x - mean) * (x - mean)
    return total / np.float64(a.size)


@_jitable
def _std(a: Any) -> Any:
    return np.sqrt(_var(a))


@_jitable
def _nansum(a: Any) -> Any:
    total = 0.0
    for x in a.flat:
        total += 0.0 if np.isnan(x) else x
    return total


@_jitable
def _moved_last(a: Any, axes: Any) -> Any:
    """A view with `axes` last, and `a`'s shape with ones for those. numba's own `transpose` takes
    seconds to compile."""
    reduced = 0
    for axis in axes:
        if not -a.ndim <= axis < a.ndim or reduced >> (axis % a.ndim) & 1:
            raise ValueError("an axis is out of bounds, or repeated")
        reduced |= 1 << (axis % a.ndim)
    shape, strides, kept, front, back = a.shape, a.strides, a.shape, 0, a.ndim - len(axes)
    for axis in range(a.ndim):
        if reduced >> axis & 1:
            place, back, kept = back, back + 1, tuple_setitem(kept, axis, 1)
        else:
            place, front = front, front + 1
        shape = tuple_setitem(shape, place, a.shape[axis])
        strides = tuple_setitem(strides, place, a.strides[axis])
    return as_strided(a, shape, strides), kept


def _substitute(numpy_function: _Function, in_float64: _Function | None = None) -> _Function:
    def reduce(a: Any, axis: Any = None, keepdims: Any = False) -> None:
        """Stands for `numpy_function`."""

    @overload(reduce, prefer_literal=True, strict=False)  # type: ignore[untyped-decorator]
    def _(a: Any, axis: Any = None, keepdims: Any = False) -> _Function:
        if not isinstance(a, types.Array):
            return lambda a, axis=None, keepdims=False: reduce(np.asarray(a), axis, keepdims)
        is_wide = in_float64 and isinstance(a.dtype, types.Float)
        whole = _rounded(in_float64, a.dtype) if is_wide else numpy_function
        element = numpy_function(np.ones(1, as_dtype(a.dtype))).dtype.type
        return _implementation(whole, element, a.ndim, axis, _literal(keepdims))

    return reduce


def _rounded(function: Any, element: Any) -> _Function:
    return _jitable(lambda a: element(function(a)))


def _literal(keepdims: Any) -> bool:
    known = getattr(keepdims, "literal_value", getattr(keepdims, "value", keepdims))
    if not isinstance(known, int):
        raise errors.TypingError("keepdims must be written as True or False")
    return bool(known)


def _implementation(
    whole: _Function, element: Any, rank: int, axis: Any, keeps_axes: bool
) -> _Function:
    if axis is None or isinstance(axis, (misc.NoneType, misc.Omitted)):
        ones = (1,) * rank
        if keeps_axes:
            return lambda a, axis=None, keepdims=False: np.full(ones, whole(a))
        return lambda a, axis=None, keepdims=False: whole(a)

    is_tuple = isinstance(axis, containers.BaseTuple)
    left = rank - (len(axis) if is_tuple else 1)
    listed = _jitable((lambda axis: axis) if is_tuple else (lambda axis: (axis,)))
    shaped = _jitable((lambda y, kept: y.reshape(kept)) if keeps_axes else (lambda y, kept: y))

    def along(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
        view, kept = _moved_last(a, listed(axis))
        results, flat = np.empty(view.shape[:left], element), view.ravel()
        length = flat.size // max(results.size, 1)
        for index in range(results.size):
            results.flat[index] = whole(flat[index * length : (index + 1) * length])
        return shaped(results, kept)

    def to_scalar(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
        _moved_last(a, listed(axis))
        return whole(a)

    return along if left > 0 or keeps_axes else to_scalar


_SUBSTITUTES: Final[dict[object, _Function]] = {
    np.sum: _substitute(np.sum, _total),
    np.nansum: _substitute(np.nansum, _nansum),
    np.mean: _substitute(np.mean, _mean),
    np.average: _substitute(np.mean, _mean),
    np.var: _substitute(np.var, _var),
    np.std: _substitute(np.std, _std),
    **{x: _substitute(x) for x in (np.prod, np.max, np.min, np.amax, np.amin, np.any, np.all)},
    **{x: _substitute(x) for x in (np.argmax, np.argmin, np.median)},
}


def substitute_calls(state: Any) -> None:
    for block in state.func_ir.blocks.values():
        for step, call in expressions(block, ("call",)):
            callee, arguments = object_of(state, call.func), call.args
            if method := method_of(state, call.func):
                callee, arguments = getattr(np, method.attr, None), [method.value, *arguments]
            ours = next((x for key, x in _SUBSTITUTES.items() if key is callee), None)
            if ours and len(arguments) <= 2 and dict(call.kws).keys() <= {"axis", "keepdims"}:
                call.func, call.args = function_before(block, step, ours), arguments
