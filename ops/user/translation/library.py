"""The allow-list: every function, operator and attribute that a translated function may use."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.user.translation import (
    arrays,
    bytecode,
    indexing,
    linalg,
    operators,
    ordering,
    prelude,
    reductions,
    scalars,
    sequences,
    ufuncs,
)
from onnx_ferry.ops.user.translation.kernel import require
from onnx_ferry.ops.user.translation.objects import (
    NUMPY_KINDS,
    PYTHON_KINDS,
    Deferred,
    Flat,
    Kind,
    Message,
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    described,
    is_known,
    is_number,
    kind_of,
    letter,
    numpy_kind,
    register,
)

_Function = Callable[..., Any]


def _flat(x: Strided) -> Flat:
    if not (x.dense and x.ordered):
        raise UnsupportedError("flat of an array that may not be contiguous")
    return Flat(indexing.reshape(x, -1))


def _indexed(x: Any, index: Any) -> tuple[Any, Any]:
    return (x.vector, Number(int, scalars.as_index(index))) if isinstance(x, Flat) else (x, index)


def _get(x: Any, index: Any) -> Any:
    x, index = _indexed(x, index)
    if isinstance(x, Shaped):
        return indexing.get(x, index)
    if not isinstance(x, (tuple, list)):
        raise UnsupportedError(f"indexing {described(x)}")
    if is_known(index):
        return x[index]
    return sequences.pick(x, indexing.position(scalars.as_index(index), sequences.length(x)))


def _extreme(pick: _Function, *items: Any) -> Any:
    if is_known(items):
        return (max if pick is prelude.larger else min)(*items)
    if len(items) == 2 and all(is_number(x) and kind_of(x) is int for x in items):
        return scalars.python_operation(maximum if pick is prelude.larger else minimum, *items)
    if len(items) in (2, 3) and items[-1] is not None:
        return Deferred(prelude.pick_from_few, (pick, *items))
    return Deferred(prelude.pick_from_many, (pick, items[0] if len(items) == 1 else items))


def _folded(function: _Function, staged: _Function) -> _Function:
    """Python itself computes what it can already."""
    return lambda *x: function(*x) if is_known(x) else staged(*map(arrays.item, x))


def _whole(rounding: str, x: Any) -> Number:
    if kind_of(x) not in PYTHON_KINDS and letter(kind_of(x)) != "f":
        raise UnsupportedError(f"rounding {described(x)}")
    return scalars.to_int(x, rounding)


def _classified(ufunc: np.ufunc, x: Any) -> Number:
    return Number(bool, ufuncs.apply(ufunc, scalars.to_float(x)).value)


def _construct(kind: Kind, x: Any, /) -> Any:
    if is_number(x) and is_known(x):
        return operators.operate_now(kind, x)
    if is_number(x) or (isinstance(x, Shaped) and not x.ndim):
        return Number(kind, scalars.converted(arrays.item(x), kind))
    return _as_array(x, kind)


def _as_array(x: Any, /, dtype: Any = None) -> Any:
    kind = None if dtype is None else numpy_kind(dtype)
    if isinstance(x, Shaped):
        return x if kind in (None, x.kind) else arrays.lazy(x, kind)
    if not isinstance(x, (tuple, list)):
        return arrays.copy(x, kind)
    if any(isinstance(item, (tuple, list, Shaped)) for item in x):
        return replace(indexing.stack([_as_array(item, kind) for item in x]), ordered=True)
    if kind is None:  # Each has a type of its own first, and a Python integer must fit int64.
        x = list(map(scalars.numpy_number, x))
        kind = ufuncs.common_kind(*x) if x else np.float64
    result = arrays.empty(kind, [sequences.length(x)])
    for index, item in enumerate(x):
        arrays.store(result.pointer + index, scalars.element(item, kind))
    return result


def _empty(shape: Any, dtype: Any = float) -> Strided:
    return arrays.empty(numpy_kind(dtype), list(map(scalars.as_index, indexing.listed(shape))))


def _empty_like(a: Any, /, dtype: Any = None) -> Strided:
    x = arrays.lazy(a)
    return arrays.empty(x.kind if dtype is None else numpy_kind(dtype), x.shape, x.ordered)


def _filled(make: _Function, fill_value: Any, /, *arguments: Any, **options: Any) -> Any:
    arrays.assign(result := make(*arguments, **options), fill_value)
    return result


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _filled(_empty, fill_value, shape, kind_of(fill_value) if dtype is None else dtype)


def _arange(*ends: Any, dtype: Any = np.int64) -> Strided:
    if any(kind_of(x) not in (int, np.int64) for x in ends) or numpy_kind(dtype) is np.bool_:
        raise UnsupportedError("arange of anything but Python's integers and int64")
    steps, kind = sequences.make_range(*ends), numpy_kind(dtype)
    most = 2**23 if kind is np.float32 else 2**51  # NumPy counts and steps in floats.
    for x in map(scalars.as_index, ends):
        require((x > -most) & (x < most), "OverflowError: an integer is too large")
    result = arrays.empty(kind, [sequences.length(steps)])
    for index in loop(steps.count, widen=True):
        number = Number(int, steps.start + index * steps.step)
        result.pointer[index] = scalars.converted(number, kind)
    return result


def _view(a: Any, dtype: Any, /) -> Any:
    kind = numpy_kind(dtype)
    if register(kind).bits != register(kind_of(a)).bits:
        raise UnsupportedError("a view as a type of another size")
    if isinstance(a, Shaped):
        return replace(arrays.stored(a), kind=kind)
    return Number(kind, scalars.scalar(a).value.view(register(kind)))


def _python_number(a: Any, /) -> Number:
    x = operators.only_element(a)
    if letter(x.kind) == "b":
        return Number(bool, x.value)
    return scalars.to_float(x) if letter(x.kind) == "f" else scalars.to_int(x)


def _on_arrays(function: _Function) -> _Function:
    """As a method, which gives a number if it is a number's."""

    def method(a: Any, /, *arguments: Any) -> Any:
        result = function(a, *arguments)
        return result if isinstance(a, Shaped) else arrays.item(result)

    return method


FUNCTIONS: Final[dict[Any, _Function]] = {
    **operators.FUNCTIONS,
    operator.getitem: _get,
    operator.setitem: lambda x, index, new: indexing.put(*_indexed(x, index), new),
    bytecode.pack: lambda kind, *items: kind(items),
    bytecode.unpack: sequences.unpack,
    slice: slice,
    iter: sequences.iterate,
    range: sequences.make_range,
    bytecode.prange: lambda *x: replace(sequences.make_range(*x), is_parallel=True),
    zip: sequences.zipped,
    enumerate: sequences.enumerated,
    reversed: sequences.backwards,
    len: lambda x: len(x) if isinstance(x, (tuple, list)) else Number(int, sequences.length(x)),
    str: lambda x: Message((x,)),
    bool: lambda x: bool(x) if is_known(x) else Number(bool, operators.truth(x)),
    int: _folded(int, scalars.to_int),
    float: _folded(float, scalars.to_float),
    round: lambda x: _whole("rint", x),
    max: partial(_extreme, prelude.larger),
    min: partial(_extreme, prelude.smaller),
    divmod: lambda a, b: Deferred(prelude.quotient_and_rest, (a, b)),
    **{getattr(math, x): lambda a, x=x: _whole(x, a) for x in ("floor", "ceil")},
    **{
        getattr(math, x): partial(_classified, getattr(np, x))
        for x in ("isnan", "isinf", "isfinite")
    },
    **{
        getattr(math, name): lambda x, name=name: scalars.math_function(name, x)
        for name in "sqrt fabs exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh "
        "tanh erf erfc".split()
    },
    math.atan2: lambda y, x: scalars.math_function("atan2", y, x),
    math.pow: lambda x, y: scalars.math_function("pow", x, y),
    **{x: partial(ufuncs.apply, x) for x in ufuncs.UFUNCS},
    **{x: partial(_construct, x) for x in NUMPY_KINDS.values()},
    np.finfo: lambda x: np.finfo(numpy_kind(x)),
    np.iinfo: lambda x: np.iinfo(numpy_kind(x)),
    np.where: ufuncs.where,
    np.clip: ufuncs.clip,
    np.round: ufuncs.rounded,
    np.asarray: _as_array,
    np.array: lambda x, /, dtype=None: arrays.copy(_as_array(x, dtype)),
    np.copy: lambda a: arrays.copy(a),
    np.arange: _arange,
    np.full: _full,
    np.full_like: lambda a, fill_value, dtype=None: _filled(_empty_like, fill_value, a, dtype),
    np.empty: _empty,
    np.zeros: partial(_filled, _empty, 0),
    np.ones: partial(_filled, _empty, 1),
    np.empty_like: _empty_like,
    np.zeros_like: partial(_filled, _empty_like, 0),
    np.ones_like: partial(_filled, _empty_like, 1),
    np.reshape: indexing.reshape,
    np.ravel: indexing.ravel,
    np.transpose: indexing.transpose,
    np.expand_dims: indexing.expand_dims,
    np.concatenate: indexing.concatenate,
    np.stack: indexing.stack,
    np.take: indexing.take,
    np.flatnonzero: indexing.flatnonzero,
    np.argsort: ordering.argsort,
    operator.matmul: linalg.matmul,
    np.matmul: linalg.matmul,
    np.dot: linalg.dot,
    np.linalg.norm: linalg.norm,
    **{x: partial(reductions.arithmetic, x) for x in (np.sum, np.prod)},
    **{x: partial(reductions.logical, x) for x in (np.any, np.all)},
    **{x: partial(reductions.running, x) for x in (np.cumsum, np.cumprod)},
    **{x: partial(reductions.extreme, maximum) for x in (np.max, np.amax)},
    **{x: partial(reductions.extreme, minimum) for x in (np.min, np.amin)},
    np.argmax: partial(ordering.extreme_index, operator.gt),
    np.argmin: partial(ordering.extreme_index, operator.lt),
    np.mean: reductions.mean,
    np.var: reductions.variance,
    np.std: lambda *x, **options: ufuncs.apply(np.sqrt, reductions.variance(*x, **options)),
}
_METHODS: Final[dict[str, _Function]] = {
    **{
        name: FUNCTIONS[getattr(np, name)]
        for name in "sum prod any all cumsum cumprod max min argmax argmin mean var std clip round "
        "ravel take argsort dot".split()
    },
    "copy": _on_arrays(lambda a: replace(arrays.copy(a), ordered=True)),
    "astype": _on_arrays(lambda a, dtype: arrays.lazy(a, numpy_kind(dtype))),
    "reshape": lambda a, first, *x: indexing.reshape(a, (first, *x) if x else first),
    "transpose": lambda a, *x: indexing.transpose(a, x[0] if len(x) == 1 else x or None),
    "flatten": indexing.flatten,
    "view": _view,
    "item": _python_number,
}
_ATTRIBUTES: Final[dict[str, _Function]] = {
    "dtype": lambda x: np.dtype(x.kind),
    "ndim": lambda x: x.ndim,
    "shape": lambda x: tuple(Number(int, size) for size in x.shape),
    "size": lambda x: Number(int, arrays.product(x.shape)),
}


def attribute(x: Any, name: str) -> Any:
    if isinstance(x, (ModuleType, np.finfo, np.iinfo)):
        return getattr(x, name)
    if isinstance(x, np.dtype) and name in ("type", "kind", "itemsize"):
        return getattr(x, name)
    if isinstance(x, tuple) and name in getattr(x, "_fields", ()):
        return getattr(x, name)
    if isinstance(x, Shaped) or (is_number(x) and kind_of(x) not in PYTHON_KINDS):
        if name in _METHODS:
            return Deferred(_METHODS[name], (x,))
        if name in _ATTRIBUTES:
            return _ATTRIBUTES[name](arrays.lazy(x))
    if isinstance(x, Shaped) and name in ("T", "flat"):
        return indexing.transpose(x) if name == "T" else _flat(arrays.stored(x))
    raise UnsupportedError(f"the attribute {name} of {described(x)}")
