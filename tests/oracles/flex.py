"""Records TensorFlow's answers for tests/converters/tflite/test_flex.py.

Run it in an environment that has tensorflow-cpu: python tests/oracles/flex.py
"""

import runpy
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parents[1] / "converters" / "tflite"


def operators():
    for number, (op, inputs, attributes) in enumerate(
        runpy.run_path(FOLDER / "flex_cases.py")["CASES"]
    ):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            function, operands = getattr(tf.raw_ops, op), list(map(tf.constant, inputs))
            if op == "Einsum":
                operands = [operands]
            made = tf.nest.flatten(function.__wrapped__(*operands, **attributes))
            made = made[:1] if op.startswith("FusedBatchNorm") else made
            node = made[0].op.node_def.SerializeToString()
            yield f"{number}/node", np.frombuffer(node, np.uint8)
            yield from ((f"{number}/{i}", y) for i, y in enumerate(session.run(made)))


def models():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    x[0, 3:] = 0
    both_ways = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    for name, steps, stack in (
        ("masked", 5, [layers.Masking(), layers.LSTM(2, return_sequences=True)]),
        ("stacked", None, [both_ways, layers.LSTM(2)]),
    ):
        model = keras.Sequential([keras.Input((steps, 3)), *stack])
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        sets = tf.lite.OpsSet
        converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
        yield f"{name}/file", np.frombuffer(converter.convert(), np.uint8)
        yield from {f"{name}/x": x, f"{name}/y": model(x).numpy()}.items()


if __name__ == "__main__":
    np.savez_compressed(FOLDER / "recorded_flex.npz", **dict(operators()), **dict(models()))
