"""Users' operators on the PyOp bridge.

A PyOp's ports have fixed types, and none can be declared once a session exists. So each input is
packed into bytes, one PyOp calls any function on those, and each result is unpacked.
"""

import io
import logging
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
import onnx
from onnx.helper import make_node

from onnx_ferry.graphs.types.tensor_type import (
    Array,
    DType,
    TensorType,
    element_code,
)
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.ops.user import hosting
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.ops.user.launching import Launcher
from onnx_ferry.runtime.pyop_ports import DOMAIN, IMPOSSIBLE_SHAPE, UNSAFE_TYPES, declare

_BYTES, _SIZES = np.dtype(np.uint8), np.dtype(np.int64)
_NOTHING: Final = np.empty(0, _BYTES)

_log = logging.getLogger("onnx_ferry")


def install() -> None:
    declare("Call", [_BYTES], [_BYTES], "key", _guarded(_call, [_NOTHING]))
    for dtype in (x for x in ELEMENT_TYPES if x not in UNSAFE_TYPES):
        declare(f"Pack_{dtype.name}", [dtype], [_BYTES], None, _guarded(_pack, [_NOTHING]))
        unpack = _guarded(_unpack, [np.empty(0, dtype), IMPOSSIBLE_SHAPE])
        declare(f"Unpack_{dtype.name}", [_BYTES], [dtype, _SIZES], "index", unpack)


def kernel_nodes(
    node: onnx.NodeProto, operator: UserOperator, inputs: Sequence[TensorType]
) -> list[onnx.NodeProto]:
    if not operator.has_kernel_for(inputs):
        return []
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *sources: str, domain: str = "", count: int = 1, **more: Any) -> Any:
        names = [f"{node.output[0]}/pyop/{len(nodes)}:{index}" for index in range(count)]
        nodes.append(make_node(op_type, sources, names, domain=domain, **more))
        return names if count > 1 else names[0]

    def cast(source: str, old: DType, new: DType) -> Any:
        return source if old == new else add("Cast", source, to=element_code(new))

    packed = [
        add(f"Pack_{_carried(x.dtype).name}", cast(name, x.dtype, _carried(x.dtype)), domain=DOMAIN)
        for name, x in zip(node.input, inputs, strict=True)
    ]
    key = str(Launcher(operator).enroll(inputs))
    results = add("Call", add("Concat", *packed, axis=0), domain=DOMAIN, name=node.name, key=key)
    for index, (target, result) in enumerate(zip(node.output, operator.infer(inputs), strict=True)):
        dtype = _carried(result.dtype)
        pair = add(f"Unpack_{dtype.name}", results, domain=DOMAIN, count=2, index=str(index))
        name = f"{node.name}: {operator.op_type} failed, as the log says (output {index})"
        cast(add("Reshape", *pair, name=name), dtype, result.dtype)
        nodes[-1].output[0] = target
    return nodes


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
    return [np.asarray(array, order="C"), np.array(array.shape, _SIZES)]
