"""The host that runs a kernel on NumPy arrays, on the calling thread and without the GIL."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.kernels.abi import CALL, MAX_RANK, MESSAGE_BYTES, TENSOR, Launch

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _structure(layout: DType) -> Any:
    fields = [(name, ctypes.c_ssize_t) for name in layout.names or ()]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})


CallStruct, TensorStruct = _structure(CALL), _structure(TENSOR)


def c_words(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(numbers))(*numbers)


def run_kernel(launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Fill `outputs`: new C-order arrays, large enough, that shrink to their true shapes."""
    results, error = invoke(launch, inputs, outputs)
    if error:
        raise error
    for array, (_, shape) in zip(outputs, results, strict=True):
        array.resize(shape, refcheck=False)


def invoke(
    launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array | None], **lent: int
) -> tuple[list[tuple[int, list[int]]], FerryError | None]:
    """Each output's address and shape, and any failure. A kernel may make an output of None.

    `lent` are further fields of the call, from another host.
    """
    call = prepare(launch, inputs, outputs, **lent)
    Entry(address_of(launch.kernel))(ctypes.addressof(call))
    results = [
        (x.data, shape[: x.rank]) for x, shape in zip(call.tensors, call.shapes, strict=True)
    ]
    message = ctypes.string_at(call.message).decode(errors="replace")
    return results[len(inputs) :], FerryError(message) if call.failed else None


def prepare(
    launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array | None], **lent: int
) -> Any:
    """A `CallStruct`, which keeps alive all that it points to."""
    arrays = [*(np.require(x, requirements=["C", "A"]) for x in inputs), *outputs]
    shapes = [c_words([0] * MAX_RANK if x is None else x.shape) for x in arrays]
    tensors = (TensorStruct * len(arrays))()
    for tensor, x, shape in zip(tensors, arrays, shapes, strict=True):
        tensor.shape = ctypes.addressof(shape)
        if x is not None:
            tensor.data, tensor.rank = x.ctypes.data, x.ndim
    parts = {
        "inputs": tensors,
        "parameters": c_words(launch.parameters),
        "callees": c_words([address_of(code) for code in launch.callees]),
        "message": ctypes.create_string_buffer(MESSAGE_BYTES),
    }
    call = CallStruct(**{name: ctypes.addressof(x) for name, x in parts.items()}, **lent)
    call.outputs = call.inputs + len(inputs) * TENSOR.itemsize
    call.input_count, call.output_count = len(inputs), len(outputs)
    call.parameter_count = len(launch.parameters)
    call.tensors, call.shapes, call.kept = tensors, shapes, (arrays, parts)
    return call
