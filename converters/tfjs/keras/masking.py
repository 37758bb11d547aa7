"""Where masks come from and how far they travel. A mask is true at the steps that count."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx_ferry.converters.source import TensorKey
from onnx_ferry.converters.tfjs.keras.assembly import Assembly
from onnx_ferry.converters.tfjs.keras.topology import Layer

_PASSING = frozenset(
    """
    Activation AlphaDropout BatchNormalization Dense Dropout GaussianDropout GaussianNoise
    LayerNormalization PReLU ReLU SpatialDropout1D TimeDistributed
    """.split()
)
_PASSING_IN_KERAS = _PASSING | {
    "ActivityRegularization",
    "ELU",
    "Identity",
    "Normalization",
    "Rescaling",
    "LeakyReLU",
    "Softmax",
}
_MERGES = frozenset({"Add", "Average", "Maximum", "Minimum", "Multiply"})


class Signal(NamedTuple):
    """What one layer hands to the next."""

    floats: TensorKey
    mask: TensorKey | None = None
    indices: TensorKey | None = None
    """The same numbers before they became float32, if they were of another type."""


def mask_after(
    assembly: Assembly, layer: Layer, options: Mapping[str, Any], arguments: Sequence[Signal]
) -> TensorKey | None:
    """The mask on the output of a layer that is neither recurrent nor a model."""
    kind, name, first = layer.kind, f"{layer.name}/mask", arguments[0]
    masks = [x.mask for x in arguments]
    if kind == "Masking" or (kind == "Embedding" and options.get("mask_zero")):
        return assembly.node(f"{kind}.mask", name, [first.floats], options)[0]
    if kind in (_PASSING_IN_KERAS if options["as_keras"] else _PASSING):
        return first.mask
    if kind == "Concatenate" and any(masks):
        inputs = [*(x.floats for x in arguments), *masks]
        return assembly.node("Concatenate.mask", name, inputs, options)[0]
    if kind in _MERGES and (any(masks) if options["as_keras"] else first.mask):
        reason = "a later layer reads its mask, which TensorFlow.js gives a wrong shape"
        return assembly.refused(layer.name, reason)
    return None
