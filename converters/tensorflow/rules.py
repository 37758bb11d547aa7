"""The rules that TensorFlow and TensorFlow.js share.

Where the two differ in a detail, the rule reads `as_tensorflow`, which a Flex node sets. Where they
differ outright, each has its own: in `own_meanings` here, and in the package `tfjs`.
"""

from onnx_ferry.converters.common import tensorflow_ops
from onnx_ferry.converters.rules import RuleTable

_FILES = "arithmetic indexing layers lists matrices reductions sampling shaping sparse"

RULES = RuleTable(
    tensorflow_ops.RULES, tensorflow_ops.TFJS_RULES, RuleTable.of_files(__package__, _FILES)
)
