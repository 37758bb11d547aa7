"""From a call of NumPy's, or an operator of Python's, to the row that builds it."""

import dis
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from types import FrameType
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.numpy import ufuncs
from onnx_ferry.graphs.numpy.operands import Scalar, as_number, is_weak, leaves, tensor
from onnx_ferry.graphs.symbolic import SymbolicShape, SymbolicSize
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Number, Truth, Value

_TABLES: Final = "creation elementwise indexing products reductions shaping".split()
_FROM_NUMPY: Final = "onnx_ferry.from_numpy"
"""Set in the `meta` of what NumPy's functions give to a user."""
_HARMLESS: Final[dict[str, tuple[object, ...]]] = {
    "casting": ("same_kind",),
    "copy": (None, True, False),
    "device": (None, "cpu"),
    "order": (None, "C", "K"),
    "out": (None,),
    "subok": (True, False),
    "where": (True,),
}
"""Options that change no result with these values, so that no row needs to take them."""
_GIVING_VIEWS: Final = """
    array_split asanyarray asarray ascontiguousarray atleast_1d atleast_2d atleast_3d
    broadcast_arrays broadcast_to diag diagonal dsplit einsum expand_dims flip fliplr flipud hsplit
    matrix_transpose moveaxis ravel real reshape rot90 sliding_window_view split squeeze swapaxes
    transpose unstack vsplit
""".split()
_REFLECTED: Final = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
}
_BITWISE: Final = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_OLDER: Final = (np.floor_divide, np.remainder, np.power, np.matmul)
"""Programs that count on `/` to truncate may use `// % ** @` too, and `reshape`."""


def call(owner: Any, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """One of NumPy's functions or a ufunc's method, which `owner` made NumPy hand over."""
    builder = (owner.source if isinstance(owner, SymbolicSize) else owner).builder
    is_new = builder.is_users and function is not np.reshape
    with _building(builder, function):
        if (row := ufuncs.row(function) or _table().get(function)) is None:
            raise FerryError("graph values lack it; see docs/numpy.md for what they have")
        result, given = _called(builder, row, arguments, options), [*arguments, *options.values()]
        result = _marked(result, given) if is_new else result
    if function.__name__ in _GIVING_VIEWS or options.get("copy", True) is not True:
        bases = [x for x in given if isinstance(x, Value)]
        if function is not np.einsum or len(bases) == 1:
            builder.note_views([*leaves(result), *bases])
    return result


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any], caller: FrameType
) -> Any:
    if any(map(_is_foreign, inputs)):
        return NotImplemented
    owner = next(x for x in (*inputs, options.get("where"), *options.get("out", ())) if _is_ours(x))
    is_plain = method == "__call__" and not options and ufunc in _REFLECTED
    if is_plain and isinstance(inputs[0], (np.ndarray, np.generic)) and isinstance(owner, Value):
        # `array / value` arrives as `numpy.divide`, but may truncate. Only the caller's code tells.
        is_operator = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "BINARY_OP"
        if is_operator or not owner.builder.is_users:
            return getattr(owner, _REFLECTED[ufunc])(inputs[0])
    return call(owner, ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)


def operate(ufunc: np.ufunc, op_type: str | None, given: Sequence[Any], in_place: bool) -> Any:
    """The standard node where that takes the operands, and else the ufunc."""
    if any(map(_is_foreign, given)):
        return NotImplemented
    operands = [*map(_with_numbers, given)]
    builder = next(x.builder for x in operands if isinstance(x, Value))
    if ufunc is np.multiply and {*map(type, operands)} in ({Number, list}, {Number, tuple}):
        raise FerryError("a list can't be repeated by a symbolic size; use numpy.tile or full")
    is_of_sizes = all(is_weak(x) or isinstance(x, Truth) for x in operands)
    if is_of_sizes and ufunc not in _BITWISE:
        operands = [as_number(x.astype(np.int64)) if isinstance(x, Truth) else x for x in operands]
    op_type = None if builder.is_kernel or is_of_sizes else op_type
    if op_type and (y := _standard(builder, op_type, operands)) is not None:
        return y
    is_new = builder.is_kernel or (builder.is_users and ufunc not in _OLDER)
    with _building(builder, ufunc):
        y = ufuncs.apply(ufunc, builder, *operands)
        if is_of_sizes:
            return tuple(map(as_number, y)) if isinstance(y, tuple) else as_number(y)
        if in_place := in_place and not is_weak(target := operands[0]):
            if not np.can_cast(y.dtype, target.dtype, "same_kind"):
                raise FerryError(f"a result of {y.dtype} can't be stored in {target.type}")
            y = y.astype(target.dtype)
        y = _marked(y, operands) if is_new else y
    if in_place:
        builder.note_update(target)
    return y


def _standard(builder: Builder, op_type: str, operands: Sequence[Any]) -> Value | None:
    values = [x for x in operands if isinstance(x, Value)]
    listed = [x for x in leaves([x for x in operands if not _is_ours(x)]) if _is_ours(x)]
    if any(map(is_weak, values)) or not all(map(is_weak, listed)):
        return None
    if listed and values[0].dtype not in FLOATS:  # Only floats are sure to hold a size.
        return None
    kinds = {(x.dtype if _is_ours(x) else np.asarray(x).dtype).kind for x in leaves(operands)}
    if "f" in kinds and values[0].dtype.kind in "biu":  # 255.0 would pass for a uint8.
        return None
    if op_type == "Div" and kinds <= {"i", "u"}:
        if _comes_from_numpy(values):
            return None
        with located("`/` truncates integers of one type; for floats, call numpy.divide"):
            return builder.op.Div(*operands)
    with suppress(FerryError):
        return builder.op[op_type](*operands)
    return None


def _comes_from_numpy(values: Sequence[Value]) -> bool:
    """Whoever writes `mask.sum() / 2` means NumPy's division."""
    pending: list[ir.Value | None] = [x.ir for x in values]
    seen: set[ir.Value] = set()
    while pending:
        if (value := pending.pop()) is None or value in seen:
            continue
        if _FROM_NUMPY in value.meta:
            return True
        seen.add(value)
        if (node := value.producer()) and node.op_type not in ("Shape", "Size"):
            pending += node.inputs
    return False


def _marked(result: Any, arguments: Sequence[Any]) -> Any:
    if isinstance(result, (list, tuple)):
        return getattr(result, "_make", type(result))(_marked(x, arguments) for x in result)
    if isinstance(result, Value):
        # A function that changes nothing gives its argument, which must keep its own meaning.
        if any(result is x for x in leaves(arguments)):
            result = result.builder.copy(result)
        result.ir.meta[_FROM_NUMPY] = True
    return result


@contextmanager
def _building(builder: Builder, function: Any) -> Iterator[None]:
    with located(name_of(function)) if builder.is_users else nullcontext(), builder.own_code():
        try:
            yield
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            if isinstance(error, FerryError):
                raise
            raise FerryError(str(error)) from error  # NumPy's own checks of axes and types.


def name_of(function: Any) -> str:
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"numpy.{ufunc.__name__}.{function.__name__}"
    if function is np.ndarray.__getitem__:
        return "indexing"
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


@cache
def _table() -> dict[Any, Callable[..., Any]]:
    modules = [*(f"{__package__}.{name}" for name in _TABLES), *Value.numpy_tables]
    return {key: row for x in modules for key, row in importlib.import_module(x).TABLE.items()}


def _called(
    builder: Builder, row: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """A row's signature is its schema: see `Table`."""
    signature = _signature(row)
    options = {
        name: x
        for name, x in options.items()
        if name in signature.parameters or not _is_harmless(name, x)
    }
    for name in options.keys() - signature.parameters.keys():
        raise FerryError(f"on graph values it takes no such `{name}`")
    is_creation = "builder" in signature.parameters
    bound = signature.bind(*[builder] * is_creation, *arguments, **options)
    for name, given in bound.arguments.items():
        parameter = signature.parameters[name]
        convert = partial(_converted, builder, parameter)
        is_many = parameter.kind is parameter.VAR_POSITIONAL
        bound.arguments[name] = tuple(map(convert, given)) if is_many else convert(given)
    return row(*bound.args, **bound.kwargs)


_signature = cache(inspect.signature)


def _converted(builder: Builder, parameter: inspect.Parameter, x: Any) -> Any:
    kind, x = parameter.annotation, _with_numbers(x)
    if x is parameter.default:
        return x
    if kind is None:
        raise FerryError(f"on graph values it takes no such `{parameter.name}`")
    if kind in (Value, Value | None) or kind is parameter.empty is parameter.default:
        return tensor(builder, x)
    if kind in (Scalar, Scalar | None):
        return x if is_weak(x) or x is None else tensor(builder, x)
    return [tensor(builder, item) for item in x] if kind == Sequence[Value] else x


def _with_numbers(x: Any) -> Any:
    if type(x) in (list, tuple, SymbolicShape):
        return (list if type(x) is list else tuple)(map(_with_numbers, x))
    return x.number if isinstance(x, SymbolicSize) else x


def _is_harmless(name: str, x: object) -> bool:
    return isinstance(x, (bool, str, type(None))) and x in _HARMLESS.get(name, ())


def _is_ours(x: object) -> bool:
    return isinstance(x, (Value, SymbolicSize))


def _is_foreign(x: object) -> bool:
    """Whether it has a dispatch of its own, which may know graph values."""
    return hasattr(x, "__array_ufunc__") and not _is_ours(x) and not isinstance(x, np.ndarray)
