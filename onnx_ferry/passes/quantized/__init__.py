"""From a QDQ graph to integer layers, for a target that has no floats.

Each QuantizeLinear is followed back to the DequantizeLinears before it, and what lies between is
built again in integers: a function of one 8-bit tensor as a table, and all else in 32-bit fixed
point. A QDQ graph has no single integer meaning; each result here is nearly always the one that
floats give, and otherwise its neighbour.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.quantized import arithmetic, layers, movement
from onnx_ferry.passes.quantized.fixed import Grid, quantize
from onnx_ferry.passes.quantized.operators import AS_QDQ
from onnx_ferry.passes.quantized.tracing import Tracer, parameters

_RULES: Final = arithmetic.RULES | layers.RULES | movement.RULES
_REASON_KEY: Final = "onnx_ferry.stays_float"
_LAYERS: Final = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_DEQUANTIZED: Final = like.DequantizeLinear("x", ...).called("source")

_QUANTIZATIONS, _LAST_LAYERS = Rewrites(), Rewrites()


def compute_in_integers(model: ir.Model) -> None:
    """Warns of each node that stays float between a dequantization and a quantization."""
    run_passes(model, [AS_QDQ, _QUANTIZATIONS, _LAST_LAYERS])
    _warn_of_floats(Editor(model))


@_QUANTIZATIONS.add("QuantizeLinear")
def quantization(node: Node) -> Value | None:
    x, dtype = node.operands[0], node.output.dtype
    try:
        scale, zero = parameters(node)
        if dtype.kind not in "iu":
            raise FerryError(f"{dtype} is no integer")
        if x.constant is not None:
            return node.builder.constant(quantize(x.constant, scale, zero, dtype))
        if scale.size > 1 or zero.size > 1:
            raise FerryError("its result is quantized by channel")
        return Tracer(node, _RULES).quantized(x, Grid(scale.item(), zero.item(), dtype)).values
    except FerryError as error:
        node.ir.meta[_REASON_KEY] = str(error)
        return None


@_QUANTIZATIONS.add("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
def condition(node: Node) -> Value | None:
    """On one 8-bit tensor."""
    with suppress(FerryError):
        if (column := Tracer(node, _RULES).column(node.output)) is not None:
            flags: Value = TableLookup()(column[1].astype(np.int8), column[0])[0]
            return flags.astype(np.bool_).reshape(node.output.static_shape)
    return None


@_QUANTIZATIONS.add(like.ArgMax(_DEQUANTIZED), like.ArgMin(_DEQUANTIZED), shared=True)
def position(node: Node, x: Value, source: Node) -> Sequence[Value] | None:
    with suppress(FerryError):
        if Tracer(node, _RULES).fixed(source.output).is_uniform:
            return node.again(x)
    return None


@_LAST_LAYERS.add(
    *(like[name](like.DequantizeLinear(), like.DequantizeLinear(), ...) for name in _LAYERS),
    shared=True,
)
def layer_with_a_float_result(node: Node) -> Value | None:
    with suppress(FerryError):
        y = Tracer(node, _RULES).fixed(node.output)
        sums = y.values - np.asarray(y.zero, np.int32)
        scale = np.asarray(y.scale, node.output.dtype)
        axis = int(np.argmax(scale.shape or (1,))) - max(scale.ndim, 1)
        return node.op.DequantizeLinear(sums, scale.squeeze(), axis=axis)
    return None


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
