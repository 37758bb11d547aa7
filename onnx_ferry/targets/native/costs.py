"""The cost model: of all that we can compile, what beats onnxruntime?

The unit is the time of one product of floats in a convolution. The figures were measured with AVX2.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.commuting import commutation
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, permutation_of
from onnx_ferry.graphs.rewriting.propagation import fixed_turns
from onnx_ferry.graphs.rewriting.scopes import Scope, scopes_of
from onnx_ferry.graphs.types.families import PRODUCTS
from onnx_ferry.graphs.types.permutations import channels_first
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32
from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.geometry import likely_shape
from onnx_ferry.ops.kernels.layers.launches import Product
from onnx_ferry.ops.kernels.layers.winograd_launches import fastest
from onnx_ferry.targets.native.kernels import FOLDED, Kernel, Verdict, is_folded, is_left, leave
from onnx_ferry.targets.native.layers.products import Selection

_NODE: Final = 1 << 15
"""What onnxruntime spends on a node, however small."""
_PASS: Final = 6
"""Reading and writing an element."""
_ELEMENT: Final = 32
"""An element of one of onnxruntime's element-wise nodes."""
_LEAST_FOR_LAYERS: Final = 4 * _NODE
_LEAST_FOR_REGIONS: Final = 24 * _NODE
_LARGE_PRODUCT: Final = 1 << 19
_BLOCKED_OUTPUT: Final = 5
"""What its pointwise convolutions spend on each result, beyond ours."""

_SYMBOLIC_SIZE: Final = 1 << 14
_LIKELY_TURNS, _MOST_TURNS = 4, 32
_MOST_HIDDEN, _LEAST_STEPS = 256, 4
_MOST_NORMALIZED: Final = 1 << 15
_MOST_MOVED_BYTES: Final = 1 << 18
_MOST_TURN_BYTES: Final = 1 << 14
_MOST_LOOP_WORK: Final = 1 << 28
"""A kernel can't see `RunOptions.terminate`, so it must end soon."""

_STAY_BLOCKED: Final = frozenset(
    "Add BatchNormalization Clip Concat HardSigmoid LeakyRelu Relu Sigmoid Tanh".split()
)
"""For other nodes onnxruntime leaves its blocked layout and returns, which makes three passes."""
_KEEP_BLOCKS: Final = frozenset(
    """
    Add AveragePool BatchNormalization Concat GlobalAveragePool GlobalMaxPool HardSigmoid MaxPool
    Mul Relu Resize Sigmoid Sum Tanh
    """.split()
)
_JOIN_CONVOLUTION: Final = frozenset("Add Clip HardSigmoid LeakyRelu Mul Relu Sigmoid Tanh".split())
_TO_FIRST: Final = channels_first(3), channels_first(4)
_INTEGER_PRODUCTS: Final = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")

TOO_SMALL: Final = Verdict("the graph has too little work to be worth compiling", is_final=False)
ALONE: Final = Verdict("alone, it is no faster as a kernel", is_final=False)
_LARGE: Final = Verdict("onnxruntime is faster at this size", is_final=False)
_BLOCKED: Final = Verdict("onnxruntime's blocked layout is faster for this graph", is_final=False)
_READ_IN_PLACE: Final = Verdict("onnxruntime joins it to a matrix product", is_final=False)
_JOINED: Final = Verdict("onnxruntime runs it as a part of its convolutions")
_QUANTIZED: Final = Verdict("onnxruntime joins it to a quantized layer of its own")


class LeaveToOnnxruntime(ir.passes.InPlacePass):
    """Note the nodes that it folds."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        nodes = [node for scope in scopes_of(model) for node in scope.nodes()]
        leave(filter(_is_on_constants, nodes), FOLDED)
        return ir.passes.PassResult(model, modified=False)


def _is_on_constants(node: Node) -> bool:
    if node.op_type in ("Constant", "Shape", "Size"):
        return True
    if not node.operands or not all(map(is_folded, node.operands)) or bodies_of(node.ir):
        return False
    shapes = (y.type.shape for y in node.outputs if y.is_tensor and y.dtype.kind == "f")
    return all(shape is None or static(shape) is not None for shape in shapes)


def is_quantized(node: Node) -> bool:
    """Whether it is a layer whose factors are both integers, in any of ONNX's forms."""
    if node.op_type not in PRODUCTS:
        return node.op_type in _INTEGER_PRODUCTS
    sources = (node.producer(x) for x in node.operands[:2])
    return all(x is not None and x.op_type == "DequantizeLinear" for x in sources)


def leave_to_quantized_layers(scope: Scope) -> None:
    """Those that remain run on integers only if their QuantizeLinears and the like remain too."""
    for node in scope.nodes():
        if node.op_type in PRODUCTS and is_quantized(node):
            ends = [x for x in scope.readers(node.output) if x.op_type == "QuantizeLinear"]
            leave([*filter(None, map(node.producer, node.operands[:2])), *ends], _QUANTIZED)


def leave_to_convolutions(scope: Scope) -> None:
    """A kernel between two of onnxruntime's convolutions would cost two changes of layout."""
    blocked: set[Value] = set()
    sums: set[Value] = set()
    for node in scope.nodes():
        varying = [x for x in node.operands if not is_folded(x)] if blocked else []
        if node.op_type in ("Conv", "ConvTranspose"):
            blocked.add(node.output)
            sums.add(node.output)
        elif varying and blocked.issuperset(varying):
            joins = any(x in sums and scope.sole_reader(x) for x in varying)
            if node.op_type in _KEEP_BLOCKS or (joins and node.op_type in _JOIN_CONVOLUTION):
                leave([node], _JOINED)
                blocked.update(node.outputs)
                if joins and node.op_type in ("Add", "BatchNormalization", "Mul"):
                    sums.add(node.output)


def paying_layers(scope: Scope, selections: Sequence[Selection]) -> list[Selection]:
    """All of a graph's channels-first layers move, or none."""
    if sum(x.layer.work + _NODE for x in selections) * _repeats(scope) < _LEAST_FOR_LAYERS:
        leave((x.node for x in selections), TOO_SMALL)
        return []
    firsts = [x for x in selections if x.channels_first]
    declined = {x.node: _LARGE for x in selections if not x.channels_first and _is_large(x)}
    if firsts and _saving(scope, firsts) <= 0:
        declined |= {x.node: _BLOCKED for x in firsts}
    for node, verdict in declined.items():
        leave([node], verdict)
    return [x for x in selections if x.node not in declined]


def _is_large(selection: Selection) -> bool:
    """Whether it is a product of two tensors of floats that is large, or may be."""
    if not isinstance(layer := selection.layer, Product) or layer.held_as != f32:
        return False
    return layer.a.size is None or layer.work >= _LARGE_PRODUCT


def _saving(scope: Scope, selections: Sequence[Selection]) -> float:
    """With the channels last, in these layers and in the nodes that can follow them there."""
    convolutions = [x.layer for x in selections if isinstance(x.layer, Convolution)]
    if not convolutions:
        return 0
    if any(x.held_as != f32 for x in convolutions):  # Its integer layers have no blocked layout.
        return math.inf
    saving = sum(_NODE / 2 + x.work * _gain(x) for x in convolutions)
    images = {x.node: x.inputs for x in selections}
    inside: dict[Value, None] = {}
    for node in scope.nodes():
        if node not in images and (followed := _followed_images(node, inside)):
            images[node] = followed
            saving += 0 if node.op_type in _STAY_BLOCKED else _NODE + _passes(node.output, 3)
        if node.op_type == "NanMaxPool" and node in images:  # Its body has five nodes.
            saving += 3 * (_NODE + _passes(node.output, 3))
        inside |= {y: None for y in node.outputs if y.ndim > 2} if node in images else {}
    entering = {x for inputs in images.values() for x in inputs} - inside.keys()
    borders = [(x, _permutes(scope.producer(x))) for x in entering]
    for y in (y for y in inside if scope.is_needed_beyond(y, images)):
        permuted = {x for x in scope.readers(y) if x in images or _permutes(x)}
        borders.append((y, not scope.is_needed_beyond(y, permuted)))
    for x, is_spared in borders:  # The model's own transposition cancels, or ours is added.
        saving += _NODE + _passes(x, 2) if is_spared else -_passes(x, 1)
    return saving


def is_affine(node: Node) -> bool:
    """Whether it is a BatchNormalization that only scales and shifts each channel of floats."""
    if node.op_type != "BatchNormalization" or node.attributes["training_mode"] or is_left(node):
        return False
    x, *vectors = node.operands
    if not all(v.is_tensor and v.dtype == np.float32 and v.type.shape for v in node.operands):
        return False
    return x.ndim > 2 and all(v.constant is not None and v.shape == x.shape[1:2] for v in vectors)


def _followed_images(node: Node, inside: Collection[Value]) -> list[Value]:
    def is_last(x: Value) -> bool:
        before = x.ir.producer()
        return x in inside or (before is not None and permutation_of(before) in _TO_FIRST)

    if not any(map(is_last, node.operands)):
        return []
    if not (how := commutation(node.ir)) or how.added:
        return node.operands[:1] if is_affine(node) else []
    images = (node.input(index) for index in how.inputs)
    return [] if how.dropped else [x for x in images if x is not None and not is_folded(x)]


def _permutes(node: Node | None) -> bool:
    return node is not None and permutation_of(node.ir) is not None


def _passes(value: Value, count: int) -> int:
    return count * _PASS * math.prod(likely_shape(value.type))


def _gain(layer: Convolution) -> float:
    """onnxruntime's time in its blocked layout less ours, for each product."""
    window, image = layer.window, static((layer.x.shape or ())[1:-1])
    if layer.is_depthwise:
        return 0.6 if math.prod(window.kernel) > 9 else -0.3
    vectors = -(-layer.outputs * f32.size // target().isa.vector_bytes)
    theirs = 1 if vectors > 2 else 1.3 if vectors == 2 else 2  # Too few sums are under way.
    if len(layer.x.shape or ()) < 4 or window.spread != (1, 1):  # It has no such layout for these.
        return theirs - 0.85
    if window.kernel == (1, 1):
        return theirs + _BLOCKED_OUTPUT / int(layer.weights.shape[-1]) - 1.03
    for size, before, after in zip(image or (), window.before, window.after, strict=False):
        theirs *= max(1 - (before + after) / (3 * size), 0.3)  # It skips the padding.
    return theirs - (1.05 if fastest(layer) is layer else 0.6)


def regions_pay(scope: Scope, elementwise: Iterable[Node]) -> bool:
    """In a graph that has no kernel yet."""
    sizes = (node.output.type.size for node in elementwise if node.output.is_tensor)
    work = sum(_NODE + _ELEMENT * (_SYMBOLIC_SIZE if size is None else size) for size in sizes)
    return work * _repeats(scope) >= _LEAST_FOR_REGIONS


def normalization_pays(node: Node) -> bool:
    """On more elements, onnxruntime's single pass over each row beats our three."""
    if not (pays := 0 < (node.output.type.size or 0) <= _MOST_NORMALIZED):
        leave([node], _LARGE)
    return pays


def recurrence_pays(node: Node) -> bool:
    """onnxruntime's threads share the product of one step, which suits larger cells."""
    hidden, steps = node.attributes["hidden_size"], node.operands[0].shape[0]
    if not (
        pays := hidden <= _MOST_HIDDEN and (not isinstance(steps, int) or steps >= _LEAST_STEPS)
    ):
        leave([node], _LARGE)
    return pays


def move_pays(node: Node) -> bool:
    """Beyond some size a node's own cost is nothing, and threads matter."""
    result = node.outputs[-1].type
    if not (pays := (result.size or 0) * result.dtype.itemsize <= _MOST_MOVED_BYTES):
        leave([node], _LARGE)
    return pays


def transposition_pays(node: Node) -> bool:
    """onnxruntime's matrix products read a transposed operand where it lies."""
    if not (pays := all(x.op_type not in ("Gemm", "MatMul") for x in node.readers(node.output))):
        leave([node], _READ_IN_PLACE)
    return pays


def loop_pays(loop: Node, body: Kernel, turns: int, turn_bytes: int) -> bool:
    """Larger turns outweigh onnxruntime's cost for one, and may want threads."""
    work = turns * (body.work + 64 * len(body.passes))
    if not (pays := turn_bytes <= _MOST_TURN_BYTES and work <= _MOST_LOOP_WORK):
        leave([loop], _LARGE)
    return pays


def _repeats(scope: Scope) -> int:
    """About how often the graph runs in one run of the model."""
    loops = (node for node in scope.holders if node.op_type in ("Loop", "Scan"))
    turns = (fixed_turns(x) if x.op_type == "Loop" and not x.version else None for x in loops)
    return math.prod(min(count or _LIKELY_TURNS, _MOST_TURNS) for count in turns)
