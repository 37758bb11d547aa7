"""The nodes that a region can take: element-wise ones, reshapes, and reductions."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, static
from onnx_ferry.ops.compiler.types import f32, f64, i32, i64
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.programs import Combination
from onnx_ferry.passes.fusion.meanings import decides_integers, leaf, term_of
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.terms import TYPES, Term

_REDUCTIONS: Final[dict[str, Combination]] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "add",
}
_MOST_NORMALIZED: Final = 1 << 15
"""Beyond this many elements, onnxruntime's single pass over each row beats our three."""


@dataclass(eq=False)
class Piece:
    node: Node
    term: Term
    shape: Shape
    """Of the elements that `term` gives."""
    reduction: Combination | None = None
    axes: frozenset[int] = frozenset()
    keeps_axes: bool = True

    @property
    def output(self) -> str:
        return self.node.outputs[0]

    @property
    def is_reshape(self) -> bool:
        return self.node.op_type == "Reshape"


def piece_of(plan: Plan, node: Node) -> Piece | None:
    if (term := term_of(plan, node)) is not None:
        return Piece(node, term, plan.shape(node.outputs[0]) or ())
    if (
        not node.inputs
        or not _is_varying(plan, node.inputs[0])
        or node.outputs[0] not in plan.types
    ):
        return None
    if node.op_type in _REDUCTIONS:
        return _reduction(plan, node, leaf(plan, node.inputs[0]))
    if not plan.is_fixed_reshape(node):
        return None
    if node.inputs[0] in plan.ranges:
        plan.ranges[node.outputs[0]] = plan.ranges[node.inputs[0]]
    return Piece(node, leaf(plan, node.inputs[0]), plan.shape(node.outputs[0]) or ())


def _is_varying(plan: Plan, name: str) -> bool:
    typed = plan.shape(name) is not None and plan.types[name].dtype in TYPES
    return typed and not plan.is_folded(name)


def _reduction(plan: Plan, node: Node, x: Term) -> Piece | None:
    shape, op = plan.shape(node.inputs[0]) or (), _REDUCTIONS[node.op_type]
    listed = plan.constant(node.inputs[1]) if any(node.inputs[1:]) else node.attributes.get("axes")
    if listed is None and any(node.inputs[1:]):
        return None
    listed = [] if listed is None else np.ravel(listed).tolist()
    if not listed and node.attributes.get("noop_with_empty_axes"):
        return None
    if not 0 < len(shape) < MAX_RANK or not all(
        -len(shape) <= axis < len(shape) for axis in listed
    ):
        return None
    axes = frozenset(axis % len(shape) for axis in listed or range(len(shape)))
    sizes = static([shape[axis] for axis in axes])
    count = None if sizes is None else math.prod(sizes)
    if x.type in (f32, f64):
        if op in ("add", "mean") and decides_integers(plan, node.outputs[0]):
            return None
    elif op == "mean" or x.type.kind not in "iu":
        return None
    elif op == "add":  # onnxruntime saturates a sum, and rounds one beyond 2**53.
        if not count or x.magnitude * count >= min(x.type.limits[1], 2**53):
            return None
        plan.ranges[node.outputs[0]] = x.low * count, x.high * count
    elif count:
        plan.ranges[node.outputs[0]] = x.low, x.high
    return Piece(node, x, shape, op, axes, bool(node.attributes.get("keepdims", 1)))


def expansion_of(plan: Plan, node: Node) -> tuple[list[Node], list[Piece]] | None:
    """Nodes that end with this one, and pieces of our own that compute the same."""
    if node.op_type == "Floor":
        return _binary_logarithm(plan, node)
    if node.op_type not in ("Softmax", "LayerNormalization") or any(node.outputs[1:]):
        return None
    operands = list(filter(None, node.inputs))
    if not all(name in plan.types and plan.shape(name) is not None for name in operands):
        return None
    x, axis = plan.types[operands[0]], node.attributes.get("axis", -1)
    rank = len(x.shape or ())
    if (
        x.dtype != np.float32
        or not 0 < (x.size or 0) <= _MOST_NORMALIZED
        or not -rank <= axis < rank
    ):
        return None
    if plan.is_folded(operands[0]) or decides_integers(plan, node.outputs[0]):
        return None
    for other in (plan.types[name] for name in operands[1:]):
        sizes = other.shape or ()
        if other.dtype != x.dtype or (x.shape or ())[rank - len(sizes) :] != sizes:
            return None
    last = axis % rank + 1 if node.op_type == "Softmax" else rank
    steps = _Steps(plan, node, x, frozenset(range(axis % rank, last)))
    (_softmax if node.op_type == "Softmax" else _layer_normalization)(
        steps, *(leaf(plan, name) for name in operands)
    )
    return [node], steps.pieces


class _Steps:
    def __init__(self, plan: Plan, node: Node, type: TensorType, axes: frozenset[int]) -> None:
        self._plan, self.node, self._type, self._axes = plan, node, type, axes
        self.pieces: list[Piece] = []

    def add(self, term: Term, reduction: Combination | None = None, output: str = "") -> Term:
        axes, shape = self._axes if reduction else frozenset(), self._type.shape or ()
        reduced = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        name = output or self._plan.add_tensor(TensorType(self._type.dtype, reduced))
        inputs = [x.leaf for x in term.leaves() if x.op == "tensor"]
        node = Node("step", inputs, [name], f"{self.node.name or self.node.op_type} giving {name}")
        self.pieces.append(Piece(node, term, shape, reduction, axes))
        return Term("tensor", term.type, leaf=name)


def _softmax(steps: _Steps, x: Term) -> None:
    powers = steps.add((x - steps.add(x, "max")).apply("exp"))
    steps.add(powers * (1.0 / steps.add(powers, "add")), output=steps.node.outputs[0])


def _layer_normalization(steps: _Steps, x: Term, scale: Term, bias: Term | None = None) -> None:
    centered = x - steps.add(x, "mean")
    variance = steps.add(centered * centered, "mean")
    epsilon = np.float32(steps.node.attributes.get("epsilon", 1e-5))
    y = centered * (1.0 / (variance + epsilon).apply("sqrt")) * scale
    steps.add(y if bias is None else y + bias, output=steps.node.outputs[0])


def _binary_logarithm(plan: Plan, floor: Node) -> tuple[list[Node], list[Piece]] | None:
    """`Floor(Log(n + 0.75) / log(2))` counts a uint32's bits. It is a double's exponent."""
    chain = [floor]
    for op_type, number in (("Div", math.log(2)), ("Log", None), ("Add", 0.75), ("Cast", None)):
        node = plan.producer(chain[-1].inputs[0])
        if not node or node.op_type != op_type or not plan.only_reader(node.outputs[0]):
            return None
        if number and (
            (given := plan.constant(node.inputs[-1])) is None or given.tolist() != number
        ):
            return None
        chain.append(node)
    x, whole = (plan.types.get(name) for name in (chain[2].inputs[0], chain[4].inputs[0]))
    if not (x and whole and x.dtype == np.float64 and whole.dtype == np.uint32):
        return None
    if not _is_varying(plan, chain[2].inputs[0]) or floor.outputs[0] not in plan.types:
        return None
    steps, bits = _Steps(plan, floor, x, frozenset()), leaf(plan, chain[2].inputs[0])
    exponent = (bits.apply("view", type=i64) >> 52).to(i32) - 1023
    steps.add(exponent.to(f64), output=floor.outputs[0])
    return chain[:3], steps.pieces
