"""Choosing the layers that are worth a kernel, and giving each its epilogue."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.launches import Layer, Pool, Resize
from onnx_ferry.ops.kernels.layers.variants import Epilogue
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.passes.fusion.epilogues import grow_epilogue
from onnx_ferry.passes.fusion.layers import images, matching, policy, resizes
from onnx_ferry.passes.fusion.layers.layouts import Stretches
from onnx_ferry.passes.fusion.layers.matching import Match, stand_in
from onnx_ferry.passes.fusion.meanings import leaf, term_of
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.rivals import reads_dequantized

_MATCHERS: Final = matching.MATCHERS | images.MATCHERS | resizes.MATCHERS


def plan_layers(plan: Plan) -> None:
    matches = _find(plan)
    if not policy.is_worth_compiling([match.layer for match in matches.values()] * plan.repeats):
        return
    layers: dict[Node, Layer] = {}
    for match in matches.values():
        if not match.channels_first and policy.takes_layer(match.layer):
            node = stand_in(match, match.inputs, match.nodes[-1].outputs)
            plan.replace(match.nodes, [node])
            layers[node] = match.layer
    if firsts := {node: match for node, match in matches.items() if match.channels_first}:
        stretches = Stretches(plan, firsts)
        if policy.takes_stretches(plan, stretches, [match.layer for match in firsts.values()]):
            layers |= stretches.move()
    _hoist_side_branches(plan, layers)
    for node in sorted(filter(layers.__contains__, plan.nodes()), key=lambda node: node.position):
        _launch(plan, node, layers[node])


def _find(plan: Plan) -> dict[Node, Match]:
    """Each layer, under its last node."""
    matches: dict[Node, Match] = {}
    for node in plan.nodes():
        if node.op_type not in _MATCHERS or not node.inputs or not node.outputs:
            continue
        if plan.shape(node.outputs[0]) is None or plan.is_folded(node.outputs[0]):
            continue
        if node.operator is None and reads_dequantized(plan, node):
            continue
        if match := _MATCHERS[node.op_type](plan, node):
            for part in match.nodes:
                matches.pop(part, None)
            matches[node] = match
    return matches


def _hoist_side_branches(plan: Plan, layers: Mapping[Node, Layer]) -> None:
    """The later of two branches adds them up, and that should be the one with a convolution."""
    for node in plan.nodes():
        if node.op_type == "Pad" or isinstance(layers.get(node), Pool):
            producers = filter(None, map(plan.producer, node.inputs))
            node.position = max((producer.position for producer in producers), default=-1)


def _launch(plan: Plan, node: Node, layer: Layer) -> None:
    (source,) = node.outputs
    if isinstance(layer, Convolution):
        layer = _with_next_bias(plan, source, layer)
    elif isinstance(layer, Resize) and layer.x.dtype.kind == "i":
        if producer := plan.producer(node.inputs[0]):
            term_of(plan, producer)  # That notes its range.
        layer = replace(layer, x_bound=leaf(plan, node.inputs[0]).magnitude)
    within = None if layer.bound is None or layer.bound >= 2**63 else (-layer.bound, layer.bound)
    grown = grow_epilogue(plan, source, within=within, held_as=layer.held_as)
    sources, pads = dict(enumerate(grown.sources)), {}
    for index, origin in sources.items():
        if (
            index
            and isinstance(origin, str)
            and (pad := _channel_padding(plan, origin, grown.nodes))
        ):
            sources[index], pads[index] = pad.inputs[0], pad
    epilogue = Epilogue(grown.program, tuple(pads))
    launch, constants = layer.launch(epilogue)
    operands = [*constants, *(sources[index] for index in epilogue.inputs)]
    names = [x if isinstance(x, str) else plan.add_constant(np.asarray(x)) for x in operands]
    scalars = [origin for origin in grown.sources if isinstance(origin, int)]
    launch = replace(launch, parameters=(*launch.parameters, *scalars))
    kernel = Node("Layer", [*node.inputs, *names], [grown.output], node.name, launch=launch)
    plan.replace([node, *pads.values(), *grown.nodes], [kernel, *grown.reshapes])


def _with_next_bias(plan: Plan, source: str, layer: Convolution) -> Convolution:
    """A Rescale's bias costs nothing as the sums' first value."""
    node = plan.only_reader(source)
    if node is None or not isinstance(node.operator, Rescale) or node.inputs[0] != source:
        return layer
    bias, last_axes = plan.constant(node.inputs[3]), (-1, len(plan.shape(source) or ()) - 1)
    if bias is None or bias.shape != (layer.outputs,) or node.operator.axis not in last_axes:
        return layer
    plan.rewire(node, [*node.inputs[:3], plan.add_constant(np.zeros(1, np.int32))], node.outputs)
    return replace(layer, bias=bias)


def _channel_padding(plan: Plan, name: str, readers: list[Node]) -> Node | None:
    """The Pad that gives this tensor to `readers` alone, if it only appends channels of zeros."""
    node = plan.producer(name)
    if node is None or node.op_type != "Pad" or plan.is_needed_beyond(name, readers):
        return None
    _, pad_name, fill_name, axes_name = [*node.inputs, "", "", ""][:4]
    pads, fill = plan.constant(pad_name), plan.constant(fill_name) if fill_name else np.zeros(1)
    if pads is None or fill is None or axes_name or plan.types[name].dtype != np.float32:
        return None
    is_zero = node.attributes.get("mode", b"constant") == b"constant" and not any(fill.tobytes())
    return node if is_zero and pads.size and pads[-1] >= 0 and not pads[:-1].any() else None
