"""Writes Layers models, and holds converted ones against what TensorFlow.js or Keras gave."""

import base64
import json
import re

import numpy as np
import onnx

import onnx_ferry as ferry
from tests.support.running import open_session


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def sequential(*layers, shape=None, name="model", dtype="float32"):
    source = layer("InputLayer", "x", batch_input_shape=shape, dtype=dtype)
    return layer("Sequential", name, layers=[source, *layers] if shape else list(layers))


def functional(*layers, inputs, outputs, name="model"):
    """`layers` are each a layer and then its calls: lists of `(layer, call, output)`."""
    entries = [
        {**entry, "name": entry["config"]["name"], "inbound_nodes": calls}
        for entry, *calls in layers
    ]
    ports = {"input_layers": [[x, 0, 0] for x in inputs], "output_layers": outputs}
    return layer("Model", name, layers=entries, **ports)


def write(folder, topology, weights=None):
    arrays = {name: np.asarray(x, np.float32) for name, x in (weights or {}).items()}
    entries = [{"name": name, "shape": x.shape, "dtype": "float32"} for name, x in arrays.items()]
    document = {
        "modelTopology": topology,
        "weightsManifest": [{"paths": ["weights.bin"], "weights": entries}],
    }
    return _save(folder, document, b"".join(x.tobytes() for x in arrays.values()))


def write_case(folder, case):
    """A case is a line that an oracle's script printed."""
    return _save(folder, case["document"], base64.b64decode(case["weights"]))


def _save(folder, document, weights):
    (folder / "weights.bin").write_bytes(weights)
    (folder / "model.json").write_text(json.dumps(document))
    return folder / "model.json"


def classes_in(case):
    found = set(re.findall(r'"class_name": "(\w+)"', json.dumps(case["document"])))
    return found - {"Constant", "Ones", "Orthogonal", "RandomUniform", "VarianceScaling", "Zeros"}


def check_case(folder, case, route="portable", **options):
    """Each run starts from the state that the one before left."""
    model = ferry.convert(write_case(folder, case), **options)
    onnx.checker.check_model(model, full_check=True)
    session, state = open_session(model, route), {}
    for run in case["runs"]:
        feeds = zip(session.get_inputs(), map(_array, run["inputs"]), strict=True)
        results = session.run(None, {port.name: x for port, x in feeds} | state)
        for port, result in zip(model.graph.output, results, strict=True):
            for dim, size in zip(port.type.tensor_type.shape.dim, result.shape, strict=True):
                assert not dim.HasField("dim_value") or dim.dim_value == size
        named = {port.name: x for port, x in zip(model.graph.output, results, strict=True)}
        state = {
            x.name: named.pop(f"{x.name}_next") for x in session.get_overridable_initializers()
        }
        for got, want in zip(named.values(), map(_array, run["outputs"]), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(abs(want).max(), 0.1))


def _array(tensor):
    return np.array(tensor["values"], tensor["dtype"]).reshape(tensor["shape"])
