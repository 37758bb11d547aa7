"""The table of decompositions. The tests of the TOSA writer hold most entries to onnxruntime."""

import numpy as np
import onnx_ir as ir
import pytest

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from onnx_ferry.graphs.types.tensor_type import TensorType
from tests.support.running import run

NOTHING_OF_THE_TABLE = Rewrites()
add_decompositions(NOTHING_OF_THE_TABLE, DECOMPOSITIONS)


def decomposed(function, x):
    builder = Builder("g")
    builder.output("y", function(builder.op, builder.input("x", TensorType(x.dtype, x.shape))))
    model = NOTHING_OF_THE_TABLE(export(builder)).model
    assert {node.op_type for node in model.graph}.isdisjoint(DECOMPOSITIONS)
    return run(ir.to_proto(model), x, route="portable")[0]


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_margins_of_any_width(mode, size):
    x = np.arange(2 * size, dtype=np.int32).reshape(2, size)
    for before, after in [(0, 1), (1, 0), (4, 4), (5, 3), (11, 14)]:
        y = decomposed(lambda op, x: op.Pad(x, [0, before, 0, after], mode=mode), x)  # noqa: B023
        np.testing.assert_array_equal(y, np.pad(x, [(0, 0), (before, after)], mode), strict=True)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("bij,bjk->bik", (1, 2, 3), (4, 3, 2)),
        ("bij,bjk->bik", (4, 2, 3), (1, 3, 2)),
        ("ij,jk", (2, 1), (3, 4)),
        ("...j,j", (2, *[1] * 10, 2, 3), (3,)),
    ],
)
def test_einsum_broadcasts_any_axis(equation, left, right):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in (left, right))
    builder = Builder("g")
    x = builder.input("x", TensorType(a.dtype, left))
    builder.output(
        "y", DECOMPOSITIONS["Einsum"](builder.op, x, builder.constant(b), equation=equation)
    )
    (y,) = run(ir.to_proto(export(builder)), a, route="portable")
    np.testing.assert_array_equal(y, np.einsum(equation, a, b), strict=True)


def test_a_long_range():
    y = decomposed(lambda op, x: op.Range(7, 30000, 3) + x, np.array(0))
    np.testing.assert_array_equal(y, np.arange(7, 30000, 3), strict=True)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("Cosh", np.cosh),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
        ("Softplus", lambda x: np.logaddexp(0, x)),
        ("Softsign", lambda x: x / (1 + abs(x))),
    ],
)
def test_a_formula_keeps_its_digits_as_nodes_and_folded(name, exact):
    x = np.float32([-80, -20, -1, -1e-9, 0, 0.3, 20, 89])
    folded = FoldingBuilder("g").op[name](x).constant
    np.testing.assert_array_equal(folded, exact(x.astype(np.float64)).astype(np.float32))
    np.testing.assert_allclose(decomposed(lambda op, x: op[name](x), x), folded, 1e-5, 1e-30)
