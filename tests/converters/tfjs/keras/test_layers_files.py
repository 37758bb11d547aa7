"""The forms that Layers files take, what their graphs look like, and files that are refused."""

import json

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.running import run
from tests.support.tfjs_files import assert_close
from tests.support.tfjs_files import random as floats
from tests.support.tfjs_layers import functional, layer, sequential, write

X, KERNEL, BIAS = floats(2, 3), floats(3, 3), floats(3)
DENSE = layer("Dense", "d", units=3)
WEIGHTS = {"d/kernel": KERNEL, "d/bias": BIAS}
SOURCE = layer("InputLayer", "x", batch_input_shape=[None, 3])


def op_types(model):
    return [node.op_type for node in model.graph.node]


def dims(port):
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def recurrent_weights(scope, gates, units=2, depth=3):
    shapes = {"kernel": (depth,), "recurrent_kernel": (units,), "bias": ()}
    return {f"{scope}/{role}": floats(*shape, gates * units) for role, shape in shapes.items()}


@pytest.mark.parametrize(
    "topology",
    [
        {"model_config": sequential(DENSE, shape=[None, 3])},
        {"class_name": "Sequential", "config": [layer("Dense", "d", units=3.0, input_dim=3)]},
        {
            "className": "Sequential",
            "config": {
                "layers": [
                    {
                        "className": "Dense",
                        "config": {"name": "d", "units": 3, "inputShape": [3], "useBias": True},
                    }
                ]
            },
        },
        sequential(
            layer(
                "Dense",
                "d",
                units=3,
                batch_input_shape=[1, 3],
                dtype={"config": {"name": "mixed_float16"}},
            )
        ),
        sequential(sequential(DENSE, shape=[None, 3], name="inner"), layer("Dropout", "drop")),
        functional((DENSE, [["x", 0, 0, {}]]), (SOURCE,), inputs=["x"], outputs=["d", 0, 0]),
        *(
            functional(
                (SOURCE,),
                (sequential(DENSE, name="inner", shape=[None, 3]), [["x", 0, 0]]),
                inputs=["x"],
                outputs=[["inner", first_call, 0]],
            )
            for first_call in (0, 1)
        ),
    ],
)
def test_reads_each_writers_topology(topology, tmp_path):
    model = ferry.convert(write(tmp_path, topology, WEIGHTS))
    assert op_types(model) == ["Gemm"]
    assert dims(model.graph.input[0]) == dims(model.graph.output[0]) == ["batch", 3]
    assert_close(run(model, X, route="portable")[0], X @ KERNEL + BIAS)


@pytest.mark.parametrize(
    "names",
    ["d/cell/kernel d/cell/bias", "model/d/kernel model/d/bias", "d/0 d/1", "d/kernel:0 d/bias:0"],
)
def test_reads_each_writers_weight_names(names, tmp_path):
    weights = dict(zip(names.split(), (KERNEL, BIAS), strict=True)) | {"d/kernel/m": -KERNEL}
    model = ferry.convert(write(tmp_path, sequential(DENSE, shape=[None, 3]), weights))
    assert_close(run(model, X, route="portable")[0], X @ KERNEL + BIAS)


@pytest.mark.parametrize(
    ("entry", "want"),
    [
        (
            layer("ReLU", "r", negative_slope=0.5, max_value={"type": "ndarray", "value": 1}),
            X.clip(0, 1),
        ),
        (layer("LeakyReLU", "r", negative_slope=0.5), np.maximum(X, 0.3 * X)),
        (layer("Activation", "r", activation="softmax_v2"), np.exp(X) / np.exp(X).sum(1)[:, None]),
        (layer("Activation", "r", activation="hardSigmoid"), (0.2 * X + 0.5).clip(0, 1)),
        (
            layer("Activation", "r", activation=layer("LeakyReLU", "f", alpha=0.1)),
            np.maximum(X, 0.1 * X),
        ),
    ],
)
def test_options_mean_what_they_do_in_tensorflow_js(entry, want, tmp_path):
    model = ferry.convert(write(tmp_path, sequential(entry, shape=[None, 3])))
    assert_close(run(model, X, route="portable")[0], want)


def test_a_mask_outlasts_a_layer_that_drops_it(tmp_path):
    layers = (
        layer("Masking", "mask"),
        layer("Rescaling", "shift", scale=1, offset=1),
        layer("SimpleRNN", "sum", units=1, activation="linear", use_bias=False),
    )
    weights = {"sum/kernel": [[1]], "sum/recurrent_kernel": [[1]]}
    model = ferry.convert(write(tmp_path, sequential(*layers, shape=[None, None, 1]), weights))
    assert run(model, np.float32([[[2], [0], [4]]]), route="portable")[0].tolist() == [[8]]


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3), ("SimpleRNN", 1)])
def test_a_bidirectional_layer_is_one_standard_node(kind, gates, tmp_path):
    both = layer("Bidirectional", "both", layer=layer(kind, "r", units=2))
    weights = recurrent_weights("both/forward_r", gates) | recurrent_weights(
        "both/backward_r", gates
    )
    model = ferry.convert(write(tmp_path, sequential(both, shape=[None, None, 3]), weights))
    standard = kind.removeprefix("Simple")
    recurrences = [x.name for x in model.graph.node if x.op_type in (standard, "Loop")]
    assert recurrences == [f"both/{standard}"]


@pytest.mark.parametrize(("name", "want"), [("backward_a", [2, 2]), ("backward_b", [2, 0])])
def test_a_backward_layer_counts_only_where_tensorflow_js_cannot_load_it(name, want, tmp_path):
    ahead = layer("SimpleRNN", "a", units=1, use_bias=False, activation="relu")
    back = layer("SimpleRNN", "b", units=1, use_bias=False, activation="hard_swish")
    both = layer("Bidirectional", "both", layer=ahead, backward_layer=back)
    weights = {"both/forward_a/kernel": [[1]], f"both/{name}/kernel": [[1 if want[1] else -2]]}
    weights |= {f"both/{side}/recurrent_kernel": [[0]] for side in ("forward_a", name)}
    model = ferry.convert(write(tmp_path, sequential(both, shape=[None, 1, 1]), weights))
    assert run(model, np.float32([[[2]]]), route="portable")[0].tolist() == [want]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("name", "scopes"),
    [
        *(("inner", x) for x in ("d inner/d", "model/d d", "model/d inner/d")),
        *((name, f"model/d model/{name}/d") for name in ("inner", "model")),
    ],
)
def test_layers_of_one_name_keep_their_own_weights(name, scopes, wrapped, tmp_path):
    entry = layer("TimeDistributed", "d", layer=layer("Dense", "e", units=3)) if wrapped else DENSE
    inner = sequential(entry, shape=[None, 2, 3], name=name)
    first, second = scopes.split()
    weights = {f"{first}/kernel": KERNEL, f"{first}/bias": BIAS}
    weights |= {f"{second}/kernel": KERNEL.T, f"{second}/bias": -BIAS}
    model = ferry.convert(write(tmp_path, sequential(entry, inner, shape=[None, 2, 3]), weights))
    (y,) = run(model, X[None], route="portable")
    assert_close(y[0], (X @ KERNEL + BIAS) @ KERNEL.T - BIAS)


def test_says_what_a_bare_keras_topology_lacks(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(sequential(DENSE, shape=[None, 3])))
    with pytest.raises(ferry.FerryError, match="topology without weights"):
        ferry.convert(tmp_path)


def test_a_stateful_layer_has_variables(tmp_path):
    topology = sequential(layer("LSTM", "r", units=2, stateful=True), shape=[4, 1, 3])
    graph = ferry.convert(write(tmp_path, topology, recurrent_weights("r", 4))).graph
    assert {x.name: dims(x) for x in graph.input} == {"x": [4, 1, 3], "r_h": [4, 2], "r_c": [4, 2]}
    assert [x.name for x in graph.output] == ["r", "r_h_next", "r_c_next"]


def test_options_apply_and_a_normalization_folds(tmp_path):
    layers = (
        layer("Conv2D", "conv", filters=3, kernel_size=1),
        layer("BatchNormalization", "norm", axis=[3], scale=False, center=False, epsilon=1),
        layer("Lambda", "custom", function="raise SystemExit"),
    )
    weights = {"conv/kernel": KERNEL[None, None], "conv/bias": BIAS}
    weights |= {"norm/moving_mean": [1, 2, 3], "norm/moving_variance": [3, 3, 3]}
    path = write(tmp_path, sequential(*layers, shape=[None, None, None, 3]), weights)
    with pytest.raises(ferry.FerryError, match=r"Lambda \(node 'custom'\)"):
        ferry.convert(path)
    model = ferry.convert(path, {"x": [1, 2, 1, 3]}, outputs=["norm"], channels_first=["x", "norm"])
    assert op_types(model) == ["Conv"]
    (y,) = run(model, X.T.reshape(1, 3, 2, 1), route="portable")
    assert_close(y[0, :, :, 0].T, (X @ KERNEL + BIAS - [1, 2, 3]) / 2)


def nested(depth, calls=1):
    model = layer("Activation", "m")
    for _ in range(depth):
        first = int(model["class_name"] == "Model")
        sources = [["x", 0, 0], *(["m", first + n, 0] for n in range(calls))]
        chain = (model, *([source] for source in sources[:-1]))
        model = functional((SOURCE,), chain, inputs=["x"], outputs=sources[-1:], name="m")
    return model


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (nested(17), "nest at most 16 levels"),
        (nested(15, calls=4), "unfold to at most"),
        (DENSE, "neither a Sequential nor"),
        (sequential(DENSE), "states no shape"),
        (sequential(DENSE, shape=[None, 4]), r"'d'.*kernel must have the shape \[4, 3\]"),
        (sequential(DENSE, shape=[None, 3], dtype="string"), "element type string"),
        (sequential(layer("Dense", "e", units=3), shape=[None, 3]), "no weight 'e/kernel'"),
        (sequential(layer("Dense", "d", units="many"), shape=[None, 3]), "'d'.*units"),
        (sequential(layer("Activation", "a", activation="mine"), shape=[None, 3]), "'mine'"),
        (sequential(layer("Masking.mask", "a"), shape=[None, 3]), "unsupported operators"),
        (functional((SOURCE,), (DENSE, [["d", 0, 0]]), inputs=["x"], outputs=["d", 0, 0]), "cycle"),
        (functional((SOURCE,), (DENSE, [["y", 0, 0]]), inputs=["x"], outputs=["d", 0, 0]), "'y'"),
        (functional((SOURCE,), (SOURCE,), inputs=["x"], outputs=["x", 0, 0]), "two layers"),
    ],
)
def test_refuses_with_the_cause(topology, message, tmp_path):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(write(tmp_path, topology, WEIGHTS if "Dense" in str(topology) else None))


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("Einsum", {"args": [{"config": {"keras_history": ["x", 0, 0]}}, 2], "kwargs": {}}),
        ("TFOpLambda", ["_CONSTANT_VALUE", -1, 2, {"y": ["x", 0, 0]}]),
    ],
)
def test_refuses_an_operation_between_layers(kind, call, tmp_path):
    topology = functional((SOURCE,), (layer(kind, "y"), call), inputs=["x"], outputs=["y", 0, 0])
    with pytest.raises(ferry.FerryError, match=f"unsupported operators: .*{kind}"):
        ferry.convert(write(tmp_path, topology))


def in_keras_3(folder, entry, weights=None, version="3.16.0", shape=(None, 3), **keywords):
    entry["config"]["trainable"] = True
    call = {"args": [{"config": {"keras_history": ["x", 0, 0]}}], "kwargs": keywords}
    source = layer("InputLayer", "x", batch_shape=shape)
    model = functional((source,), (entry, call), inputs=["x"], outputs=["d", 0, 0])
    return ferry.convert(write(folder, {"keras_version": version, "model_config": model}, weights))


def test_refuses_a_clip_whose_bounds_cross(tmp_path):
    call = {"args": [{"config": {"keras_history": ["x", 0, 0]}}], "kwargs": {}}
    source, clip = layer("InputLayer", "x", batch_shape=[3]), layer("Clip", "d", x_min=2, x_max=1)
    model = functional((source,), (clip, call), inputs=["x"], outputs=["d", 0, 0])
    with pytest.raises(ferry.FerryError, match="x_min is above x_max"):
        ferry.convert(write(tmp_path, {"keras_version": "3.16.0", "model_config": model}))


@pytest.mark.parametrize(("options", "factor"), [({}, 1), ({"lora_alpha": 3}, 1.5)])
@pytest.mark.parametrize("kind", ["Dense", "Conv1D", "Embedding"])
def test_a_low_rank_update_joins_its_weight(kind, options, factor, tmp_path):
    a, b, role, x = floats(3, 2), floats(2, 3), "kernel", X[None]
    weights, want = KERNEL, x @ (KERNEL + factor * a @ b)
    if kind == "Conv1D":
        weights, a = KERNEL[None], a[None]
    elif kind == "Embedding":
        role, x, want = "embeddings", np.float32([[0, 1, 2]]), (KERNEL + factor * a @ b)[None]
    sizes = dict.fromkeys(("units", "filters", "input_dim", "output_dim"), 3)
    entry = layer(kind, "d", kernel_size=1, use_bias=False, lora_rank=2, **sizes, **options)
    stored = {f"d/{role}": weights, f"d/lora_{role}_a": a, f"d/lora_{role}_b": b}
    model = in_keras_3(tmp_path, entry, stored, shape=x.shape)
    assert_close(run(model, x, route="portable")[0], want)


def test_a_low_rank_update_may_be_merged_already(tmp_path):
    model = in_keras_3(tmp_path, layer("Dense", "d", units=3, lora_rank=2), WEIGHTS)
    assert_close(run(model, X, route="portable")[0], X @ KERNEL + BIAS)


@pytest.mark.parametrize("name", ["d/kernel_scale", "d/lora_kernel_a", "d/2", "other/kernel"])
def test_a_weight_that_no_layer_uses_is_refused(name, tmp_path):
    path = write(tmp_path, sequential(DENSE, shape=[None, 3]), WEIGHTS | {name: BIAS})
    with pytest.raises(ferry.FerryError, match=f"no layer uses the weight '{name}'"):
        ferry.convert(path)
    document = json.loads(path.read_text())
    document["weightsManifest"][0]["weights"][-1]["group"] = "optimizer"
    path.write_text(json.dumps(document))
    assert_close(run(ferry.convert(path), X, route="portable")[0], X @ KERNEL + BIAS)


@pytest.mark.parametrize("outputs", [["d", 0, 0], ["e", 0, 0]])
def test_a_layer_that_is_not_converted_may_have_weights(outputs, tmp_path):
    layers = (SOURCE,), (DENSE, [["x", 0, 0]]), (layer("Mine", "e"), [["d", 0, 0]])
    path = write(tmp_path, functional(*layers, inputs=["x"], outputs=outputs), WEIGHTS | {"w": 1})
    assert_close(run(ferry.convert(path, outputs=["d"]), X, route="portable")[0], X @ KERNEL + BIAS)


def test_an_unknown_option_counts_only_where_keras_gives_the_meaning(tmp_path):
    entry = layer("Dense", "d", units=3, gain=2, later=None)
    model = ferry.convert(write(tmp_path, sequential(entry, shape=[None, 3]), WEIGHTS))
    assert_close(run(model, X, route="portable")[0], X @ KERNEL + BIAS)
    for outer in (entry, layer("TimeDistributed", "d", layer=entry)):
        with pytest.raises(ferry.FerryError, match="'d': sets gain, which"):
            in_keras_3(tmp_path, outer, WEIGHTS)


def test_a_call_in_training_mode_is_refused_where_keras_predicts_with_it(tmp_path):
    entry = layer("Dropout", "d", rate=0.5)
    model = in_keras_3(tmp_path, entry, version="3.10.0", training=True)
    assert_close(run(model, X, route="portable")[0], X)
    with pytest.raises(ferry.FerryError, match="'d': sets training"):
        in_keras_3(tmp_path, entry, training=True)


def test_a_long_chain_needs_no_deep_stack(tmp_path):
    layers = [layer("Dropout", f"drop{n}") for n in range(2000)]
    model = ferry.convert(write(tmp_path, sequential(*layers, shape=[None, 3])))
    assert_close(run(model, X, route="portable")[0], X)


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("IntegerLookup", {}, "vocabulary is not in the file"),
        ("IntegerLookup", {"vocabulary": [4], "pad_to_max_tokens": True}, "pad_to_max_tokens"),
        ("Normalization", {"mean": [1, 2], "variance": [1, 2]}, "do not fit"),
        ("StochasticDepth", {}, "drop_path_rate"),
    ],
)
def test_refuses_preprocessing_that_the_file_does_not_define(kind, config, message, tmp_path):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(write(tmp_path, sequential(layer(kind, "y", **config), shape=[None, 3])))
