"""MindSpore Lite models as a dialect of the converter."""

from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.nnacl import (
    activations,
    arithmetic,
    indexing,
    layers,
    normalization,
    recurrent,
    reductions,
    resize,
    shaping,
    storage,
)
from onnx_ferry.converters.nnacl.int8 import as_qdq, exact_where_possible
from onnx_ferry.converters.nnacl.reader import read
from onnx_ferry.converters.rules import RuleTable

_FAMILIES = (
    activations,
    arithmetic,
    indexing,
    layers,
    normalization,
    recurrent,
    reductions,
    resize,
    shaping,
)
_COMPUTING = storage.on_real_numbers(RuleTable(*(family.RULES for family in _FAMILIES)))

DIALECT = Dialect(
    "MindSpore Lite",
    read,
    exact_where_possible(RuleTable(_COMPUTING, storage.RULES)),
    adapt_output=storage.as_declared,
    as_qdq=as_qdq,
)
