"""Kernels that are Python functions, behind the same C function as any other."""

import ctypes
import gc
import math
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.ops.compiler.code import Loaded, Staged
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR, Launch

_DOORWAY: Final = Staged(f"{__package__}.doorway")
_COPIED_BYTES: Final = 1 << 18
"""An input up to this size is copied, which costs little, so a function may keep it."""

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_ssize_t] * 4)


def _structure(layout: DType) -> Any:
    fields = [(name, ctypes.c_ssize_t) for name in layout.names or ()]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})


_Call, _Tensor = _structure(CALL), _structure(TENSOR)


@dataclass(frozen=True)
class Hosted:
    name: str
    dtypes: tuple[DType, ...]
    function: Callable[[Sequence[Array]], Sequence[Array]]


_hosted: dict[int, Hosted] = {}
_keys: dict[Hashable, int] = {}


def enrolled(identity: Hashable, hosted: Hosted) -> int:
    """The key by which a bound node names `hosted`. No other process has it."""
    key = _keys.setdefault(identity, int.from_bytes(os.urandom(7)))
    _hosted.setdefault(key, hosted)
    return key


def lookup(key: int) -> Hosted:
    if key not in _hosted:
        raise FerryError("this node's kernel is not loaded: call onnx_ferry.bind in this process")
    return _hosted[key]


def hosted_launch(key: int, reason: str) -> Launch:
    return Launch(
        Loaded(lookup(key).name, address_of(_DOORWAY), f"it needs Python: {reason}"), (key,)
    )


def error_text(error: BaseException) -> str:
    if isinstance(error, FerryError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def serve(address: int) -> None:
    """Answer the `CALL` at `address`. The doorway deals with a KeyboardInterrupt."""
    call = _Call.from_address(address)
    prefix = ""
    try:
        hosted = lookup(ctypes.c_int64.from_address(call.parameters).value)
        prefix = f"{hosted.name}: "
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


def _run(hosted: Hosted, call: Any) -> list[weakref.ref[Any]]:
    """Gives the memory that was lent, which must be out of use by now."""
    inputs, lent = [], []
    for tensor, dtype in zip(
        (_Tensor * call.input_count).from_address(call.inputs), hosted.dtypes, strict=True
    ):
        array = _view(tensor.data, dtype, (ctypes.c_int64 * tensor.rank).from_address(tensor.shape))
        if array.nbytes <= _COPIED_BYTES:
            array = array.copy()
        else:
            lent.append(weakref.ref(array))
        inputs.append(array)
    for index, result in enumerate(hosted.function(inputs)):
        shape = (ctypes.c_int64 * result.ndim)(*result.shape)
        allocate = _Allocate(call.allocate_output)
        data = allocate(ctypes.addressof(call), index, ctypes.addressof(shape), result.ndim)
        if call.failed:
            break
        _view(data, result.dtype, shape)[...] = result
    return lent


def _is_in_use(lent: Sequence[weakref.ref[Any]]) -> bool:
    return any(array() is not None for array in lent)


def _view(data: int, dtype: DType, sizes: Any) -> Array:
    shape = tuple(sizes)
    if 0 in shape:
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(data)
    return np.ndarray(shape, dtype, memoryview(memory))
