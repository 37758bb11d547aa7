"""Each way in which a pass can break a graph is caught."""

import onnx_ir as ir
import pytest

from onnx_ferry.graphs.rewriting import checking
from tests.support.standard_models import parse

MODEL = """g (float[2] x, bool flag) => (float[2] y) <float[2] a, float[2] b> {
    a = Neg(x)
    b = If(flag) <then_branch = t () => (float[2] c) { c = Abs(a) },
                  else_branch = e () => (float[2] d) { d = Relu(x) }>
    y = Add(a, b)
}"""
BREAKS = {
    "out of order": lambda g, v: g.append(v["a"].producer()),
    "out of a body": lambda g, v: v["y"].producer().replace_input_with(1, v["c"]),
    "from the other branch": lambda g, v: v["d"].producer().replace_input_with(0, v["c"]),
    "a removed producer": lambda g, v: g.remove(v["a"].producer()),
    "an output that nothing gives": lambda g, v: g.remove(v["y"].producer()),
    "a renamed port": lambda g, v: setattr(v["y"], "name", "z"),
    "a lost input": lambda g, v: g.inputs.pop(),
    "another element type": lambda g, v: setattr(v["c"], "dtype", ir.DataType.INT32),
    "another shape": lambda g, v: setattr(v["a"], "shape", ir.Shape([3])),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_graph(name):
    model = ir.from_proto(parse(MODEL))
    ports = checking.ports_of(model)

    def check():
        checking.check_structure(model, ports)
        checking.check_types(model)

    check()
    BREAKS[name](model.graph, ir.convenience.create_value_mapping(model.graph))
    with pytest.raises(checking.BrokenGraphError):
        check()
