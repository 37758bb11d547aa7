"""Runs in Keras 3's environment, for tfjs_layers.py. Prints one line of JSON for each model.

The topology and the weights' names are those of the HDF5 file, which TensorFlow.js's converter
copies. TensorFlow.js can't load such files, so Keras is their oracle.
"""

import base64
import json
import os
import tempfile
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import h5py
import keras
import numpy as np
from keras import layers, ops
from keras.src.applications import convnext, inception_resnet_v2


def chain(shape, *steps, dtype="float32", batch=None):
    return keras.Sequential([keras.Input(shape, batch, dtype), *steps])


def images():
    return chain(
        (9, 8, 2),
        layers.RandomFlip(),
        layers.Rescaling([0.5, 2.0], offset=-1),
        layers.Resizing(11, 10),
        layers.CenterCrop(8, 9),
        layers.Conv2D(4, 3, padding="same", groups=2, activation="hard_sigmoid"),
        layers.DepthwiseConv2D(2, dilation_rate=2, activation=layers.LeakyReLU(0.1)),
        layers.BatchNormalization(axis=1),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.SeparableConv2D(3, 3, strides=2, activation="silu"),
        layers.Conv2DTranspose(3, 1, strides=2, padding="same"),
        layers.ReLU(0.5, negative_slope=0.2, threshold=0.1),
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.Permute((3, 1, 2)),
        layers.Softmax(axis=1),
    )


def sequences():
    return chain(
        (6, 3),
        layers.Conv1D(3, 2, padding="causal", dilation_rate=2),
        layers.ELU(0.5),
        layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(3, "leaky_relu")),
        layers.RNN([layers.LSTMCell(2), layers.GRUCell(3, "selu")], return_sequences=True),
        layers.Conv1D(2, 2, data_format="channels_first"),
        layers.LSTM(2, go_backwards=True),
    )


def masked():
    x = keras.Input((7,), dtype="int32")
    y = layers.Embedding(3, 4, mask_zero=True)(x)
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(y)
    z, state = layers.GRU(3, return_sequences=True, return_state=True)(y)
    last = layers.Bidirectional(layers.SimpleRNN(2))(z)
    decoded = layers.GRU(3)(z, initial_state=state)
    return keras.Model(x, [y, layers.GlobalAveragePooling1D()(z), last, decoded])


def nested():
    x = keras.Input((4,))
    tower = keras.Model(x, layers.Dense(4, "tanh")(x))
    head = chain((4,), layers.Dense(4, dtype="float32"), layers.LayerNormalization())
    a, b = keras.Input((4,)), keras.Input((4,))
    left, right = head(tower(a)), head(tower(tower(b)))
    rows = [layers.RepeatVector(2)(y) for y in (left, right)]
    joined = layers.Concatenate(axis=-2)(rows)
    return keras.Model([a, b], [layers.Dot(1, normalize=True)([left, right]), joined])


def stateful():
    gru = layers.GRU(2, stateful=True)
    return chain((3, 2), layers.LSTM(3, stateful=True, return_sequences=True), gru, batch=2)


def reloaded():
    """Loading an HDF5 file renames the weights, and here two models have a layer of one name."""
    inner = chain((3,), layers.Dense(3, name="dense"))
    model = chain(
        (4, 3),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(3)),
        layers.TimeDistributed(layers.LayerNormalization()),
        layers.RNN([layers.GRUCell(3), layers.GRUCell(3)], return_sequences=True),
        layers.RNN(layers.LSTMCell(3), return_sequences=True),
        layers.GRU(3),
        layers.Dense(3, name="dense"),
        inner,
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.h5"))
        return keras.saving.load_model(path)


def preprocessing():
    image, x, tokens = keras.Input((4, 5, 3)), keras.Input((3,)), keras.Input((4,), dtype="int32")
    steps = [layers.AutoContrast((0, 3)), layers.Normalization(axis=(1, 3)), layers.Identity()]
    y = layers.Pipeline([*steps, layers.RandomInvert()])(image)
    for augmentation in (layers.AugMix, layers.CutMix, layers.MixUp, layers.RandAugment):
        y = augmentation()(y)
    y = convnext.LayerScale(1e-6, 3)(y)
    y = inception_resnet_v2.CustomScaleLayer(0.2)([image, convnext.StochasticDepth(0.5)(y)])
    results = [
        y,
        layers.Normalization(mean=[1.0, 2.0, 3.0], variance=[4.0, 0.5, 9.0], invert=True)(x),
        layers.Normalization(axis=None, mean=1.0, variance=0.0)(x),
        layers.Normalization(axis=None)(x),
        *(
            layers.Discretization([0.5, 1, 2], output_mode=m)(x)
            for m in ("int", "count", "one_hot")
        ),
        layers.IntegerLookup(vocabulary=[7, 2], mask_token=0, num_oov_indices=2)(tokens),
        layers.IntegerLookup(vocabulary=[2, 5], mask_token=0, output_mode="multi_hot")(tokens),
        layers.Embedding(2, 2)(layers.IntegerLookup(vocabulary=[1])(tokens[:, 1:])),
    ]
    return keras.Model([image, x, tokens], results)


def operations():
    x = keras.Input((4, 3))
    y = layers.ReLU(6.0)(x + 3.0) * (1.0 / 6.0) - 2 / (x + np.float32([1, 2, 3]))
    y = ops.stack([y[..., 2], y[..., 1], x[:, ::-1, 0]], axis=-1) ** 2
    z = ops.pad(ops.transpose(y, (0, -1, 1)), ((0, 0), (1, 2), (0, 0)), constant_values=2.0)
    z = ops.concatenate([ops.reshape(z, (-1, 24)), ops.mean(x, axis=1), ops.max(x, (2,))], -1)
    unary = "abs cos erf exp floor gelu hard_sigmoid hard_swish leaky_relu log_softmax relu6 silu"
    row = ops.squeeze(ops.clip(x[:, None, -1] - 1, -0.5, 1), 1)
    rows = [getattr(ops, name)(row) for name in unary.split()]
    product = ops.maximum(1, ops.expand_dims(-row, 1) @ np.float32([[1, -2], [3, 4], [5, -6]]))
    return keras.Model(x, [z, ops.softmax(ops.stack(rows, 1), 1), ops.cast(product, "float32")])


def to_json(x):
    x = np.asarray(x)
    return {"dtype": x.dtype.name, "shape": x.shape, "values": x.ravel().tolist()}


def case(build, random):
    model = build()
    for weight in model.weights:
        weight.assign(random.uniform(0.1 if "variance" in weight.name else -1, 1, weight.shape))
    for layer in model._flatten_layers():
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.h5"))
        with h5py.File(path) as file:
            topology = {"model_config": json.loads(file.attrs["model_config"])}
            topology["keras_version"] = keras.__version__
            groups = file["model_weights"].values()
            weights = {x: group[x][()] for group in groups for x in group.attrs["weight_names"]}
    weights = {name: x.astype(np.float32) for name, x in weights.items()}
    runs = []
    for _ in range(2):
        inputs = [random.uniform(0, 3, (2, *x.shape[1:])).astype(x.dtype) for x in model.inputs]
        outputs = keras.tree.flatten(
            model(inputs if len(inputs) > 1 else inputs[0], training=False)
        )
        runs.append({"inputs": [*map(to_json, inputs)], "outputs": [*map(to_json, outputs)]})
    entries = [{"name": name, "shape": x.shape, "dtype": "float32"} for name, x in weights.items()]
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    return {
        "seed": build.__name__,
        "document": {"modelTopology": topology, "weightsManifest": manifest},
        "weights": base64.b64encode(b"".join(x.tobytes() for x in weights.values())).decode(),
        "runs": runs,
    }


if __name__ == "__main__":
    for build in (images, sequences, masked, nested, stateful, reloaded, preprocessing, operations):
        print(json.dumps(case(build, np.random.default_rng(0))))
