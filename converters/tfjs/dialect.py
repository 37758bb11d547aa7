"""TensorFlow.js graph models: the reader and every rule."""

from onnx_ferry.converters.common import tensorflow_ops
from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.converters.tfjs import (
    arithmetic,
    complex_numbers,
    control,
    creation,
    images,
    indexing,
    layers,
    lists,
    matrices,
    reductions,
    sampling,
    shaping,
    sparse,
    suppression,
    tables,
)
from onnx_ferry.converters.tfjs.element_types import as_declared
from onnx_ferry.converters.tfjs.keras import rules as layer_rules
from onnx_ferry.converters.tfjs.keras.reader import LayersModel
from onnx_ferry.converters.tfjs.reader import read

_FAMILIES = (
    arithmetic,
    complex_numbers,
    control,
    creation,
    images,
    indexing,
    layers,
    lists,
    matrices,
    tensorflow_ops,
    reductions,
    sampling,
    shaping,
    sparse,
    suppression,
    tables,
)

DIALECT = Dialect(
    "TensorFlow.js",
    read,
    complex_numbers.admitting_complex(RuleTable(*(family.RULES for family in _FAMILIES))),
    adapt_output=lambda value, declared: as_declared(value, declared.dtype),
    variants={LayersModel: Dialect("TensorFlow.js Layers", read, layer_rules.RULES)},
)
