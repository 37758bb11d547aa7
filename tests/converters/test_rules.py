"""Each attribute that a reader takes from a file must reach a rule."""

import inspect
import re

import pytest

from onnx_ferry.converters.flatbuffer import parse_layout
from onnx_ferry.converters.nnacl import dialect as nnacl
from onnx_ferry.converters.nnacl.primitives import LAYOUTS as NNACL_LAYOUTS
from onnx_ferry.converters.tflite import dialect as tflite
from onnx_ferry.converters.tflite.schema import LAYOUTS as TFLITE_LAYOUTS
from onnx_ferry.converters.tosa import dialect as tosa
from onnx_ferry.converters.tosa.schema import ATTRIBUTES as TOSA_LAYOUTS

# Beside each dialect's layouts, the operators whose helpers read the node's attributes themselves.
DIALECTS = {
    nnacl: (
        NNACL_LAYOUTS,
        "AvgPoolFusion Conv2DFusion Conv2dTransposeFusion FullConnection MaxPoolFusion Resize "
        "StridedSlice",
    ),
    tflite: (
        {op: layout for op, (_, layout) in TFLITE_LAYOUTS.items()},
        "CALL_ONCE HASHTABLE MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM STRIDED_SLICE "
        "VAR_HANDLE",
    ),
    tosa: (TOSA_LAYOUTS, ""),
}
# TensorFlow Lite's writer must set these, but the tensors' own types and shapes say the same.
RESTATING_TENSORS = {"count", "diagonal", "index_type", "multiplier", "sum_type"}


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.DIALECT.name)
def test_every_attribute_is_a_parameter_of_its_rule(dialect):
    layouts, exceptions = DIALECTS[dialect]
    rules, unread = dialect.RULES, set()
    for op in rules.keys() & layouts.keys():
        # TOSA's local_bound only loosens the bound on the error.
        names = {name for name in parse_layout(layouts[op]) if name[0] != "!"} - {"local_bound"}
        if dialect is nnacl and op != "Activation":  # It is applied behind every rule.
            names -= {"activation_type"}
        if dialect is tflite:  # Its reader gathers these, and a layer gets them all as keywords.
            names = {re.sub("^(padding|.+_[dhw])$", "geometry", name) for name in names}
            names -= RESTATING_TENSORS
        if names - inspect.signature(rules[op].lowering).parameters.keys():
            unread.add(op)
    assert unread == set(exceptions.split())
