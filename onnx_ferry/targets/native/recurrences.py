"""LSTM and GRU: one matrix product for the inputs of all steps, and a kernel for the steps."""

from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.ops.kernels.abi import launch
from onnx_ferry.ops.kernels.transformers.layouts import panel_width
from onnx_ferry.targets.native.costs import recurrence_pays
from onnx_ferry.targets.native.elementwise import is_readable, may_round
from onnx_ferry.targets.native.kernels import add_kernel, is_left, replace

CELLS: Final[dict[str | None, list[str]]] = {
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}
"""With the activations that the kernel has."""


def fuse_recurrences(scope: Scope) -> bool:
    cells = [x for x in scope.nodes() if x.op_type in CELLS and _is_plain(x) and recurrence_pays(x)]
    for node in cells:
        with scope.before(node):
            _add_kernel(scope, node)
    return bool(cells)


def _is_plain(node: Node) -> bool:
    """As PyTorch and Keras write them, with weights of the right shapes."""
    if is_left(node) or not all(is_readable(x) and x.dtype == np.float32 for x in node.operands):
        return False
    x, (w, r, bias), settings = node.operands[0], map(node.constant, (1, 2, 3)), node.attributes
    if w is None or r is None or (bias is None) != (node.input(3) is None) or len(node.inputs) > 7:
        return False
    sides, hidden = 1 + (settings["direction"] == "bidirectional"), settings.get("hidden_size", 0)
    rows, usual = (len(CELLS[node.op_type]) + 1) * hidden, CELLS[node.op_type] * sides
    if x.ndim != 3 or (w.shape, r.shape) != ((sides, rows, x.shape[2]), (sides, rows, hidden)):
        return False
    if (bias is not None and bias.shape != (sides, 2 * rows)) or hidden < 1:
        return False
    if node.op_type == "LSTM" and node.input(5) is None and node.input(6) is not None:
        return False
    return (
        [name.lower() for name in settings.get("activations", usual)] == usual
        and settings["direction"] in ("bidirectional", "forward", "reverse")
        and settings.get("linear_before_reset", 1) == 1
        and not ("clip" in settings or settings.get("input_forget") or settings.get("layout"))
        and may_round(node)
    )


def _add_kernel(scope: Scope, node: Node) -> None:
    x, (w, r, bias), is_lstm = (
        node.operands[0],
        map(node.constant, (1, 2, 3)),
        node.op_type == "LSTM",
    )
    assert w is not None
    assert r is not None
    (sides, rows, hidden), width = r.shape, panel_width()
    bias = np.zeros((sides, 2 * rows), np.float32) if bias is None else bias

    def filled(array: Array) -> Array:
        """As [sides, gates, units, terms]."""
        gates = array.reshape(sides, rows // hidden, hidden, -1)
        return np.pad(gates, [(0, 0), (0, 0), (0, -hidden % width), (0, 0)])

    outer, inner = filled(bias[:, :rows]), filled(bias[:, rows:])
    joined = slice(None if is_lstm else 2)  # A GRU's reset gate multiplies the last one.
    outer[:, joined] += inner[:, joined]
    shares = node.op.MatMul(x, filled(w).reshape(-1, w.shape[2]).T) + outer.ravel()
    panels = filled(r).reshape(-1, width, hidden).swapaxes(1, 2).copy()
    states = [state for state in node.inputs[5:] if state is not None]
    inputs = [
        shares,
        panels,
        inner[:, -1].copy(),
        *(y if y.constant is None else y.constant for y in states),
    ]
    steps, batch, _ = x.shape
    shapes = [(steps, sides, batch, hidden), *[(sides, batch, hidden)] * (1 + is_lstm)]
    types = [TensorType(x.dtype, shape) for shape in shapes]
    is_reversed = node.attributes["direction"] == "reverse"
    kernel = launch("transformers.recurrence", (is_lstm,), hidden, sides, is_reversed)
    results = add_kernel("Layer", kernel, inputs, types, [node], (shares.type.size or 0) * hidden)
    read = {
        y: new
        for y, new in zip(node.outputs, results, strict=False)
        if scope.is_needed_beyond(y, ())
    }
    replace(scope.editor, read.keys(), read.values())
