"""Users' operators on the PyOp bridge.

A PyOp's ports have fixed types, and none can be declared once a session exists. So each input is
packed into bytes, one PyOp calls any function on those, and each result is unpacked.
"""

import io
import json
import logging
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes, operator_on
from onnx_ferry.graphs.types.tensor_type import STRING, Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.ops.user import hosting, strings
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.ops.user.launching import Launcher
from onnx_ferry.passes.opsets.stand_ins import raise_opset
from onnx_ferry.runtime import pyop_strings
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
    declare("Pack_string", [STRING, SIZES, SIZES], [_BYTES], None, _guarded(_pack_text, [_NOTHING]))
    failure = [*pyop_strings.split_array(np.empty(0, STRING)), IMPOSSIBLE_SHAPE]
    unpack = _guarded(_unpack_text, failure)
    declare("Unpack_string", [_BYTES], [STRING, SIZES, SIZES], "index", unpack)


def prepare(model: ir.Model) -> None:
    """Give the model the opset that `bind_operator` needs."""
    nodes = (x for x in all_nodes(model.graph) if isinstance(operator_on(x), UserOperator))
    types = (x.dtype for node in nodes for x in (*node.inputs, *node.outputs) if x is not None)
    if model.opset_imports[""] < pyop_strings.OPSET and ir.DataType.STRING in types:
        raise_opset(model, pyop_strings.OPSET)


def bind_operator(node: Node, operator: UserOperator) -> bool:
    inputs = [x.type for x in node.operands]
    if not operator.has_kernel_for(inputs):
        return False
    packed = [_packed(x, f"{operator.op_type}: input {i}") for i, x in enumerate(node.operands)]
    key = str(Launcher(operator).enroll(inputs))
    results = add_pyop("Call", [node.op.Concat(*packed, axis=0)], [_BYTES], key=key)
    for index, old in enumerate(node.outputs):
        name = f"{node.ir.name}: {operator.op_type} failed, as the log says (output {index})"
        node.builder.replace(old, _unpacked(results, index, old.dtype, name))
    return True


def _packed(x: Value, title: str) -> Value:
    if x.dtype == STRING:
        parts = pyop_strings.split_values(x, f"{title} is not valid in UTF-8")
        return add_pyop("Pack_string", parts, [_BYTES])[0]
    x = x.astype(_carried(x.dtype))
    return add_pyop(f"Pack_{x.dtype.name}", [x], [_BYTES])[0]


def _unpacked(results: Sequence[Value], index: int, dtype: DType, name: str) -> Value:
    """By a Reshape of this `name`, which fails if the call has."""
    op = results[0].builder.op
    if dtype == STRING:
        *parts, shape = add_pyop("Unpack_string", results, [STRING, SIZES, SIZES], index=str(index))
        return op.Reshape(pyop_strings.join_values(*parts), shape, name=name, allowzero=1)
    carried = _carried(dtype)
    pair = add_pyop(f"Unpack_{carried.name}", results, [carried, SIZES], index=str(index))
    return op.Reshape(*pair, name=name).astype(dtype)


def _carried(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype in UNSAFE_TYPES else dtype


def _guarded(
    function: Callable[..., Sequence[Array]], failure: Sequence[Array]
) -> Callable[..., Sequence[Array]]:
    def guarded(*arrays: Array, **attributes: str) -> Sequence[Array]:
        try:
            # No bytes at all tell of a failure before.
            has_failed = not arrays[0].size and function not in (_pack, _pack_text)
            return failure if has_failed else function(*arrays, **attributes)
        except BaseException as error:
            _log.error("%s", hosting.error_text(error))
            return failure

    return guarded


def _pack(*arrays: Array) -> list[Array]:
    stream = io.BytesIO()
    for array in arrays:
        if array.dtype == STRING:  # NumPy would pickle them.
            array = np.array(json.dumps([array.shape, [*map(strings.text, array.flat)]]).encode())
        np.save(stream, array.astype(_carried(array.dtype), copy=False), allow_pickle=False)
    return [np.frombuffer(stream.getbuffer(), _BYTES)]


def _pack_text(*parts: Array) -> list[Array]:
    return _pack(pyop_strings.join_arrays(*parts))


def _load(stream: io.BytesIO) -> Array:
    array: Array = np.load(stream)
    if array.dtype.kind != "S":
        return array
    shape, items = json.loads(array.item())
    return np.array(items, STRING).reshape(shape)


def _call(packed: Array, key: str) -> list[Array]:
    hosted, stream = hosting.lookup(int(key)), io.BytesIO(packed.data)
    inputs = [_load(stream).astype(dtype, copy=False) for dtype in hosted.dtypes]
    try:
        return _pack(*hosted.function(inputs))
    except BaseException as error:
        _log.error("%s: %s", hosted.name, hosting.error_text(error))
        return [_NOTHING]


def _unpack(packed: Array, index: str) -> list[Array]:
    stream = io.BytesIO(packed.data)
    *_, array = (_load(stream) for _ in range(int(index) + 1))
    return [np.asarray(array, order="C"), np.array(array.shape, SIZES)]


def _unpack_text(packed: Array, index: str) -> list[Array]:
    array, shape = _unpack(packed, index)
    return [*pyop_strings.split_array(array), shape]
