"""Each spelling becomes one node, and gives what its own steps give on onnxruntime."""

import math

import numpy as np
import onnx_ir as ir
import pytest

from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.operator import operator_name
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.passes.pipeline import simplify
from tests.support.running import run

RNG = np.random.default_rng(0)
X = RNG.normal(0, 3, (2, 3, 4, 5)).astype(np.float32)
ROW, OTHER_ROW = RNG.normal(0, 1, (2, 5)).astype(np.float32)
COLUMN = RNG.uniform(0.1, 0.9, (4, 1)).astype(np.float32)
KERNEL = RNG.normal(0, 1, (2, 3, 2, 2)).astype(np.float32)
IMAGE_PADS = [0, 0, 1, 0, 0, 0, 2, 1]


def simplified(function, x=X, shape=None):
    """The node types after the passes, which must have kept the answer."""
    builder = FoldingBuilder("g")
    value = builder.input("x", TensorType(x.dtype, shape or x.shape))
    builder.output("y", function(builder.op, value))
    before, after = (ir.to_proto(export(builder, passes)) for passes in ([], [simplify]))
    (got,), (want,) = (run(model, x, route="portable") for model in (after, before))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    return [operator_name(node.op_type) for node in after.graph.node]


def relu6(op, x):
    return op.Min(op.Max(x, 0), 6)


def cubic(op, x):
    return op.Tanh((x + op.Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi))


def softmax(op, x, axis=2, summed=2):
    powers = op.Exp(x - op.ReduceMax(x, [axis]))
    return powers * op.Reciprocal(op.ReduceSum(powers, [summed]))


def log_softmax(op, x):
    shifted = x - op.ReduceMax(x, [-1])
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), [3]))


def moments(op, x, axes=(3,), spread_axes=None):
    count = math.prod(X.shape[axis] for axis in axes)
    mean = op.ReduceSum(x, axes) * (1 / count)
    variance = op.ReduceMean((x - mean) * (x - mean), spread_axes or axes)
    return mean, op.Reciprocal(op.Sqrt(variance + 1e-3))


def torch_norm(op, x, scale=ROW, **axes):
    mean, inverse = moments(op, x, **axes)
    return (x - mean) * inverse * scale + OTHER_ROW


def tensorflow_norm(op, x, scales_mean=True):
    mean, inverse = moments(op, x)
    return x * (inverse * ROW) + (OTHER_ROW - mean * (inverse * ROW if scales_mean else inverse))


def keras_norm(op, x):
    mean, inverse = moments(op, x)
    return x * (inverse * ROW) + (-mean * (inverse * ROW) + OTHER_ROW)


def clamped_slope(op, x):
    largest = np.finfo(x.dtype).max
    return op.Clip(x, 0, largest) + op.Clip(-x, 0, largest) * -0.25


SPELLINGS = {
    "PRelu": [
        lambda op, x: op.Where(x >= 0, x, x * ROW),
        lambda op, x: op.Where(x < 0, COLUMN * x, x),
        lambda op, x: op.Where(x > 0, x, x * ROW),
        lambda op, x: op.Relu(x) + op.Relu(-x) * ROW,
        lambda op, x: op.Max(x, 0) + ROW * op.Min(x, 0),
        lambda op, x: op.Max(x * COLUMN, x),
    ],
    "LeakyRelu": [
        lambda op, x: op.Where(x >= 0, x, x * 0.2),
        lambda op, x: op.Max(x, x * 0.1),
        lambda op, x: op.Min(x, x * 1.5),
        clamped_slope,
        lambda op, x: op.PRelu(x, np.float32([0.3])),
    ],
    "Relu": [lambda op, x: op.Max(0, x), lambda op, x: op.Clip(x, 0, np.inf)],
    "Clip": [
        relu6,
        lambda op, x: op.Max(op.Min(x, 2), -1),
        lambda op, x: op.Clip(op.Clip(x, -2, -1), 1, 2),
        lambda op, x: op.Relu(op.Clip(x, -2, 1)),
    ],
    "HardSigmoid": [lambda op, x: relu6(op, x + 3) / 6],
    "HardSwish": [
        lambda op, x: x * relu6(op, x + 3) * (1 / 6),
        lambda op, x: x * (relu6(op, x + 3) / 6),
        lambda op, x: x / 6 * op.Clip(x + 3, 0, 6),
    ],
    "Gelu": [
        lambda op, x: x * 0.5 * (op.Erf(x / math.sqrt(2)) + 1),
        lambda op, x: x * (op.Erf(x * 0.7071068) + 1) * 0.5,
        lambda op, x: x * (0.5 * (1 + cubic(op, x))),
        lambda op, x: x * (cubic(op, x) * 0.5 + 0.5),
    ],
    "ReduceMean": [lambda op, x: op.ReduceSum(op.ReduceSum(x, [2]), [3]) / 20],
    "Softmax": [softmax],
    "LogSoftmax": [log_softmax],
    "LayerNormalization": [
        torch_norm,
        tensorflow_norm,
        keras_norm,
        lambda op, x: torch_norm(op, x, COLUMN, axes=(2, 3)),
    ],
    "Conv": [
        lambda op, x: op.Conv(op.Pad(x, IMAGE_PADS), KERNEL, pads=[0, 1, 0, 0]),
        lambda op, x: op.Conv(x, KERNEL) + np.float32([[[1]], [[2]]]),
    ],
    "Reshape": [lambda op, x: op.Unsqueeze(x.reshape([6, 20]), [0]).reshape([4, 30])],
    "Mul": [lambda op, x: (x.reshape([6, 20]) * np.float32([[3]])).reshape(X.shape) * 1],
    "Neg": [lambda op, x: -x.astype(np.float64).astype(np.float32)],
}


@pytest.mark.parametrize(
    ("op_type", "spelling"), [(name, item) for name, items in SPELLINGS.items() for item in items]
)
def test_a_spelling_is_one_node(op_type, spelling):
    assert simplified(spelling) == [op_type]


@pytest.mark.parametrize("spelling", [torch_norm, softmax, SPELLINGS["PRelu"][0]])
def test_the_batch_may_be_symbolic(spelling):
    assert len(simplified(spelling, shape=("n", 3, 4, 5))) == 1


@pytest.mark.parametrize(
    ("op_type", "lookalike"),
    [
        ("PRelu", lambda op, x: op.Max(x, x * (COLUMN + 1))),
        ("PRelu", lambda op, x: op.Where(x >= 1, x, x * ROW)),
        ("PRelu", lambda op, x: op.Where(x >= 0, x, x * np.ones((2, 1, 1, 1, 5), np.float32))),
        ("LeakyRelu", lambda op, x: op.Min(x, x * 0.5)),
        ("LeakyRelu", lambda op, x: op.Where(x >= 0, x, x * np.inf)),
        ("Clip", lambda op, x: op.Min(op.Max(x, ROW), 6)),
        ("HardSwish", lambda op, x: x * relu6(op, x + 3) * 0.1667),
        ("Gelu", lambda op, x: x * 0.5 * (op.Erf(x * 0.707) + 1)),
        ("ReduceMean", lambda op, x: op.ReduceSum(x, [2]) / 5),
        ("Softmax", lambda op, x: softmax(op, x, summed=3)),
        ("LayerNormalization", lambda op, x: torch_norm(op, x, axes=(2,))),
        ("LayerNormalization", lambda op, x: torch_norm(op, x, spread_axes=(2,))),
        ("LayerNormalization", lambda op, x: tensorflow_norm(op, x, scales_mean=False)),
    ],
)
def test_a_lookalike_stays(op_type, lookalike):
    assert op_type not in simplified(lookalike)


def test_a_clamp_ends_where_its_own_type_does():
    assert simplified(clamped_slope, np.float16([-4, 0, 3])) == ["LeakyRelu"]


def test_doubles_keep_their_slope_because_onnxruntime_has_no_such_prelu():
    assert "PRelu" not in simplified(SPELLINGS["LeakyRelu"][0], X.astype(np.float64))


def test_merged_bounds_keep_infinity_and_nan():
    def bounded(op, x):
        return op.Max(op.Relu(x), 1)

    assert simplified(bounded, np.float32([np.inf, -np.inf, np.nan, 2])) == ["Clip"]


def test_a_scale_of_another_axis_stays_outside_the_normalization():
    assert simplified(lambda op, x: torch_norm(op, x, COLUMN)) == [
        "LayerNormalization",
        "Mul",
        "Add",
    ]


@pytest.mark.parametrize(
    "padded",
    [
        lambda op, x: op.Pad(x, IMAGE_PADS, 1.0),
        lambda op, x: op.Pad(x, IMAGE_PADS, mode="edge"),
        lambda op, x: op.Pad(x, [1, 0, 1, 0, 0, 0, 0, 0]),
        lambda op, x: op.Pad(x, [0, 0, -1, 0, 0, 0, 1, 0]),
    ],
)
def test_other_padding_stays_before_a_convolution(padded):
    assert simplified(lambda op, x: op.Conv(padded(op, x), KERNEL)) == ["Pad", "Conv"]


@pytest.mark.parametrize(("fill", "before"), [(7, []), (0, ["Pad"])])
def test_an_integer_layer_takes_its_padding_bias_and_clamp(fill, before):
    def layer(op, x):
        padded = op.Pad(x, [0, 1, 0, 0, 0, 0, 2, 0], fill)
        weights = RNG.integers(-128, 128, (2, 2, 2, 5), np.int8)
        (sums,) = IntegerConv()(padded, weights, np.int8(7), np.int8(0))
        scaling = np.int32([2**30]), np.int8([39]), np.int32([5])
        return op.Clip(Rescale()(sums + np.int32([900, -900]), *scaling)[0], -20, 30)

    x = RNG.integers(-128, 128, X.shape, np.int8)
    assert simplified(layer, x) == [*before, "IntegerConv", "Rescale"]


@pytest.mark.parametrize("middle", [np.float32, np.int8, np.uint32, bool])
def test_a_cast_that_loses_something_stays(middle):
    x = np.int32([2**24 + 1, -300, 2])
    assert simplified(lambda op, x: x.astype(middle).astype(np.int64), x) == ["Cast", "Cast"]
