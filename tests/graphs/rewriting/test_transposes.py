from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.rescale import Rescale
from tests.support.random_graphs import random_graph
from tests.support.running import run
from tests.support.standard_models import op_types

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
IMAGE = np.random.default_rng(0).integers(-4, 5, (2, 3, 4, 5)).astype(np.float32)
CHANNELS = np.arange(1, 6, dtype=np.float32)


def operators(model):
    return Counter(op_types(model.graph))


def transposes(model):
    return operators(model)["Transpose"] + operators(model)["Permute"]


def assert_declared_types_hold(model, arrays):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    infos = [*model.graph.output, *model.graph.value_info]
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=info.name) for info in infos)
    for info, array in zip(infos, run(exposed, *arrays, route="portable"), strict=True):
        declared = TensorType.from_proto(info.type)
        assert declared.dtype == array.dtype
        for dim, size in zip(declared.shape or array.shape, array.shape, strict=True):
            assert dim == size or not isinstance(dim, int), info.name


def check(builder, arrays):
    """The model after the pass, which must mean what the model without it means."""
    before = ir.to_proto(export(builder))
    after = ir.to_proto(export(builder, [CancelTransposes()]))
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert transposes(after) <= transposes(before)
    results = (run(model, *arrays, route="portable") for model in (after, before))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
    assert_declared_types_hold(after, arrays)
    return after


def cancelled(function, x=IMAGE, shape=None):
    builder = Builder("net")
    results = function(builder.op, builder.input("x", TensorType(x.dtype, shape or x.shape)))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        builder.output(f"y{index}", result)
    return check(builder, [x])


def layer(x):
    """A stand-in for a convolution: it works channels first, and no transpose passes it."""
    op = x.builder.op
    return op.Transpose(op.CumSum(op.Transpose(x, perm=TO_NCHW), np.int64(1)), perm=TO_NHWC)


def rescale(op, x):
    vectors = np.int32([3, 5, 7, 9, 11]), np.int8([1]), np.int32([0, 1, 2, 3, 4])
    return Rescale(axis=-1)(x.astype(np.int32), *vectors)[0].astype(np.float32)


def quantize(op, x):
    zero = np.arange(5, dtype=np.int8)
    return op.DequantizeLinear(op.QuantizeLinear(x, CHANNELS, zero, axis=3), CHANNELS, axis=-1)


BETWEEN_LAYERS = {
    "nothing": lambda op, x: x,
    "activation": lambda op, x: op.Clip(op.Relu(x), None, 6),
    "bias": lambda op, x: x * CHANNELS + np.ones((4, 1), np.float32),
    "where": lambda op, x: op.Where(x > 0, x, CHANNELS),
    "prelu": lambda op, x: op.PRelu(x, CHANNELS),
    "residual": lambda op, x: x + layer(op.Relu(x)),
    "gate": lambda op, x: x * layer(op.ReduceMax(x, [1, 2])),
    "pad": lambda op, x: op.Pad(x, [0, 1, 2, 0, 0, 0, 1, 3]),
    "edge pad": lambda op, x: op.Pad(x, [0, 0, 1, 0, 0, 0, 2, 0], mode="edge"),
    "computed pad": lambda op, x: op.Pad(x, op.Concat(op.Shape(x), [0, 1, 0, 2], axis=0)),
    "concat": lambda op, x: op.Concat(x, layer(x), IMAGE, axis=-1),
    "split": lambda op, x: op.Mul(*op.Split(x, [1, 4], axis=3)),
    "slice": lambda op, x: op.Slice(op.Slice(x, [0, 1], [2, 3]), [-1], [0], [3], [-2]),
    "squeeze": lambda op, x: op.Unsqueeze(op.Relu(op.Squeeze(op.ReduceMax(x, [1]), [1])), [2]),
    "softmax": lambda op, x: op.Softmax(x),
    "argmax": lambda op, x: x + op.ArgMax(x, axis=3).astype(np.float32),
    "quantization": quantize,
    "gather": lambda op, x: op.Gather(CHANNELS, op.Mod(x.astype(np.int64), 5)),
    "batch gather": lambda op, x: ferry.gather(CHANNELS, op.Mod(x.astype(np.int32), 5), 0, 0),
    "rescale": rescale,
}


@pytest.mark.parametrize("shape", [None, ("n", "h", "w", 5)], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", BETWEEN_LAYERS)
def test_only_the_outer_transposes_remain(name, shape):
    model = cancelled(lambda op, x: layer(BETWEEN_LAYERS[name](op, layer(x))), shape=shape)
    assert transposes(model) == 2


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_meaning(seed):
    check(*random_graph(seed))


def test_pooling_absorbs_the_last_transpose():
    model = cancelled(lambda op, x: op.ReduceSum(op.Relu(layer(x)), [1, 2], keepdims=0))
    assert transposes(model) == 1


def test_a_transpose_stops_before_a_fork():
    def net(op, x):
        joined = layer(x) + layer(op.Neg(x))
        return tuple(op.Flatten(piece) for piece in op.Split(joined, [1, 2, 2], axis=3))

    assert transposes(cancelled(net)) == 2


def test_a_transpose_moves_to_the_narrowest_type():
    model = cancelled(lambda op, x: op.Flatten(layer(x).astype(np.int8).astype(np.int64)))
    assert [node.op_type for node in model.graph.node][2:5] == ["Cast", "Transpose", "Cast"]


def test_a_models_own_permutes_cancel_against_the_layers():
    model = cancelled(
        lambda op, x: ferry.permute(op.Relu(layer(ferry.permute(x, TO_NHWC))), TO_NCHW)
    )
    assert operators(model) == {"CumSum": 1, "Relu": 1}


def test_merged_permutes_stay_a_permute():
    model = cancelled(lambda op, x: op.Transpose(op.Relu(ferry.permute(x)), perm=TO_NHWC))
    assert operators(model) == {"Permute": 1, "Relu": 1}


@pytest.mark.parametrize("perm", [(0, 1, 2), (1, 0, 2), (2, 1, 0), None])
def test_a_lone_permute_stays(perm):
    model = cancelled(lambda op, x: op.ReduceSum(ferry.permute(x, perm)), IMAGE[0, :1])
    assert [node.op_type for node in model.graph.node] == ["Permute", "ReduceSum"]


@pytest.mark.parametrize("shape", [(2, 1, 1, 5), ("n", 1, 1, "c")])
def test_moving_unit_axes_is_a_reshape(shape):
    assert transposes(cancelled(lambda op, x: layer(x), IMAGE[:, :1, :1], shape)) == 0


def test_outputs_keep_their_names_when_everything_cancels():
    def net(op, x):
        y = op.Transpose(op.Transpose(x))
        return y, op.Transpose(op.Transpose(y))

    assert operators(cancelled(net)) == {"Identity": 2}


def test_source_names_survive():
    def net(op, x):
        for name, function in (("first", layer), ("relu", op.Relu), ("second", layer)):
            x = function(x)
            x.builder.suggest_name(x, name)
        return op.Flatten(x)

    names = {name for node in cancelled(net).graph.node for name in node.output}
    assert {"relu/transposed", "second"} <= names
    assert not {"first", "relu"} & names


def test_bodies_are_rewritten_and_still_see_outer_values():
    def net(op, x):
        outer = op.Relu(layer(x))
        flag = op.ReduceSum(layer(outer), keepdims=0) > 0
        return control_flow.cond(x.builder, flag, lambda: layer(layer(outer) + 1), lambda: outer)

    assert transposes(cancelled(net)) == 4
