"""The standard Attention node as the nodes that `attention` makes one kernel of."""

from typing import Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.targets.native.elementwise import is_readable

_MASKED: Final = np.finfo(np.float32).min
"""As in onnxruntime, a query whose keys all have no more than this gets zeros."""
_KNOWN: Final = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale"}
_SWAP: Final = [0, 2, 1, 3]


def spell_out_attention(scope: Scope) -> bool:
    nodes = [node for node in scope.nodes() if node.op_type == "Attention" and _is_plain(node)]
    for node in nodes:
        with scope.before(node):
            for old, new in zip(node.outputs, _spelled(node), strict=False):
                if scope.is_needed_beyond(old, ()):
                    scope.editor.replace(old, new)
    scope.editor.remove_unread([])
    return bool(nodes)


def _is_plain(node: Node) -> bool:
    if len(node.inputs) > 6 or len(node.outputs) > 3 or not all(map(is_readable, node.operands)):
        return False
    if any(node.attributes[name] for name in node.ir.attributes.keys() - _KNOWN):
        return False
    mask, others = node.input(3), [x for x in node.operands if x is not node.input(3)]
    if mask is not None and not (mask.dtype in (np.bool_, np.float32) and 2 <= mask.ndim <= 4):
        return False
    if {x.dtype for x in others} != {np.dtype(np.float32)} or len(others) not in (3, 5):
        return False
    q, k, v = (_heads(node, index) for index in range(3))
    if not (q and k and v) or {x.ndim for x in others[3:]} - {4}:
        return False
    is_alike = len({x.ndim for x in others[:3]}) == 1 and q[1] == k[1] and k[0] == v[0]
    return is_alike and q[0] % k[0] == 0 and node.attributes.get("scale", 1) > 0


def _heads(node: Node, index: int) -> tuple[int, ...] | None:
    """How many an input has, and their size."""
    shape, count = (
        node.operands[index].shape,
        node.attributes.get(f"{'kv' if index else 'q'}_num_heads"),
    )
    if len(shape) == 3 and count and isinstance(shape[2], int) and shape[2] % count == 0:
        shape = (None, count, None, shape[2] // count)
    sizes = static(shape[1::2]) if len(shape) == 4 else None
    return sizes if sizes and min(sizes) > 0 else None


def _spelled(node: Node) -> list[Value]:
    op, is_flat, pasts = node.op, node.operands[0].ndim == 3, node.inputs[4:]
    sizes = [_heads(node, index) or () for index in range(3)]
    q, *present = (
        op.Transpose(op.Reshape(x, [0, 0, *own]), perm=_SWAP) if is_flat else x
        for x, own in zip(node.operands, sizes, strict=False)
    )
    if pasts:
        present = [op.Concat(*pair, axis=2) for pair in zip(pasts, present, strict=True)]
    (heads, depth), (groups, _), (_, width) = sizes
    k, v = present
    if groups != heads:
        k, v = (
            op.Reshape(
                op.Expand(op.Unsqueeze(x, [2]), [heads // groups, 1, 1]), [0, heads, -1, size]
            )
            for x, size in ((k, depth), (v, width))
        )
    scores = op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2]))
    scores *= np.float32(node.attributes.get("scale", depth**-0.5))
    if (bias := _bias(node)) is None:
        weights = op.Softmax(scores)
    else:
        is_masked = op.ReduceMin((bias <= _MASKED).astype(np.float32), [-1]) > 0
        weights = op.Where(is_masked, np.float32(0), op.Softmax(scores + bias))
    y = op.MatMul(weights, v)
    y = op.Reshape(op.Transpose(y, perm=_SWAP), [0, 0, heads * width]) if is_flat else y
    return [y, *present]


def _bias(node: Node) -> Value | None:
    op, bias, past, zero = node.op, node.input(3), node.input(4), np.float32(0)
    queries, keys = (axis_size(x, x.ndim - 2) for x in node.operands[:2])
    before = 0 if past is None else axis_size(past, 2)
    if bias is not None:  # A shorter one must not broadcast.
        bias = op.Reshape(bias, node.builder.vector(*[0] * (bias.ndim - 1), keys + before))
        bias = op.Where(bias, zero, _MASKED) if bias.dtype == np.bool_ else bias
    if node.attributes["is_causal"]:
        rows = op.Unsqueeze(op.Range(before, queries + before, 1), [1])
        is_seen = op.Range(0, keys + before, 1) <= rows
        bias = op.Where(is_seen, zero if bias is None else bias, _MASKED)
    return bias
