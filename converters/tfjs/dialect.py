"""TensorFlow.js graph models: the reader and every rule."""

from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.converters.tensorflow import control, rules
from onnx_ferry.converters.tensorflow.element_types import as_declared
from onnx_ferry.converters.tfjs.complex_numbers import admitting_complex
from onnx_ferry.converters.tfjs.keras import rules as layer_rules
from onnx_ferry.converters.tfjs.keras.reader import LayersModel
from onnx_ferry.converters.tfjs.reader import read

_FILES = "arithmetic complex_numbers creation indexing suppression tables"

RULES = RuleTable(rules.RULES, control.RULES, RuleTable.of_files(__package__, _FILES))
DIALECT = Dialect(
    "TensorFlow.js",
    read,
    RULES,
    admitting_complex,
    adapt_output=lambda value, declared: as_declared(value, declared.dtype),
    variants={LayersModel: Dialect("TensorFlow.js Layers", read, layer_rules.RULES)},
)
