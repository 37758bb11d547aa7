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
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.qdq import RECORD_QUANTIZATION
from onnx_ferry.graphs.types.families import PRODUCTS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.quantized import arithmetic, layers, movement
from onnx_ferry.passes.quantized.columns import checked_quantization
from onnx_ferry.passes.quantized.fixed import quantize
from onnx_ferry.passes.quantized.operators import AS_QDQ
from onnx_ferry.passes.quantized.target import IntegerTarget
from onnx_ferry.passes.quantized.tracing import Tracer

_RULES: Final = arithmetic.RULES | layers.RULES | movement.RULES
_REASON_KEY: Final = "onnx_ferry.stays_float"
_DEQUANTIZED: Final = like.DequantizeLinear("x", ...).called("source")
_CONDITIONS: Final = "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual".split()


def compute_in_integers(model: ir.Model, target: IntegerTarget) -> None:
    """Warns of each node that stays float between a dequantization and a quantization."""

    def traced(rewrite: Callable[..., Replacement]) -> Callable[..., Replacement]:
        def attempt(node: Node, **captured: object) -> Replacement:
            is_end = node.op_type == "QuantizeLinear"
            if target.keeps(node.producer(node.operands[0]) if is_end else node):
                return None
            try:
                return rewrite(Tracer(node, _RULES, target), node, **captured)
            except FerryError as error:
                node.ir.meta[_REASON_KEY] = str(error) if is_end else None
                return None

        return attempt

    ends, last_layers, source = Rewrites(), Rewrites(), like.DequantizeLinear()
    ends.add("QuantizeLinear")(traced(_quantization))
    ends.add(*_CONDITIONS)(traced(_condition))
    ends.add(like.ArgMax(_DEQUANTIZED), like.ArgMin(_DEQUANTIZED), shared=True)(traced(_position))
    products = (like[name](source, source, ...) for name in PRODUCTS)
    last_layers.add(*products, shared=True)(traced(_layer_with_a_float_result))
    run_passes(model, [AS_QDQ, RECORD_QUANTIZATION, ends, last_layers])
    _warn_of_floats(Editor(model))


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


def _warn_of_floats(editor: Editor) -> None:
    """The reason why a quantization stayed goes back along its operands."""
    floats: list[Node] = []
    dequantized: set[Value] = set()
    for node in map(editor.node, editor.graph.all_nodes()):
        if node.op_type == "DequantizeLinear":
            dequantized.update(node.outputs if node.operands[0].constant is None else ())
        elif dequantized.intersection(node.operands):
            floats.append(node)
            dequantized.update(node.outputs if node.op_type != "QuantizeLinear" else ())
    reasons: dict[Value, str] = {}
    for node in reversed(floats):
        if reason := node.ir.meta.get(_REASON_KEY) or _first(reasons, node.outputs):
            reasons |= dict.fromkeys(dequantized.intersection(node.operands), reason)
    for node in floats:
        if reason := _first(reasons, node.outputs):
            node.warn(f"it stays float: {reason}")


def _first(reasons: dict[Value, str], values: Sequence[Value]) -> str | None:
    return next((reasons[x] for x in values if x in reasons), None)
