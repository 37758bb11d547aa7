"""The arithmetic on shapes is shortened, and means what it did."""

import numpy as np
import onnx_ir as ir
import pytest

import onnx_ferry as ferry
from onnx_ferry.converters.onnx.reader import read
from onnx_ferry.targets.native.sizes import ShortenSizes
from tests.support.fusing import assert_as_plain

RANDOM = np.random.default_rng(3)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model_of(function, *shapes):
    g = ferry.Graph()
    inputs = (g.input(f"x{i}", np.float32, shape) for i, shape in enumerate(shapes))
    g.output("y", function(g.op, *inputs) * 2.0 + 1.0)
    return g.model()


def shortened(model):
    read(graph := ir.from_proto(model))
    ShortenSizes()(graph)
    return [node.op_type for node in graph.graph][:-2]


def leading(op, x, *rest):
    return op.Concat(op.Shape(x, end=2), rest, axis=0)


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_reshape_copies_its_inputs_sizes(allowzero):
    def function(op, x):
        return op.Reshape(x, leading(op, x, -1, 4), allowzero=allowzero)

    model = model_of(function, ["b", "t", 12])
    assert shortened(model) == ["Reshape"]
    assert_as_plain(model, [floats(2, 5, 12)])


def test_sizes_of_one_name_are_not_taken_for_each_other():
    model = model_of(lambda op, x, y: op.Reshape(x, leading(op, y, 4)), *[["b", "t", 4]] * 2)
    assert "Shape" in shortened(model)
    assert_as_plain(model, [floats(2, 3, 4), floats(3, 2, 4)])


def test_a_range_keeps_its_size_and_a_shape_is_read_once():
    def function(op, x):
        y = x + op.Range(0, op.Shape(x)[1], 1).astype(np.float32)
        return op.Expand(op.ReduceSum(y, [1]), op.Shape(y))

    model = model_of(function, ["b", "t"])
    assert shortened(model).count("Shape") == 1
    assert_as_plain(model, [floats(2, 5)], [floats(2, 0)], atol=1e-5)


@pytest.mark.parametrize("row", [[6], [2, 3]])
def test_a_product_keeps_its_leading_axes(row):
    def function(op, x):
        y = op.Gemm(op.Reshape(x, [-1, 6]), floats(6, 5), floats(5))
        return op.Reshape(y, leading(op, x, 5), allowzero=1)

    model = model_of(function, ["b", "t", *row])
    assert shortened(model) == [*["Reshape"] * (len(row) - 1), "MatMul", "Add"]
    assert_as_plain(model, *([floats(*x, *row)] for x in ((2, 3), (0, 3), (2, 0))), atol=1e-5)


@pytest.mark.parametrize(("order", "count"), [([0, 1, 3, 2], 1), ([1, 0, 3, 2], 7)])
def test_a_transposition_keeps_its_leading_axes(order, count):
    def function(op, x):
        flat = op.Reshape(x, op.Concat([-1], op.Shape(x)[2:], axis=0))
        return op.Reshape(op.Transpose(flat, perm=[0, 2, 1]), op.Gather(op.Shape(x), order))

    model = model_of(function, ["b", 3, "t", 4])
    assert len(shortened(model)) == count
    assert_as_plain(model, [floats(2, 3, 5, 4)])


def test_an_expansion_to_computed_sizes_is_followed():
    def function(op, x):
        target = leading(op, x, -1)
        wide = op.Expand(x, op.Where(op.Equal(target, -1), 1, target))
        return op.Reshape(wide, leading(op, x, 2, 2))

    model = model_of(function, ["b", "t", 4])
    assert shortened(model).count("Concat") == 1
    assert_as_plain(model, [floats(2, 3, 4)])


def test_a_convolution_restores_a_lost_rank():
    g = ferry.Graph()
    x = g.op.Reshape(g.input("x", np.float32, ["n"]), g.input("shape", np.int64, ["rank"]))
    g.output("y", g.op.Conv(x, floats(5, 2, 3)))
    read(graph := ir.from_proto(g.model()))
    assert [isinstance(size, int) and size for size in graph.graph.outputs[0].shape] == [0, 5, 0]
