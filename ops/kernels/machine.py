"""What kernels need and numba lacks: raw memory, C function pointers and cache hints.

Addresses are int64. The intrinsics here can be called from compiled code only.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

Pointer: TypeAlias = Any
"""A typed pointer: indexed like an array, with no bounds and no wrap-around."""
Record: TypeAlias = Any
"""A reference to a struct whose fields are attributes."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

int64 = cast(Callable[[Any], int], np.int64)
"""Widens any integer. numba's `int` keeps an unsigned one unsigned."""

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def compiled(function: _Function) -> _Function:
    """Compile a function that neither allocates, raises nor touches Python."""
    return cast(_Function, numba.njit(**_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """`compiled`, and always inlined, so that constant arguments specialize it."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """`definition` takes numba types, and returns a signature and a function that emits code."""
    return cast(Callable[..., Any], numba_intrinsic(definition))


def literal_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """An `intrinsic` that reads the values of constant arguments."""
    return cast(Callable[..., Any], numba_intrinsic(prefer_literal=True)(definition))


def at(builder: Any, address: Any, llvm_type: Any) -> Any:
    return builder.inttoptr(address, llvm_type.as_pointer())


@inlined
def shift_right(word: int, bits: int) -> int:
    """Shift zeros in."""
    return int64(np.uint64(word) >> np.uint64(bits))


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """`address` as a pointer to the NumPy scalar type `kind`."""
    result = types.CPointer(kind.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, kind), emit


@intrinsic
def record(_: Any, address: Any, layout: Any) -> Any:
    """`address` as a reference to a struct with the structured dtype `layout`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(layout.dtype))

    return layout.dtype(types.int64, layout), emit


@intrinsic
def address(_: Any, reference: Any) -> Any:
    """The address behind a pointer or a record."""
    return types.int64(reference), lambda _, builder, __, args: builder.ptrtoint(args[0], I64)


@intrinsic
def advance(_: Any, start: Any, count: Any) -> Any:
    """The pointer `count` elements after `start`."""
    return start(start, types.int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@literal_intrinsic
def stack(_: Any, count: Any) -> Any:
    """A constant number of uninitialized int64, on a cache line, until the function returns."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(I64, count.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(types.int64)(count), emit


@literal_intrinsic
def c_string(_: Any, text: Any) -> Any:
    """The address of a constant string."""

    def emit(context: Any, builder: Any, _: Any, __: Any) -> Any:
        return builder.ptrtoint(
            context.insert_const_string(builder.module, text.literal_value), I64
        )

    return types.int64(text), emit


def _as_words(context: Any, builder: Any, values: Any, value_types: Any) -> list[Any]:
    return [
        context.cast(builder, value, value_type, types.int64)
        for value, value_type in zip(
            cgutils.unpack_tuple(builder, values), value_types, strict=True
        )
    ]


@intrinsic
def call_c(_: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of words."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = at(builder, args[0], ir.FunctionType(I64, [I64] * len(arguments)))
        return builder.call(target, _as_words(context, builder, args[1], arguments))

    return types.int64(types.int64, arguments), emit


@literal_intrinsic
def library_function(_: Any, name: Any) -> Any:
    """The address of a function of the C library."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        byte_pointer = I8.as_pointer()
        prototype = {
            "malloc": ir.FunctionType(byte_pointer, [I64]),
            "free": ir.FunctionType(ir.VoidType(), [byte_pointer]),
        }[name.literal_value]
        function = cgutils.get_or_insert_function(builder.module, prototype, name.literal_value)
        return builder.ptrtoint(function, I64)

    return types.int64(name), emit


@intrinsic
def print_into(_: Any, buffer: Any, size: Any, template: Any, numbers: Any) -> Any:
    """snprintf, for a tuple of `%lld` numbers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        prototype = ir.FunctionType(I32, [I64, I64, I64], var_arg=True)
        function = cgutils.get_or_insert_function(builder.module, prototype, "PyOS_snprintf")
        builder.call(function, [*args[:3], *_as_words(context, builder, args[3], numbers)])

    return types.void(types.int64, types.int64, types.int64, numbers), emit


def c_wrapper(context: Any, module: Any, name: str, target: Any, arity: int, unpack: Any) -> Any:
    """A C function of `arity` words that calls numba's `target` on `unpack(builder, words)`."""
    wrapper = ir.Function(module, ir.FunctionType(I64, [I64] * arity), name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    callee = context.declare_function(module, target.fndesc)
    returned, argument_types = target.signature.return_type, target.signature.args
    _, result = context.call_conv.call_function(
        builder, callee, returned, argument_types, unpack(builder, wrapper.args)
    )
    builder.ret(
        I64(0) if returned == types.none else context.cast(builder, result, returned, types.int64)
    )
    return wrapper


def _callback(
    context: Any, builder: Any, function: Any, argument_types: Any, arity: int, unpack: Any
) -> Any:
    function.dispatcher.compile(argument_types)
    target = function.dispatcher.overloads[argument_types]
    context.add_linking_libs([target.library])
    name = builder.module.get_unique_name(f"c.{target.fndesc.mangled_name}")
    wrapper = c_wrapper(context, builder.module, name, target, arity, unpack)
    wrapper.linkage = "internal"
    return builder.ptrtoint(wrapper, I64)


@intrinsic
def c_function(_: Any, function: Any) -> Any:
    """The address of a C function, of words, that calls the `compiled` function."""
    arity = function.dispatcher.py_func.__code__.co_argcount

    def emit(context: Any, builder: Any, _: Any, __: Any) -> Any:
        return _callback(
            context, builder, function, (types.int64,) * arity, arity, lambda _, words: words
        )

    return types.int64(function), emit


@intrinsic
def closure(_: Any, function: Any, arguments: Any) -> Any:
    """A C function `task(data, index)` that calls `function(index, *arguments)`, and its `data`."""
    argument_types = [types.unliteral(item) for item in arguments]
    packed = types.Tuple(argument_types)
    result = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def unpack(inner: Any, words: Any) -> list[Any]:
            stored = inner.load(at(inner, words[0], args[1].type))
            return [words[1], *cgutils.unpack_tuple(inner, stored)]

        task = _callback(context, builder, function, (types.int64, *argument_types), 2, unpack)
        data = cgutils.alloca_once_value(builder, args[1])
        return context.make_tuple(builder, result, [task, builder.ptrtoint(data, I64)])

    return result(function, packed), emit


@intrinsic
def memcpy(_: Any, target: Any, source: Any, size: Any) -> Any:
    """With a constant size, this is a load and a store."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, at(builder, args[0], I8), at(builder, args[1], I8), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def clear(_: Any, target: Any, size: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        cgutils.memset(builder, at(builder, args[0], I8), args[1], 0)

    return types.void(types.int64, types.int64), emit


@intrinsic
def prefetch(_: Any, source: Any) -> Any:
    """Start loading a cache line. Any address is harmless."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [at(builder, args[0], I8), I32(0), I32(3), I32(1)])

    return types.void(types.int64), emit


@intrinsic
def stream_line(_: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes to the start of a cache line without reading it first. Needs a `fence`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        line = ir.VectorType(I64, 8)
        data = builder.load(at(builder, args[1], line), align=1)
        store = builder.store(data, at(builder, args[0], line), align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))

    return types.void(types.int64, types.int64), emit


@intrinsic
def fence(_: Any) -> Any:
    """Make this thread's streamed lines visible to the others."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


@intrinsic
def bit_length(_: Any, value: Any) -> Any:
    """As `int.bit_length`, of the unsigned value of a word."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), emit


@intrinsic
def divide(_: Any, dividend: Any, divisor: Any) -> Any:
    """`divmod` for a dividend from 0 up and a positive divisor, with no checks that could raise."""
    result = types.UniTuple(types.int64, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, [builder.udiv(*args), builder.urem(*args)])

    return result(types.int64, types.int64), emit
