"""Where the windows of a convolution or a pool lie, from the node's attributes."""

from collections.abc import Sequence
from typing import Any

from onnx_ferry.converters.common.nhwc_window import Padding
from onnx_ferry.converters.source import SourceNode
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value


def of_convolution(node: SourceNode) -> dict[str, Any]:
    same = node.attributes["pad_mode"] == "same"
    return {
        "strides": _pair(node, "stride"),
        "dilations": _pair(node, "dilation"),
        "padding": "same" if same else _pads(node.attributes["pad_list"]),
    }


def of_transposed_convolution(node: SourceNode, weights: Value) -> dict[str, Any]:
    """The padding is what is cut off the result."""
    channels, *kernel, outputs = weights.static_shape
    group, mode = node.attributes["group"], node.attributes["pad_mode"]
    if group != 1 and (group not in (0, channels) or outputs != 1):
        raise FerryError(f"the runtime takes one group or one a channel, not {group}")
    strides, dilations = _pair(node, "stride"), _pair(node, "dilation")
    extras = _pair(node, "output_paddings") if node.attributes["output_paddings"] else [0, 0]
    padding = []
    for axis, (before, after) in enumerate(_pads(node.attributes["pad_list"])):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if mode == "same":
            before = int((span - strides[axis] - extras[axis]) / 2)
            after = span - strides[axis] - before
        elif mode == "valid":  # The runtime sizes this result as if there were no dilation.
            before, after = 0, span - kernel[axis]
        padding.append((before, after - extras[axis]))
    groups = group or channels
    return {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}


def of_pool(node: SourceNode, x: Value) -> tuple[list[int], list[int], Padding] | None:
    """The kernel, the strides and the padding; None for one window over the whole image."""
    attributes = node.attributes
    same = attributes["pad_mode"] == "same"
    if attributes["whole"]:
        if node.op == "AvgPoolFusion" and (same or any(attributes["pad"])):
            raise FerryError("a global average cannot be padded")
        return None
    kernel, strides = _pair(node, "kernel_size"), _pair(node, "strides")
    if same:
        return kernel, strides, "same"
    pads = _pads(attributes["pad"])
    for axis, (before, after) in enumerate(pads):
        size = x.shape[axis + 1]
        after += strides[axis] - 1 if attributes["round_mode"] == "ceil" else 0
        if isinstance(size, int):  # There is always one window, however small the image.
            after = max(after, kernel[axis] - size - before)
        pads[axis] = before, after
    return kernel, strides, pads


def may_miss_image(kernel: Sequence[int], padding: Padding) -> bool:
    pairs = [] if isinstance(padding, str) else padding
    return any(max(pair) >= size for pair, size in zip(pairs, kernel, strict=False))


def _pair(node: SourceNode, name: str) -> list[int]:
    numbers: list[int] = node.attributes[name]
    if len(numbers) < 2:
        raise FerryError(f"{name} needs a height and a width, got {numbers}")
    return numbers[:2]


def _pads(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """The runtime applies these in the mode "valid" too."""
    top, bottom, left, right = numbers[:4] if len(numbers) >= 4 else [0] * 4
    return [(top, bottom), (left, right)]
