"""Putting layer kernels in the place of their nodes, each with its epilogue."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.rewriting.transposes import cancel_transposes
from onnx_ferry.graphs.types.permutations import channels_first, inverse, permuted
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.launches import AnyLayer, Pool
from onnx_ferry.ops.kernels.layers.variants import Epilogue
from onnx_ferry.ops.kernels.layers.winograd_launches import fastest
from onnx_ferry.ops.permute import permute
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.targets.native import costs, kernels
from onnx_ferry.targets.native.elementwise import is_readable
from onnx_ferry.targets.native.epilogues import grow_epilogue
from onnx_ferry.targets.native.layers import images, products, quantized, resizes
from onnx_ferry.targets.native.layers.products import Selection
from onnx_ferry.targets.native.pieces import decompose_in_place

SELECTORS: Final = products.SELECTORS | images.SELECTORS | resizes.SELECTORS
LAYERS: Final = frozenset({*SELECTORS, *quantized.OPERATORS})


def place_layers(scope: Scope) -> bool:
    selections = costs.paying_layers(scope, [*filter(None, map(_select, scope.nodes()))])
    for node in dict.fromkeys(filter(None, map(quantized.dynamic_quantizer, selections))):
        decompose_in_place(scope, node)
    ranges = [_range_of_results(selection.node) for selection in selections]
    layers = {_stand_in(scope, selection): selection.layer for selection in selections}
    if moved := [node for node, x in zip(layers, selections, strict=True) if x.channels_first]:
        for node in filter(costs.is_affine, scope.nodes()):  # Its steps suit any layout.
            decompose_in_place(scope, node)
        cancel_transposes(scope, moved)
    costs.leave_to_quantized_layers(scope)
    positions = _positions(scope, layers) if layers else {}
    within = dict(zip(layers, ranges, strict=True))
    for node in sorted((x for x in positions if x.ir in layers), key=positions.__getitem__):
        _add_kernel(scope, node, layers[node.ir], within[node.ir], positions)
    return bool(layers)


def _select(node: Node) -> Selection | None:
    if node.op_type not in LAYERS or kernels.is_left(node):
        return None
    if not all(map(is_readable, (*node.operands, node.output))):
        return None
    if costs.is_quantized(node):
        return quantized.select(node)
    return SELECTORS[node.op_type](node)


def _range_of_results(node: Node) -> Range | None:
    """By an integer layer's own rule. Following its bytes back through the graph gains nothing."""
    if node.operator is None or node.output.dtype.kind == "f":
        return None
    ranges = [
        range_of(x) if x.constant is not None or x.dtype.itemsize > 1 else Range.of_type(x.dtype)
        for x in node.operands
    ]
    return node.operator.result_range(node.operands, ranges).wrapped(node.output.dtype)


def _stand_in(scope: Scope, selection: Selection) -> ir.Node:
    """It holds the layer's place, between any transposes, until the layout is settled."""
    node, inputs, old = selection.node, selection.inputs, selection.node.output
    to_first = channels_first(old.ndim) if selection.channels_first and old.ndim > 2 else ()
    with scope.before(node) as added:
        if selection.channels_first:
            inputs[0] = permute(inputs[0], inverse(channels_first(inputs[0].ndim)))
        result = TensorType(selection.dtype, permuted(old.shape, inverse(to_first)))
        (y,) = kernels.add_node(scope.editor, "Layer", inputs, [result], kernels.title(node))
        stand_in, operators = added[-1], kernels.covers(node)
        y = scope.editor.refine(selection.finish(y), result.shape)
        scope.editor.replace(old, permute(y, to_first) if to_first else y)
    scope.editor.remove_unread([])
    kernels.set_covers(stand_in, operators)
    return stand_in


def _positions(scope: Scope, layers: Mapping[ir.Node, AnyLayer]) -> dict[Node, float]:
    """The later of two branches adds them up, and that should be the one with a convolution."""
    positions: dict[Node, float] = {}
    for index, node in enumerate(scope.nodes()):
        positions[node] = index
        if node.op_type == "Pad" or isinstance(layers.get(node.ir), Pool):
            producers = filter(None, map(scope.producer, node.operands))
            latest = max(map(positions.__getitem__, producers), default=-1)
            positions[node] = latest + 1 / (len(scope.graph) + 1)
    return positions


def _add_kernel(
    scope: Scope, node: Node, layer: AnyLayer, within: Range | None, positions: Mapping[Node, float]
) -> None:
    source = node.output
    with scope.before(node):
        if within and isinstance(layer, Convolution):
            if (bias := _take_next_bias(scope, source, layer.outputs)) is not None:
                layer = dataclasses.replace(layer, bias=bias)
                within = (within + Range.of_array(bias)).wrapped(source.dtype)
            layer = dataclasses.replace(layer, has_wide_sums=not within.fits(np.dtype(np.int32)))
        if isinstance(layer, Convolution):
            layer = fastest(layer)
        if within:
            assume(source, within)
        grown = grow_epilogue(scope, node, layer.held_as, positions)
        sources, pads = dict(enumerate(grown.sources)), {}
        for index, origin in sources.items():
            if not isinstance(origin, Value) or grown.program.operands[index].kind != "tensor":
                continue
            if origin.shape != source.shape:
                sources[index] = origin.reshape(source.static_shape)
            elif pad := _channel_padding(scope, origin, grown.nodes):
                sources[index], pads[index] = pad.operands[0], pad
        epilogue = Epilogue(grown.program, tuple(pads))
        launch, constants = layer.launch(epilogue)
        scalars = [origin for origin in grown.sources if isinstance(origin, int)]
        launch = dataclasses.replace(launch, parameters=(*launch.parameters, *scalars))
        operands = (sources[index] for index in epilogue.inputs)
        inputs = [*node.operands, *constants, *(x for x in operands if not isinstance(x, int))]
        result, parts = grown.result, [node, *pads.values(), *grown.nodes]
        (y,) = kernels.add_kernel(
            "Layer", launch, inputs, [TensorType(result.dtype, source.shape)], parts, layer.work
        )
        kernels.replace(scope.editor, [result], [kernels.in_shape(y, result.shape)])


def _take_next_bias(scope: Scope, source: Value, outputs: int) -> Array | None:
    """A Rescale's bias costs nothing as the sums' first value."""
    node = scope.sole_reader(source)
    if node is None or not isinstance(node.operator, Rescale) or node.operands[0] is not source:
        return None
    bias, last_axes = node.constant(3), (-1, source.ndim - 1)
    if bias is None or bias.shape != (outputs,) or node.operator.axis not in last_axes:
        return None
    node.ir.replace_input_with(3, scope.editor.use(scope.editor.constant(np.zeros(1, np.int32))))
    return bias


def _channel_padding(scope: Scope, value: Value, readers: Collection[Node]) -> Node | None:
    """The Pad that gives this tensor to `readers` alone, if it only appends channels of zeros."""
    node = scope.producer(value)
    if node is None or node.op_type != "Pad" or scope.is_needed_beyond(value, readers):
        return None
    pads, fill = node.constant(1), np.zeros(1) if node.input(2) is None else node.constant(2)
    if pads is None or fill is None or node.input(3) is not None or value.dtype != np.float32:
        return None
    is_zero = node.attributes["mode"] == "constant" and not any(fill.tobytes())
    return node if is_zero and pads.size and pads[-1] >= 0 and not pads[:-1].any() else None
