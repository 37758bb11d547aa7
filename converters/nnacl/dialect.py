"""MindSpore Lite models as a dialect of the converter."""

from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.nnacl import storage
from onnx_ferry.converters.nnacl.int8 import as_qdq, exact_where_possible
from onnx_ferry.converters.nnacl.reader import read
from onnx_ferry.converters.rules import RuleTable

_FILES = """
    activations arithmetic indexing layers normalization recurrent reductions resize shaping storage
"""
RULES = RuleTable.of_files(__package__, _FILES)
DIALECT = Dialect(
    "MindSpore Lite", read, RULES, exact_where_possible, storage.as_declared, as_qdq=as_qdq
)
