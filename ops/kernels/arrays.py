"""The host that runs a kernel on NumPy arrays, on the calling thread and without the GIL."""

import ctypes
from collections.abc import Sequence

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR, Launch

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_kernel(launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Fill `outputs`: new C-order arrays, large enough, that shrink to their true shapes."""
    arrays = [*(np.require(x, requirements=["C", "A"]) for x in inputs), *outputs]
    shapes = [np.array(x.shape, np.int64) for x in arrays]
    tensors = np.array(
        [
            (x.ctypes.data, x.ndim, shape.ctypes.data)
            for x, shape in zip(arrays, shapes, strict=True)
        ],
        TENSOR,
    )
    parameters = np.array(launch.parameters, np.int64)
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    call = np.zeros((), CALL)
    call["inputs"], call["input_count"] = tensors.ctypes.data, len(inputs)
    call["outputs"], call["output_count"] = tensors[len(inputs) :].ctypes.data, len(outputs)
    call["parameters"], call["parameter_count"] = parameters.ctypes.data, len(parameters)
    callees = np.array([address_of(code) for code in launch.callees], np.int64)
    call["callees"] = callees.ctypes.data
    call["message"] = ctypes.addressof(message)
    Entry(address_of(launch.kernel))(call.ctypes.data)
    if call["failed"]:
        raise FerryError(message.value.decode())
    for array, shape in zip(outputs, shapes[len(inputs) :], strict=True):
        array.resize(shape.tolist(), refcheck=False)
