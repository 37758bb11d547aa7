import numpy as np
import onnx_ir as ir
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, TensorType
from tests.support.running import assert_identical, run

TABLE = np.float32([[1, -0.0], [np.nan, 1]])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda op, x: op.Transpose(x), TABLE.T.copy()),
        (lambda op, x: op.Unsqueeze(x, [0]), TABLE[None]),
        (lambda op, x: x * 2, TABLE * 2),
        (lambda op, x: x.astype(BFLOAT16), TABLE.astype(BFLOAT16)),
        (lambda op, x: op.Div(np.int32(-7), 2), np.int32(-3)),
        (lambda op, x: ferry.gather(x, [1, 5], 0, 0, out_of_range="zero"), [TABLE[1], [0, 0]]),
        (lambda op, x: ferry.unstack(x, 1)[1], TABLE[:, 1].copy()),
    ],
)
def test_constants_fold_to_onnxruntimes_answer(function, expected):
    builder = FoldingBuilder("g")
    result = function(builder.op, builder.constant(TABLE))
    assert_identical(result.constant, np.asarray(expected, getattr(expected, "dtype", np.float32)))


def test_rearranged_weights_are_not_copied():
    builder = FoldingBuilder("g")
    weights = builder.constant(TABLE)
    assert np.shares_memory(ferry.permute(weights.reshape([1, 4])).constant, weights.constant)


@pytest.mark.parametrize(
    "function",
    [
        lambda op: op.ConstantOfShape([1000, 1000]),
        lambda op: op.DequantizeLinear(np.int8([1, 2]), np.float32(0.5)),
        lambda op: op.RandomUniformLike(TABLE),
    ],
    ids=["large", "quantized", "random"],
)
def test_some_nodes_stay(function):
    assert function(FoldingBuilder("g").op).constant is None


def test_a_node_that_fails_fails_only_when_it_runs():
    builder = FoldingBuilder("g")
    builder.output("y", ferry.gather(builder.constant(TABLE), [2], 0, 0))
    with pytest.raises(Exception, match="an index is out of range"):
        run(ir.to_proto(export(builder)), route="portable")


def sliced_shape(op, x):
    return x.reshape(op.Concat(op.Slice(op.Shape(x), [0], [1]), [-1], axis=0))


def through_int32(op, x):
    return op.ConstantOfShape(op.Gather(op.Shape(x).astype(np.int32), [2, 0]).astype(np.int64))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda op, x: x.reshape([axis_size(x, 0), 12]), ("n", 12)),
        (lambda op, x: x.reshape([-1, 3, 2, 2]), ("n", 3, 2, 2)),
        (lambda op, x: x.reshape([-1, axis_size(x, 1) * axis_size(x, 2)]), ("n", 12)),
        (lambda op, x: x.reshape([-1, 4]), (None, 4)),
        (lambda op, x: op.Expand(np.ones((3, 1), np.float32), op.Shape(x)), ("n", 3, 4)),
        (sliced_shape, ("n", 12)),
        (through_int32, (4, "n")),
    ],
)
def test_symbolic_sizes_survive_shape_arithmetic(function, shape):
    builder = FoldingBuilder("g")
    y = function(builder.op, builder.input("x", TensorType(np.dtype(np.float32), ("n", 3, 4))))
    assert y.shape == shape
    builder.output("y", y)
    (result,) = run(ir.to_proto(export(builder)), np.ones((5, 3, 4), np.float32), route="portable")
    assert result.shape == tuple({"n": 5, None: 15}.get(dim, dim) for dim in shape)


def test_fixed_sizes_of_a_symbolic_shape_are_constants():
    builder = FoldingBuilder("g")
    x = builder.input("x", TensorType(np.dtype(np.float32), ("n", 3)))
    assert axis_size(x, 1).constant == 3
    assert axis_size(x, 0).constant is None


def test_nodes_keep_a_stated_meaning_and_a_type_that_their_schema_lacks():
    builder = FoldingBuilder("main")
    x = builder.input("x", TensorType(BFLOAT16, (1, 1, 4)))
    y = builder.op.MaxPool(x, kernel_shape=[2], nan="ignore")
    assert y.type == TensorType(BFLOAT16, (1, 1, 3))
    assert y.ir.producer().attributes["nan"].value == "ignore"
