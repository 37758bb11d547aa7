"""The structs that the two halves of the direct bridge share."""

import hashlib
from typing import Final

from onnx_ferry.ops.compiler.code import Code, Staged
from onnx_ferry.ops.kernels.abi import words

NATIVE_HALF: Final = Staged(f"{__package__}.custom_op")
OLDEST_API: Final = 18
"""The first version of onnxruntime's C API that lends a kernel the session's allocator."""
CUSTOM_OP_VERSION: Final = 16
"""The first version of OrtCustomOp whose callbacks return a status."""

CUSTOM_OP: Final = words(
    # OrtCustomOp, as onnxruntime_c_api.h orders it.
    "version",
    "CreateKernel",
    "GetName",
    "GetExecutionProviderType",
    "GetInputType",
    "GetInputTypeCount",
    "GetOutputType",
    "GetOutputTypeCount",
    "KernelCompute",
    "KernelDestroy",
    "GetInputCharacteristic",
    "GetOutputCharacteristic",
    "GetInputMemoryType",
    "GetVariadicInputMinArity",
    "GetVariadicInputHomogeneity",
    "GetVariadicOutputMinArity",
    "GetVariadicOutputHomogeneity",
    "CreateKernelV2",
    "KernelComputeV2",
    *(f"later_version_{index}" for index in range(13)),
    # Ours.
    "name",
    "api_version",
    "kernels",  # The address of a LINK, which leads to the others.
    "next",  # For `hook`'s list.
)

LINK: Final = words("key", "kernel", "next")


def key_of(kernel: Code) -> int:
    """How a node names its kernel."""
    return int.from_bytes(hashlib.sha256(kernel.symbol.encode()).digest()[:7])


def api_version(release: str) -> int:
    """That of the onnxruntime release "1.N.x" is N. A later major release has more."""
    major, minor = map(int, release.split(".")[:2])
    return 1000 * (major - 1) + minor
