"""A rule for each layer class. Those named `Class.step` are steps that the reader adds."""

from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.converters.tfjs.keras.rules import (
    activations,
    convolutions,
    core,
    images,
    merges,
    normalizations,
    recurrent,
)

_FAMILIES = (activations, convolutions, core, images, merges, normalizations, recurrent)

RULES = RuleTable(*(family.RULES for family in _FAMILIES))
LAYERS = frozenset(filter(str.isidentifier, RULES))
SEVERAL_INPUTS = frozenset({*merges.RULES, *recurrent.RULES})
