"""Running a staged function on arrays."""

import ctypes
import itertools

import numpy as np

from onnx_ferry.ops.compiler.code import Compiled
from onnx_ferry.ops.compiler.codegen import compile_module
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import default_processor
from onnx_ferry.ops.compiler.types import Type, address

_numbers = itertools.count()


def compiled(body, *types, processor=None):
    """A C function of pointers to elements of `types`."""
    symbol = f"test_{next(_numbers)}"

    def stage():
        def function(*addresses):
            body(*map(Pointer, addresses, types))

        c_function(function, *[address] * len(types), export=symbol)

    return Compiled(symbol, compile_module(stage, processor or default_processor()))


def execute(body, *arrays, processor=None):
    """Run `body` on a pointer to each array. Returns the last array."""
    code = compiled(body, *(Type.of(np.dtype(x.dtype)) for x in arrays), processor=processor)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address_of(code))
    function(*(x.ctypes.data for x in arrays))
    return arrays[-1]
