"""Writes TensorFlow.js graph models as its converter does, and checks what we make of them."""

import base64
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnx_ferry as ferry
from tests.support.running import run

_TYPE_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", "object": "STRING"}


def type_name(dtype):
    name = np.dtype(dtype).name
    return f"DT_{_TYPE_NAMES.get(name, name.upper())}"


def tensor(data):
    """An array as it is, or Python values in the type that TensorFlow would give them."""
    if isinstance(data, (np.ndarray, np.generic)):
        return np.asarray(data)
    array = np.array(data)
    kind = array.dtype.kind if array.size else "i"
    return array.astype({"i": np.int32, "f": np.float32, "U": object, "b": bool}[kind])


def random(*shape):
    """Floats of both signs, the same for each shape."""
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def _attribute(value):
    match value:
        case dict():
            return value
        case bool():
            return {"b": value}
        case int():
            return {"i": str(value)}
        case float():
            return {"f": value}
        case str():
            return {"s": base64.b64encode(value.encode()).decode()}
        case list() | tuple():
            tag = "s" if value and isinstance(value[0], str) else "i"
            return {"list": {tag: [_attribute(item)[tag] for item in value]}}
    return {"type": type_name(value)}


class GraphModel:
    """Each method adds a node and returns its name."""

    def __init__(self):
        self.nodes, self.manifest, self.data = [], [], b""
        self.inputs, self.library, self.count = {}, [], 0

    def node(self, op, *inputs, name=None, **attributes):
        """Inputs that aren't names become constants."""
        inputs = [x if isinstance(x, str) else self.const(x) for x in inputs]
        name = name or f"{op}_{self.count}"
        self.count += 1
        attr = {key: _attribute(value) for key, value in attributes.items()}
        self.nodes.append({"name": name, "op": op, "input": inputs, "attr": attr})
        return name

    def placeholder(self, dtype, shape, name=None):
        dims = {"dim": [{"size": str(size)} for size in shape]}
        name = self.node("Placeholder", name=name, dtype=dtype, shape={"shape": dims})
        self.inputs[name] = {"name": f"{name}:0", "dtype": type_name(dtype), "tensorShape": dims}
        return name

    def const(self, data, declared=None, **entry):
        """`entry` overrides the manifest's, so that `data` can be quantized codes."""
        array = tensor(data)
        dtype = "string" if array.dtype == object else array.dtype.name
        entry = {"shape": array.shape, "dtype": dtype, **entry}
        name = self.node("Const", dtype=np.dtype(declared or entry["dtype"].replace("string", "O")))
        self.manifest.append({"name": name, **entry})
        if dtype == "string":
            texts = [text.encode() for text in array.flat]
            self.data += b"".join(len(text).to_bytes(4, "little") + text for text in texts)
        else:
            self.data += array.tobytes()
        return name

    def write(self, folder, *outputs, shard_size=1 << 22, edit=lambda document: None):
        """The path of model.json. `edit` may change the document before it is written."""
        paths = []
        for start in range(0, len(self.data), shard_size):
            paths.append(f"shard{len(paths) + 1}.bin")
            (folder / paths[-1]).write_bytes(self.data[start : start + shard_size])
        named = {f"output_{i}": {"name": name} for i, name in enumerate(outputs)}
        document = {
            "format": "graph-model",
            "signature": {"inputs": self.inputs, "outputs": named},
            "modelTopology": {
                "node": self.nodes,
                "library": {"function": self.library},
                "versions": {"producer": 1987},
            },
            "weightsManifest": [{"paths": paths, "weights": self.manifest}],
        }
        edit(document)
        (folder / "model.json").write_text(json.dumps(document, indent=1))
        return folder / "model.json"


def run_file(path, *arrays):
    """The outputs of the converted model, whose declared shapes must be true."""
    model = ferry.convert(path)
    onnx.checker.check_model(model, full_check=True)
    results = run(model, *arrays, route="portable")
    for info, result in zip(model.graph.output, results, strict=True):
        for dim, size in zip(info.type.tensor_type.shape.dim, result.shape, strict=True):
            assert not dim.HasField("dim_value") or dim.dim_value == size
    return results


def run_operator(op, *operands, outputs=1, dynamic=False, **attributes):
    """One node's outputs. Arrays are the model's inputs; all else is constant.

    With `dynamic`, no input of rank 3 or more, nor one of floats, has a known size.
    """
    model, arrays, inputs = GraphModel(), [], []
    for x in operands:
        if isinstance(x, np.ndarray):
            unknown = dynamic and (x.ndim > 2 or x.dtype.kind == "f")
            inputs.append(model.placeholder(x.dtype, [-1] * x.ndim if unknown else x.shape))
            arrays.append(x)
        else:
            inputs.append(model.const(x))
    if op in ("ConcatV2", "Pack"):
        attributes["N"] = len(operands) - (op == "ConcatV2")
    name = model.node(op, *inputs, **attributes)
    results = [model.node("Identity", f"{name}:{i}") for i in range(outputs)]
    with tempfile.TemporaryDirectory() as folder:
        path = model.write(Path(folder), *results)
        return run_file(path, *arrays)


def assert_close(got, want, tolerance=1e-5):
    """The same type and shape; floats to within rounding, and all else exactly."""
    want = tensor(want)
    want = want.astype(np.float32) if want.dtype == np.float64 else want
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)


def check(op, *operands, want, sizes=("fixed", "dynamic"), tolerance=1e-5, **attributes):
    """Hold one node against `want`, which is a tuple if it has several outputs."""
    want = want if isinstance(want, tuple) else (want,)
    for kind in sizes:
        got = run_operator(
            op, *operands, outputs=len(want), dynamic=kind == "dynamic", **attributes
        )
        for result, expected in zip(got, want, strict=True):
            assert_close(result, expected, tolerance)
