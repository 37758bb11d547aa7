"""Kernels for the standard DFT and STFT, at any size: onnxruntime's are slower and less exact."""

from typing import Final

from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.passes.spectra import as_ours, gives_phases
from onnx_ferry.targets.native.kernels import Verdict, add_kernel, is_left, leave

SPECTRA: Final = Rewrites()

_PHASES: Final = Verdict("its last bit may decide the phase of an empty bin")


@SPECTRA.add("DFT", "STFT")
def place_transform(node: Node) -> Replacement:
    if gives_phases(node):
        leave([node], _PHASES)
    if is_left(node) or (found := as_ours(node)) is None:
        return None
    (operator, inputs), y = found, node.output
    result = TensorType(y.dtype, y.type.shape or (None,) * inputs[0].ndim)
    for x in inputs:
        node.builder.use(x)
    return add_kernel(operator.op_type, operator.launch([result]), inputs, [result], [node])
