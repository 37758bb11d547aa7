"""The direct bridge: onnxruntime calls the kernels' machine code on its tensors and threads."""

import ctypes
import logging
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Final

import numpy as np
import onnx_ir as ir
import onnxruntime

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import set_inputs
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops import OPERATORS
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.compiler.code import Code
from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.loader import address_of, immortal
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.arrays import Entry
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.runtime import registrar
from onnx_ferry.runtime.custom_op_layout import (
    CUSTOM_OP,
    LINK,
    NATIVE_HALF,
    OLDEST_API,
    api_version,
    key_of,
)
from onnx_ferry.targets.native.kernels import NODE_TYPES

NODE_PREFIX: Final = "OnnxFerry"
"""The domain may be shared with other people's operators."""
USER_TYPE: Final = "User"
"""The node type for every user's operator, since those may be defined at any time."""

_first_link: Final = immortal(np.array((-(2**63), 0, 0), LINK))
_loaded_keys: set[int] = set()
_collected: ContextVar[dict[int, Code]] = ContextVar("collected")


@cache
def available() -> bool:
    """Whether onnxruntime is new enough, and there is a library to register our ops."""
    try:
        with LOCK:
            registrar.registrar()
    except (OSError, AttributeError) as error:  # A policy may forbid a DLL without a signature.
        logging.getLogger("onnx_ferry.fallbacks").warning("there is no direct bridge: %s", error)
        return False
    return api_version(onnxruntime.__version__) >= OLDEST_API


def install() -> None:
    """Add our custom ops to the library. Call once, before any options load it.

    Their types differ only in name, for profiles and error messages: each runs any kernel.
    """
    for op_type in (*OPERATORS, *NODE_TYPES, USER_TYPE):
        op: Array = immortal(np.zeros((), CUSTOM_OP))
        op["name"] = immortal(np.array(f"{NODE_PREFIX}{op_type}\0".encode())).ctypes.data
        op["api_version"] = api_version(onnxruntime.__version__)
        op["kernels"] = _first_link.ctypes.data
        Entry(address_of(NATIVE_HALF))(op.ctypes.data)
        registrar.registrar().add(ctypes.c_void_p(op.ctypes.data))


def bind_operator(node: Node, operator: FerryOperator, *, standalone: bool = False) -> bool:
    """Unless it must run its portable body."""
    inputs = [x.type for x in node.operands]
    launch_for = operator.standalone_launch if standalone else operator.launch
    if not operator.has_kernel_for(inputs) or (launch := launch_for(inputs)) is None:
        return False
    if isinstance(operator, UserOperator):
        operands = [*node.operands, *map(node.builder.constant, operator.tensors)]
        set_inputs(node.ir, [*map(node.builder.use, operands)])
    bind_launch(node.ir, operator.op_type if operator.domain == DOMAIN else USER_TYPE, launch)
    return True


def bind_launch(node: ir.Node, op_type: str, launch: Launch) -> None:
    """Make `node` run `launch`, whose kernel is then loaded or `collected`."""
    node.domain, node.op_type, node.overload = registrar.DOMAIN, NODE_PREFIX + op_type, ""
    node.meta.pop(OPERATOR_KEY, None)
    node.doc_string = None
    node.attributes.clear()
    node.attributes.add(ir.AttrInt64s("kernels", [*map(provide, launch.codes)]))
    node.attributes.add(ir.AttrInt64s("parameters", launch.parameters))


def provide(kernel: Code) -> int:
    """Load a kernel, or list it if kernels are being `collected`. Returns its key."""
    key = key_of(kernel)
    if (kernels := _collected.get(None)) is None:
        _load(key, kernel)
    else:
        kernels[key] = kernel
    return key


def is_bound(node: ir.Node) -> bool:
    return node.domain == registrar.DOMAIN and node.op_type.startswith(NODE_PREFIX)


def collected() -> AbstractContextManager[dict[int, Code]]:
    """The kernels of the nodes that are bound meanwhile, by key. They are listed, not loaded."""
    return holding(_collected, {})


def _load(key: int, kernel: Code) -> None:
    with LOCK:
        if key not in _loaded_keys:
            link = immortal(np.array((key, address_of(kernel), _first_link["next"]), LINK))
            _first_link["next"] = link.ctypes.data  # Last: another thread may be reading the list.
            _loaded_keys.add(key)
