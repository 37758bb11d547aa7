"""A rule for each layer class. Those named `Class.step` are steps that the reader adds."""

from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.converters.tfjs.keras.rules import merges, recurrent

_FILES = (
    "activations convolutions core images merges normalizations operations preprocessing recurrent"
)

RULES = RuleTable.of_files(__package__, _FILES)
LAYERS = frozenset(filter(str.isidentifier, RULES))
SEVERAL_INPUTS = frozenset({*merges.RULES, *recurrent.RULES, "CustomScaleLayer"})
