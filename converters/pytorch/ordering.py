"""Searching, ranking, scanning and counting."""

from onnx_ferry.converters.rules import RuleTable

RULES = RuleTable()
