"""Shortening the arithmetic on shapes that exporters put between layers.

A tensor that a Shape node reads must reach memory, and a Reshape to a computed target hides sizes
from what follows. Where only an empty tensor makes a Reshape fail, it may now succeed.
"""

import math
from collections.abc import Callable
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Pattern, captures, constant, like
from onnx_ferry.graphs.rewriting.propagation import prove_types
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types import shape_arithmetic
from onnx_ferry.graphs.types.tensor_type import Shape, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.targets.native.views import converted, data_of, is_conversion

_ON_SIZES: Final = frozenset(
    "Cast Concat Gather Identity Mul Reshape Shape Size Slice Squeeze Unsqueeze Where".split()
)
_FLAT_PRODUCT: Final = like.Reshape(
    like.Gemm(
        like.Reshape("x", "flat"),
        constant("weights"),
        constant("bias"),
        alpha=1.0,
        beta=1.0,
        transA=0,
        transB=0,
    ),
    "target",
)
_FLAT_TRANSPOSE: Final = like.Reshape(
    like.Transpose(like.Reshape("x", "flat"), perm=[0, 2, 1]), "target"
)


class ShortenSizes(ir.passes.InPlacePass):
    """It reports no change: without a kernel, onnxruntime may as well have the model as it came."""

    def __init__(self, *earlier: Callable[[Scope], bool]) -> None:
        """Those edit a graph first, and leave new sizes to be proven."""
        self._earlier = earlier

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if EachGraph(*self._earlier, _keep_leading_axes)(model).modified:
            for value, known in prove_types(model).values.items():
                if known.is_tensor:
                    set_type(value, known.type)
        EachGraph(_reuse_sizes)(model)
        return ir.passes.PassResult(model, modified=False)


def _follow_sizes(scope: Scope) -> list[Node]:
    """Note the entries of each vector of sizes. Gives the nodes that may be such, or reshape."""
    nodes = [x for x in scope.nodes() if x.op_type in _ON_SIZES and x.is_typed]
    for node in (x for x in nodes if x.output.is_tensor and x.output.dtype.kind == "i"):
        if node.operands[0].type.shape != () or node.op_type not in ("Shape", "Size"):
            arguments = node.op_type or "", node.inputs, node.attributes, node.output.type
            node.output.dims = shape_arithmetic.contents(*arguments)
    return nodes


def _entries(value: Value) -> Shape:
    known = value.constant if value.dims is None else value.dims
    return () if known is None else tuple(known.ravel().tolist())


def _keep_leading_axes(scope: Scope) -> bool:
    """Where they are flattened for one node, and then restored."""
    changed = False
    for node in (x for x in _follow_sizes(scope) if x.op_type == "Reshape"):
        for pattern, rewrite in _REWRITES:
            found = captures(pattern, node, node.output)
            if found and found["x"].type.shape and scope.sole_reader(node.operands[0]):
                with scope.before(node):
                    if (new := rewrite(node, **found)) is not None:
                        scope.editor.replace(node.output, new)
                        changed = True
                        break
    scope.editor.remove_unread([])
    return changed


def _product(
    node: Node, x: Value, flat: Value, weights: Value, bias: Value, target: Value
) -> Value | None:
    terms, wanted = weights.shape[0], _entries(target)
    if x.dtype != np.float32 or bias.ndim != 1 or _entries(flat) != (-1, terms) or 0 in wanted:
        return None
    rows = len(wanted) - 1
    if not 1 < rows < x.ndim or math.prod(static(x.shape[rows:]) or (0,)) != terms:
        return None
    x = x if rows == x.ndim - 1 else node.op.Reshape(x, [*[0] * rows, terms])
    return node.again(node.op.MatMul(x, weights) + bias, target)[0]


def _transposition(node: Node, x: Value, flat: Value, target: Value) -> Value | None:
    if x.ndim < 4 or None in x.shape or 0 in x.shape:
        return None
    *batch, rows, columns = x.shape
    if _entries(flat) != (-1, rows, columns) or _entries(target) != (*batch, columns, rows):
        return None
    return node.op.Transpose(x, perm=[*range(len(batch)), x.ndim - 1, x.ndim - 2])


def _softmax(node: Node, x: Value, target: Value) -> Value | None:
    """As onnx's version converter writes one, and perhaps quantized since."""
    steps: list[Node] = []
    while (step := node.producer(x)) and len(x.ir.uses()) == 1 and step.op_type != "Flatten":
        is_softmax = step.op_type == "Softmax" and step.attributes["axis"] in (-1, 1)
        if not (is_softmax or is_conversion(step)):
            return None
        steps.insert(0, step)
        x = data_of(step)
    if step is None or step.op_type != "Flatten":
        return None
    x = step.operands[0]
    if not x.type.shape or None in x.shape or step.attributes["axis"] not in (-1, x.ndim - 1):
        return None
    if _entries(target) != x.shape:
        return None
    for step in steps:
        x = step.again(x, axis=-1)[0] if step.op_type == "Softmax" else converted(x, step)
    return x


_REWRITES: Final[list[tuple[Pattern, Callable[..., Value | None]]]] = [
    (_FLAT_PRODUCT, _product),
    (_FLAT_TRANSPOSE, _transposition),
    (like.Reshape("x", "target"), _softmax),
]


def _reuse_sizes(scope: Scope) -> bool:
    """Each vector of sizes is computed once, and none where a Reshape can copy its input's."""
    editor, first = scope.editor, dict[object, Value]()
    for node in _follow_sizes(scope):
        y = node.output
        if y.ir.is_graph_output() or not y.is_tensor:
            continue
        if y.dims is not None and None not in (sizes := _entries(y)):
            if (earlier := first.setdefault((y.type, sizes), y)) is not y:
                with scope.before(node):
                    editor.replace(y, earlier)
        elif node.op_type == "Reshape" and node.operands[0].type.shape is not None:
            with scope.before(node):
                if (new := _plain_reshape(node)) is not None:
                    editor.replace(y, new)
    editor.remove_unread([])
    return False


def _plain_reshape(node: Node) -> Value | None:
    (x, target), shape = node.operands, node.output.type.shape
    wanted = _entries(target)
    if not wanted or None in wanted or shape is None:
        return None
    if x.shape == shape and None not in shape:
        return x
    if target.dims is None or (0 in wanted and node.attributes["allowzero"]):
        return None
    copies = [
        0 if isinstance(size, str) and x.shape[axis : axis + 1] == (size,) else size
        for axis, size in enumerate(wanted)
    ]
    if (numbers := static(copies)) is None:
        return None
    known = (
        new if old == -1 and isinstance(new, int) and new else old
        for old, new in zip(numbers, shape, strict=True)
    )
    return node.op.Reshape(x, [*known])
