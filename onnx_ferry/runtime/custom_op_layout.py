"""The struct that the two halves of the direct bridge share."""

from typing import Final

from onnx_ferry.ops.kernels.abi import words

MAX_INPUTS: Final = 8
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
    "loaded_kernels",  # Pairs of a key and an address, up to a zero key.
)
