"""Kernels that are Python functions, behind the same C function as any other."""

import ctypes
import gc
import itertools
import logging
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Final, ParamSpec, TypeVar

import numpy as np

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import STRING, Array, DType
from onnx_ferry.ops.compiler.code import Loaded, Staged
from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.kernels.abi import MESSAGE_BYTES, Launch
from onnx_ferry.ops.kernels.arrays import CallStruct, Entry, TensorStruct, c_words, invoke
from onnx_ferry.ops.user import strings

DECLINED: Final = "running Python, since the kernel stopped: %s"
_FREE: Final = Staged(f"{__package__}.freeing")
_COPIED_BYTES: Final = 1 << 18
"""An input up to this size is copied, which costs little, so a function may keep it."""

_Parameters = ParamSpec("_Parameters")
_Owner = TypeVar("_Owner")
_log = logging.getLogger("onnx_ferry")


@dataclass(frozen=True)
class Hosted:
    name: str
    dtypes: tuple[DType, ...]
    function: Callable[[Sequence[Array]], Sequence[Array]]
    key: int = field(default_factory=lambda: int.from_bytes(os.urandom(7)))


_hosted: weakref.WeakValueDictionary[int, Hosted] = weakref.WeakValueDictionary()
_pinned: dict[Hashable, Hosted] = {}
_owned: ContextVar[dict[Hashable, Hosted]] = ContextVar("owned")
_threads = threading.local()
"""The fields by which the call that this thread serves lends its host's threads. A context variable
could be copied, and so outlive that call."""


def owning(make: Callable[_Parameters, _Owner]) -> Callable[_Parameters, _Owner]:
    """The functions that `make` enrolls last as long as its result. Others last for ever."""

    @wraps(make)
    def made(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Owner:
        with holding(_owned, {}) as functions:
            owner = make(*arguments, **keywords)
        owner._hosted_functions = functions  # type: ignore[attr-defined]
        return owner

    return made


def enrolled(identity: Hashable, hosted: Hosted) -> int:
    """The key by which a bound node names `hosted`. No other process has it."""
    hosted = _owned.get(_pinned).setdefault(identity, hosted)
    _hosted[hosted.key] = hosted
    return hosted.key


def lookup(key: int) -> Hosted:
    if (hosted := _hosted.get(key)) is None:
        raise FerryError("this node's kernel is not loaded: call onnx_ferry.bind in this process")
    return hosted


def hosted_launch(key: int, first: Launch | None = None) -> Launch:
    """Python runs if there is no kernel to try `first`, or if that fails."""
    trampoline = Staged(f"{__package__}.trampoline", (first is not None,))
    kernel = Loaded(lookup(key).name, address_of(trampoline))
    if first is None:
        return Launch(kernel, (key,))
    return Launch(kernel, (*first.parameters, key), first.codes)


def run_compiled(launch: Launch, arrays: Sequence[Array], dtypes: Sequence[DType]) -> list[Array]:
    """Run a user's kernel on arrays, without the GIL. It makes its own outputs."""
    outputs, error = invoke(launch, arrays, [None] * len(dtypes), **vars(_threads))
    results = []
    for (data, shape), dtype in zip(outputs, dtypes, strict=True):
        results.append(_view(data, dtype, [0] if error else shape))
        weakref.finalize(results[-1], Entry(address_of(_FREE)), data).atexit = False
    if error:
        raise error
    return results


def error_text(error: BaseException) -> str:
    if isinstance(error, FerryError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def serve(address: int) -> None:
    """Answer the `CALL` at `address`. The trampoline deals with a KeyboardInterrupt."""
    call = CallStruct.from_address(address)
    prefix, outer = "", dict(vars(_threads))
    try:
        hosted = lookup((ctypes.c_int64 * call.parameter_count).from_address(call.parameters)[-1])
        prefix = f"{hosted.name}: "
        if call.failed:
            _log.info(DECLINED, ctypes.string_at(call.message).decode(errors="replace"))
            call.failed = 0
        vars(_threads).update(parallel_for=call.parallel_for, host=call.host)
        lent = _run(hosted, call)
        if _is_in_use(lent):
            gc.collect()
        if _is_in_use(lent):
            raise FerryError("it kept an input, whose memory onnxruntime reuses; keep a copy")
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        text = (prefix + error_text(error)).encode(errors="replace")[: MESSAGE_BYTES - 1]
        whole = text.decode(errors="ignore").encode() + b"\0"
        ctypes.memmove(call.message, whole, len(whole))
        call.failed = 1
    finally:
        vars(_threads).clear()
        vars(_threads).update(outer)


def _run(hosted: Hosted, call: Any) -> list[weakref.ref[Any]]:
    """Gives the memory that was lent, which must be out of use by now."""
    inputs, lent = [], []
    tensors = (TensorStruct * call.input_count).from_address(call.inputs)
    for index, dtype in enumerate(hosted.dtypes):  # Any further inputs are for a compiled kernel.
        tensor = tensors[index]
        shape = tuple((ctypes.c_int64 * tensor.rank).from_address(tensor.shape))
        if dtype == STRING:
            array = _read_strings(call, index, shape)
        elif (array := _view(tensor.data, dtype, shape)).nbytes <= _COPIED_BYTES:
            array = array.copy()
        else:
            lent.append(weakref.ref(array))
        inputs.append(array)
    for index, result in enumerate(hosted.function(inputs)):
        output = index, c_words(result.shape), result.ndim
        if result.dtype == STRING:
            parts = [strings.text(x).encode() for x in result.flat]
            ends = c_words([*itertools.accumulate(map(len, parts))])
            _ask(call, call.write_strings, *output, b"".join(parts), ends)
        elif data := _ask(call, call.allocate_output, *output):
            _view(data, result.dtype, result.shape)[...] = result
        if call.failed:
            break
    return lent


def _ask(call: Any, function: int, *arguments: Any) -> int | None:
    """Call one of the host's functions."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * (1 + len(arguments)))
    result: int | None = prototype(function)(ctypes.addressof(call), *arguments)
    return result


def _read_strings(call: Any, index: int, shape: tuple[int, ...]) -> Array:
    size = _ask(call, call.read_strings, index, None, None) or 0
    buffer, starts = ctypes.create_string_buffer(size), c_words([0] * math.prod(shape))
    _ask(call, call.read_strings, index, buffer, starts)
    text = buffer.raw
    parts = [text[start:end] for start, end in itertools.pairwise([*starts, size])]
    with located(f"input {index}"):
        return strings.texts(np.array(parts, STRING)).reshape(shape)


def _is_in_use(lent: Sequence[weakref.ref[Any]]) -> bool:
    return any(array() is not None for array in lent)


def _view(data: int, dtype: DType, sizes: Any) -> Array:
    shape = tuple(sizes)
    if 0 in shape:
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(data)
    return np.ndarray(shape, dtype, memoryview(memory))
