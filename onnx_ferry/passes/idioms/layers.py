"""What belongs to a convolution: the Pad before it, and the bias or normalization after it."""

import numpy as np

from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.files.origins import computed
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.permutations import broadcast
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_conv import IntegerConv

RULES = Rewrites()

_PADDED = like.Pad("x", constant("pads"), mode="constant") | like.Pad(
    "x", constant("pads"), constant("fill"), mode="constant"
)


@RULES.add(like.Conv(_PADDED, constant("weights"), ..., auto_pad="NOTSET"), shared=True)
def padded_convolution(
    node: Node, x: Value, pads: Value, weights: Value, fill: Value | None = None
) -> tuple[Value, ...] | None:
    amounts = _image_padding(pads, slice(2, None), node.attributes.get("pads"))
    # Runtimes differ in whether a convolution's own padding meets an infinite weight.
    if amounts is None or _number(fill) != 0 or not np.isfinite(known(weights, "weights")).all():
        return None
    return node.again(x, *node.inputs[1:], pads=amounts)


@RULES.add(like.IntegerConv(_PADDED, "weights", constant("zero"), ...), shared=True)
def padded_integer_convolution(
    node: Node, x: Value, pads: Value, weights: Value, zero: Value, fill: Value | None = None
) -> tuple[Value, ...] | None:
    layer = node.operator
    assert isinstance(layer, IntegerConv)
    amounts = _image_padding(pads, slice(1, -1), layer.pads)
    if amounts is None or _number(fill) != _number(zero) or layer.same_padding:
        return None
    return node.again(x, *node.operands[1:], pads=tuple(amounts))


@RULES.add(
    like.Add(like.Conv("x", "weights").called("layer"), constant("bias")),
    like.Add(like.ConvTranspose("x", "weights").called("layer"), constant("bias")),
)
def biased(
    node: Node, x: Value, weights: Value, layer: Node, bias: Value
) -> tuple[Value, ...] | None:
    sizes = layer.output.type.shape
    if not sizes or broadcast(bias.shape, len(sizes)) != (1, sizes[1], *[1] * (len(sizes) - 2)):
        return None
    return layer.again(x, weights, bias.reshape([-1]))


@RULES.add(like.BatchNormalization(like.Conv("x", constant("weights"), ...).called("layer"), ...))
def normalized_convolution(
    node: Node, x: Value, weights: Value, layer: Node
) -> tuple[Value, ...] | None:
    parameters = [*node.operands[1:], *layer.operands[2:]]
    arrays = [item.constant.astype(np.float64) for item in parameters if item.constant is not None]
    training = node.attributes.get("training_mode")
    if len(arrays) < len(parameters) or training or weights.dtype != np.float32:
        return None
    scale, offset, mean, variance, *bias = arrays
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        gains = gain.reshape(-1, *[1] * (weights.ndim - 1))
        scaled = computed(known(weights, "weights"), [("Mul", gains)])
        folded = [scaled, ((sum(bias) - mean) * gain + offset).astype(np.float32)]
    if not all(np.isfinite(item).all() for item in folded):
        return None
    return layer.again(x, *map(node.builder.constant, folded))


def _image_padding(pads: Value, image: slice, own: object) -> list[int] | None:
    """A Pad's amounts along the image's axes plus the layer's `own`, if it pads nothing else."""
    rows = known(pads, "pads").reshape(2, -1)
    if (rows < 0).any() or rows.sum() != rows[:, image].sum():
        return None
    amounts: list[int] = (rows[:, image].ravel() + np.array(own or 0)).tolist()
    return amounts


def _number(scalar: Value | None) -> float:
    return 0 if scalar is None or scalar.constant is None else float(scalar.constant.item())
