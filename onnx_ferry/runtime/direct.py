"""The direct bridge: onnxruntime calls the kernels' machine code on its tensors and threads."""

import ctypes
import threading
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx
from onnxruntime_extensions import default_opset_domain, get_library_path

from onnx_ferry.graphs.types.tensor_type import STRING, Array, TensorType
from onnx_ferry.ops import OPERATORS
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.kernels.abi import Kernel
from onnx_ferry.ops.kernels.arrays import Entry
from onnx_ferry.ops.kernels.loader import address_of
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP, CUSTOM_OP_VERSION

_MAX_KERNELS = 1024
_lock = threading.Lock()
_keys: dict[Kernel, int] = {}


@cache
def available() -> bool:
    """Whether the extensions library exports its hook, which it doesn't on Windows."""
    return hasattr(ctypes.CDLL(get_library_path()), "AddExternalCustomOp")


def install() -> None:
    """Add our custom ops to the library. Call once, before any options load it."""
    add = ctypes.CDLL(get_library_path()).AddExternalCustomOp
    fill = Entry(address_of(Kernel(f"{__package__}.custom_op")))
    for op_type in OPERATORS:  # They differ in name alone, for profiles and error messages.
        name = _node_type(op_type).encode()
        op = _immortal(np.zeros((), CUSTOM_OP))
        op["version"], op["name"] = CUSTOM_OP_VERSION, _immortal(np.array(name + b"\0")).ctypes.data
        op["loaded_kernels"] = _loaded_kernels().ctypes.data
        fill(op.ctypes.data)
        add(ctypes.c_void_p(op.ctypes.data))


def kernel_nodes(
    node: onnx.NodeProto, operator: FerryOperator, inputs: Sequence[TensorType]
) -> list[onnx.NodeProto]:
    """What replaces `node`; nothing if it must run its portable body."""
    if inputs[0].dtype == STRING or (launch := operator.launch(inputs)) is None:
        return []
    bound = onnx.helper.make_node(
        _node_type(operator.op_type),
        node.input,
        node.output,
        node.name,
        domain=default_opset_domain(),
        kernel=_key(launch.kernel),
        parameters=launch.parameters,
    )
    return [bound]


def _node_type(op_type: str) -> str:
    return f"OnnxFerry{op_type}"  # The domain is shared with other people's operators.


def _key(kernel: Kernel) -> int:
    address = address_of(kernel)
    with _lock:
        if kernel not in _keys:
            entry = _loaded_kernels()[len(_keys)]
            entry[1] = address  # First, since another thread may be reading the table.
            entry[0] = _keys[kernel] = zlib.crc32(str(kernel).encode()) + 1
    return _keys[kernel]


@cache
def _loaded_kernels() -> Array:
    return _immortal(np.zeros((_MAX_KERNELS + 1, 2), np.int64))


def _immortal(memory: Array) -> Array:
    """Make `memory` outlive the interpreter, as the library's references to it do."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return memory
