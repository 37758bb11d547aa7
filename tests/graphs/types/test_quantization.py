"""Wherever integers go, their record gives the real numbers that they stood for."""

import numpy as np
import onnx_ir as ir
import pytest

from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.permute import Permute
from onnx_ferry.passes.pipeline import simplify

INT8 = np.dtype(np.int8)


def real(value):
    scale, zero = value.quantization.spread(value.type)
    return (value.constant - zero) * scale


def by_channel(rng, size, axis):
    return Quantization(INT8, rng.uniform(0.1, 2, size), rng.integers(-128, 128, size), axis)


@pytest.mark.parametrize("seed", range(40))
def test_scales_follow_their_axis_or_are_dropped(seed):
    rng, builder = np.random.default_rng(seed), FoldingBuilder("g")
    x = builder.constant(rng.integers(-128, 128, (2, 2, 3, 4), np.int8))
    x.quantization = by_channel(rng, x.shape[axis := seed % 4], axis)
    perm = tuple(rng.permutation(4).tolist())
    for y in (builder.op.Transpose(x, perm=perm), builder.apply(Permute(perm=perm), [x])[0]):
        assert np.array_equal(real(y), real(x).transpose(perm))
    for shape, kept in [((4, 3, 4), (2, 3)), ((2, 2, 12), (0, 1)), ((1, 2, 6, 4, 1), (0, 3))]:
        y = x.reshape(shape)
        assert y.is_quantized == (axis in kept)
        assert axis not in kept or np.array_equal(real(y), real(x).reshape(shape))
    assert not x[::-1, ::-1, ::-1, ::-1].is_quantized


def test_one_scale_passes_through_selections_but_not_arithmetic():
    builder = FoldingBuilder("g")
    x = builder.input("x", TensorType(INT8, ("n", 4)))
    x.quantization = record = Quantization.of(INT8, 0.5, 3)
    assert builder.op.Gather(x[1:].reshape([-1]), [0]).quantization == record
    assert (x + x).quantization is None
    assert x.astype(np.uint8).quantization is None


def test_records_survive_the_cancelling_of_transposes_and_the_merging_of_equals():
    rng, builder = np.random.default_rng(0), FoldingBuilder("g")
    x, op = builder.input("x", TensorType(INT8, (2, 3, 4))), builder.op
    inner = op.Abs(op.Transpose(x, perm=[2, 0, 1]))
    inner.quantization = record = by_channel(rng, 4, 0)
    for name, scale in (("a", 0.5), ("b", 0.25)):
        y = op.Transpose(op.Neg(inner), perm=[1, 2, 0])
        y.quantization = Quantization.of(INT8, scale)
        builder.output(name, y)
    simplify(model := ir.Model(builder.graph, ir_version=10))
    editor = Editor(model)
    assert [node.op_type for node in model.graph if node.op_type != "Identity"] == ["Abs", "Neg"]
    assert [editor.lookup(y).quantization.step for y in model.graph.outputs] == [0.5, 0.25]
    found = editor.node(model.graph[0]).output.quantization
    assert found == Quantization(INT8, record.scales, record.zero_points, -1)
