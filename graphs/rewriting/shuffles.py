"""Fewer reshapes and transposes, for a target that works channels last and pays for each."""

import itertools
import math
from collections.abc import Sequence
from typing import Final

from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.flattening import follows_layer
from onnx_ferry.graphs.rewriting.inspection import (
    bodies_of,
    captured_by,
    input_at,
    integers,
    permutation_of,
)
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.ranks import literal_shape
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.permutations import Perm, channels_first, inverse, permuted
from onnx_ferry.graphs.types.tensor_type import Shape
from onnx_ferry.graphs.value import Value

EXPOSE, SHORTEN = Rewrites(), Rewrites()
"""The first comes before the planner of layouts, and shows it more that cancels."""

_ANY_SIZE: Final = 2**61 - 1
"""A prime that no fixed size shares a factor with, so what holds for it holds for a symbol."""
_TURNED = like.Transpose("x").called("first")
_CUT = like.Transpose(like.Reshape("x", ...).called("cut")).called("turn")


@EXPOSE.add(like.Reshape(_CUT, ...))
def shuffle_channels_last(node: Node, x: Value, cut: Node, turn: Node) -> Value | None:
    """A shuffle of an image's channels or pixels is wrapped in transposes, as a layer is."""
    shapes = [y.type.shape for y in (x, cut.output, node.output)]
    if None in shapes or not x.ndim == node.output.ndim > 3 or not follows_layer(node, x):
        return None
    first = channels_first(x.ndim)
    image, result = (permuted(y.shape, inverse(first)) or () for y in (x, node.output))
    found = _joined(image, first, cut.output.shape, permutation_of(turn.ir) or ())
    found = found and _joined(*found, node.output.shape, inverse(first))
    if not found:
        return None
    return transposed(_moved(transposed(x, inverse(first)), *found, result), first)


@EXPOSE.add("If")
def transpose_in_the_branch(node: Node) -> None:
    """A branch gets its own copy of each transpose whose result it reads."""
    editor = node.builder
    for x in map(editor.lookup, dict.fromkeys(captured_by(node.ir))):
        if (step := node.producer(x)) is None or step.op_type != "Transpose":
            continue
        for body in bodies_of(node.ir):
            uses = [use for use in x.ir.uses() if use.node.graph is body]
            with editor.before(body[0], [*editor.open_graphs, body]):
                own = step.again(*step.operands)[0] if uses else x
            for reader, index in uses:
                editor.replace_input(editor.node(reader), index, own)


@SHORTEN.add(
    *(like.Transpose(like[name](_TURNED, ...).called("cut")) for name in RESHAPES - {"Identity"}),
    like.Transpose(_TURNED),
)
def one_transposition(node: Node, x: Value, first: Node, cut: Node | None = None) -> Value | None:
    """Around a reshape that only splits and joins axes."""
    between = (cut or first).output.type.shape
    if x.type.shape is None or between is None:
        return None
    before, after = (permutation_of(step.ir) or () for step in (first, node))
    found = _joined(x.shape, before, between, after)
    return found and _moved(x, *found, node.output.shape)


def _moved(x: Value, factors: Shape, order: Perm, shape: Shape) -> Value:
    y = transposed(x.reshape(literal_shape(factors) or []), order)
    return y.reshape(literal_shape(shape) or [])


def _joined(shape: Shape, first: Perm, cut: Shape, second: Perm) -> tuple[Shape, Perm] | None:
    """Two transposes with a reshape between, as the factors of `shape` and one order of those."""
    if any(literal_shape(sizes) is None or 0 in sizes for sizes in (shape, cut)):
        return None
    total = math.prod(size if isinstance(size, int) else _ANY_SIZE for size in shape)
    before, after = _ends(permuted(shape, first) or (), total), _ends(cut, total)
    ends = sorted({*before, *after})
    if any(end % start for start, end in itertools.pairwise(ends)) or before[-1] != after[-1]:
        return None

    def factors(own: Sequence[int], order: Perm) -> list[int]:
        return [i for axis in order for i in range(*map(ends.index, own[axis : axis + 2]))]

    stored, wanted = factors(before, inverse(first)), factors(after, second)
    sizes = (ends[index + 1] // ends[index] for index in stored)
    return tuple(n if n % _ANY_SIZE else None for n in sizes), tuple(map(stored.index, wanted))


def _ends(shape: Shape, total: int) -> list[int]:
    """The products of its first 0, 1, 2, ... sizes."""
    rest = total // math.prod(size for size in shape if isinstance(size, int))
    sizes = (size if isinstance(size, int) else rest for size in shape)
    return list(itertools.accumulate(sizes, lambda a, b: a * b, initial=1))


@SHORTEN.add(*ELEMENTWISE - RESHAPES, "DequantizeLinear", "QuantizeLinear")
def before_the_squeeze(node: Node) -> Value | None:
    """So that a squeeze meets the next layer's Unsqueeze, and an activation its layer."""
    varying = [x for x in node.operands if x.type.size != 1]
    steps = [node.producer(x) for x in varying if x.constant is None]
    squeezes = [step for step in steps if step and step.op_type == "Squeeze"]
    if not steps or len(squeezes) < len(steps) or node.output.type.shape is None:
        return None
    axes, ranks = (
        integers(input_at(squeezes[0].ir, 1)),
        {x.ndim for x in varying if x.constant is None},
    )
    is_alike = all(integers(input_at(step.ir, 1)) == axes for step in squeezes)
    if axes is None or not is_alike or ranks != {node.output.ndim}:
        return None
    if len(varying) > 1 and node.op_type in ("DequantizeLinear", "QuantizeLinear"):
        return None
    sources = {step.output: step.operands[0] for step in squeezes}
    for x in (x for x in varying if x.constant is not None):
        sources[x] = node.op.Unsqueeze(
            x.reshape([1] * (node.output.ndim - x.ndim) + [*x.static_shape]), axes
        )
    (y,) = node.again(*(None if x is None else sources.get(x, x) for x in node.inputs))
    return node.op.Squeeze(y, axes)


@SHORTEN.add(like.Unsqueeze(like.Squeeze("x", "dropped"), "added"), shared=True)
def unsqueezed_again(node: Node, x: Value, dropped: Value, added: Value) -> Value | None:
    is_same = dropped.constant is not None and integers(dropped.ir) == integers(added.ir)
    return x if is_same else None
