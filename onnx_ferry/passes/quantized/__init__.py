"""From a QDQ graph to integer layers, for a target that computes in integers.

Each QuantizeLinear is followed back to the DequantizeLinears before it, and what lies between is
built again in integers: a function of one 8-bit tensor as a table, and all else in 32-bit fixed
point. A QDQ graph has no single integer meaning; each result here is nearly always the one that
floats give, and otherwise its neighbour.
"""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites, run_passes
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.qdq import RECORD_QUANTIZATION
from onnx_ferry.graphs.types.families import PRODUCTS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.quantized import arithmetic, layers, movement
from onnx_ferry.passes.quantized.columns import checked_quantization
from onnx_ferry.passes.quantized.fixed import quantize
from onnx_ferry.passes.quantized.floats import REASON_KEY, warn_of_floats
from onnx_ferry.passes.quantized.operators import AS_QDQ
from onnx_ferry.passes.quantized.target import IntegerTarget
from onnx_ferry.passes.quantized.tracing import Tracer

_RULES: Final = arithmetic.RULES | layers.RULES | movement.RULES
_DEQUANTIZED: Final = like.DequantizeLinear("x", ...).called("source")
_CONDITIONS: Final = "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual".split()


def compute_in_integers(model: ir.Model, target: IntegerTarget) -> None:
    """Warns of all that stays float."""

    def traced(rewrite: Callable[..., Replacement]) -> Callable[..., Replacement]:
        def attempt(node: Node, **captured: object) -> Replacement:
            is_end = node.op_type == "QuantizeLinear"
            if target.keeps(node.producer(node.operands[0]) if is_end else node):
                return None
            try:
                return rewrite(Tracer(node, _RULES, target), node, **captured)
            except FerryError as error:
                node.ir.meta[REASON_KEY] = str(error) if is_end else None
                return None

        return attempt

    ends, last_layers, source = Rewrites(), Rewrites(), like.DequantizeLinear()
    ends.add("QuantizeLinear")(traced(_quantization))
    ends.add(*_CONDITIONS)(traced(_condition))
    ends.add(like.ArgMax(_DEQUANTIZED), like.ArgMin(_DEQUANTIZED), shared=True)(traced(_position))
    products = (like[name](source, source, ...) for name in PRODUCTS)
    last_layers.add(*products, shared=True)(traced(_layer_with_a_float_result))
    run_passes(model, [AS_QDQ, RECORD_QUANTIZATION, ends, last_layers])
    warn_of_floats(model, target.keeps)


def _quantization(tracer: Tracer, node: Node) -> Value:
    x, grid = node.operands[0], checked_quantization(node)
    if grid.dtype.kind not in "iu":
        raise FerryError(f"{grid.dtype} is no integer")
    if x.constant is not None:
        return node.builder.constant(quantize(x.constant, grid))
    if grid.channels > 1:
        raise FerryError("its result is quantized by channel")
    return tracer.quantized(x, grid).values


def _condition(tracer: Tracer, node: Node) -> Value | None:
    """On one 8-bit tensor."""
    if (column := tracer.column(node.output)) is None:
        return None
    flags: Value = TableLookup()(column[1].astype(np.int8), column[0])[0]
    return flags.astype(np.bool_).reshape(node.output.static_shape)


def _position(tracer: Tracer, node: Node, x: Value, source: Node) -> Sequence[Value] | None:
    return node.again(x) if tracer.fixed(source.output).is_uniform else None


def _layer_with_a_float_result(tracer: Tracer, node: Node) -> Value:
    y = tracer.fixed(node.output)
    sums, scale = y.values - y.zero.astype(np.int32), y.scale.astype(node.output.dtype)
    return node.op.DequantizeLinear(sums, scale.squeeze(), axis=-max(scale.ndim, 1))
