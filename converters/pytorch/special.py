"""Special functions."""

from onnx_ferry.converters.rules import RuleTable

RULES = RuleTable()
