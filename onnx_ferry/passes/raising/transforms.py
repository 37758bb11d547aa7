"""A DFT or an STFT that onnxruntime would compute badly. Sessions take the others as they are."""

from onnx_ferry.graphs.legal.spectra import needs_repair
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.ops.spectral.fourier import Fourier, with_fixed_size
from onnx_ferry.passes.raising.judge import Judge, add_ours
from onnx_ferry.passes.spectra import as_ours, gives_phases


def transform(node: Node, judge: Judge) -> Replacement:
    if gives_phases(node) or (found := as_ours(node)) is None or not needs_repair(node):
        return None
    operator, inputs = found
    if len(inputs) > len(operator.input_ports) or not judge.accepts(node, operator, inputs):
        return None
    (y,), length = add_ours(node, operator, inputs), inputs[1].constant
    if isinstance(operator, Fourier) and length is not None:
        return with_fixed_size(y, operator.axis, operator.count(int(length)))
    return y
