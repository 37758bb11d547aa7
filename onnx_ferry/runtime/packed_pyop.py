"""Users' operators on the PyOp bridge.

A PyOp's ports have fixed types, and none can be declared once a session exists. So each input is
packed into bytes, one PyOp calls any function on those, and each result is unpacked.
"""

import io
import logging
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.ops.user import hosting
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.ops.user.launching import Launcher
from onnx_ferry.runtime.pyop_ports import IMPOSSIBLE_SHAPE, SIZES, UNSAFE_TYPES, add_pyop, declare

_BYTES: Final = np.dtype(np.uint8)
_NOTHING: Final = np.empty(0, _BYTES)

_log = logging.getLogger("onnx_ferry")


def install() -> None:
    declare("Call", [_BYTES], [_BYTES], "key", _guarded(_call, [_NOTHING]))
    for dtype in (x for x in ELEMENT_TYPES if x not in UNSAFE_TYPES):
        declare(f"Pack_{dtype.name}", [dtype], [_BYTES], None, _guarded(_pack, [_NOTHING]))
        unpack = _guarded(_unpack, [np.empty(0, dtype), IMPOSSIBLE_SHAPE])
        declare(f"Unpack_{dtype.name}", [_BYTES], [dtype, SIZES], "index", unpack)


def bind_operator(node: Node, operator: UserOperator) -> bool:
    inputs = [x.type for x in node.operands]
    if not operator.has_kernel_for(inputs):
        return False
    carried = (x.astype(_carried(x.dtype)) for x in node.operands)
    packed = [add_pyop(f"Pack_{x.dtype.name}", [x], [_BYTES])[0] for x in carried]
    key = str(Launcher(operator).enroll(inputs))
    results = add_pyop("Call", [node.op.Concat(*packed, axis=0)], [_BYTES], key=key)
    for index, old in enumerate(node.outputs):
        dtype = _carried(old.dtype)
        pair = add_pyop(f"Unpack_{dtype.name}", results, [dtype, SIZES], index=str(index))
        name = f"{node.ir.name}: {operator.op_type} failed, as the log says (output {index})"
        node.builder.replace(old, node.op.Reshape(*pair, name=name).astype(old.dtype))
    return True


def _carried(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype in UNSAFE_TYPES else dtype


def _guarded(
    function: Callable[..., Sequence[Array]], failure: Sequence[Array]
) -> Callable[..., Sequence[Array]]:
    def guarded(array: Array, **attributes: str) -> Sequence[Array]:
        try:
            # No bytes at all tell of a failure before.
            return function(array, **attributes) if array.size or function is _pack else failure
        except BaseException as error:
            _log.error("%s", hosting.error_text(error))
            return failure

    return guarded


def _pack(*arrays: Array) -> list[Array]:
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array.astype(_carried(array.dtype), copy=False), allow_pickle=False)
    return [np.frombuffer(stream.getbuffer(), _BYTES)]


def _call(packed: Array, key: str) -> list[Array]:
    hosted, stream = hosting.lookup(int(key)), io.BytesIO(packed.data)
    inputs = [np.load(stream).astype(dtype, copy=False) for dtype in hosted.dtypes]
    try:
        return _pack(*hosted.function(inputs))
    except BaseException as error:
        _log.error("%s: %s", hosted.name, hosting.error_text(error))
        return [_NOTHING]


def _unpack(packed: Array, index: str) -> list[Array]:
    stream = io.BytesIO(packed.data)
    *_, array = (np.load(stream) for _ in range(int(index) + 1))
    return [np.asarray(array, order="C"), np.array(array.shape, SIZES)]
