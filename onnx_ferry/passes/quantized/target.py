"""All that the integer forms need to know of a target."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.sampling import Sampling


@dataclass(frozen=True)
class IntegerTarget:
    """Every target has our integer layers, Rescale, the lookups and int32 arithmetic."""

    has_quantized: Callable[[Node], bool] = lambda node: False
    """Whether it runs this float node straight on quantized tensors, as TensorFlow Lite does. The
    node then stays between its DequantizeLinears and QuantizeLinears."""
    has_bilinear: Callable[[Sampling], bool] = lambda axis: False
    """Whether it interpolates int8 into exact sums along such an axis. Else taps are gathered."""
    averages_by_reciprocal: bool = False
    """IntegerAveragePool's `reciprocal`."""

    def keeps(self, node: Node | None) -> bool:
        if node is None or not self.has_quantized(node):
            return False
        floats = [x for x in node.operands if x.dtype.kind == "f" and x.constant is None]
        results = [y for y in node.outputs if y.dtype.kind == "f"]
        return all(
            (source := node.producer(x)) and source.op_type == "DequantizeLinear" for x in floats
        ) and all(
            {reader.op_type for reader in node.readers(y)} == {"QuantizeLinear"}
            and not y.ir.is_graph_output()
            for y in results
        )
