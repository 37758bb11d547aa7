"""A file's labels and normalisation, in `inspect` and in the ONNX model."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import onnx_ferry as ferry
from onnx_ferry.cli import main
from tests.converters.test_bundles import zipped
from tests.support.flatbuffer_writer import serialized, spread
from tests.support.tflite_files import fed, serialize, single

TABLES = spread(
    {
        "Model": "name:str _ _ subgraphs:table[] _ license:str",
        "Subgraph": "_ _ inputs:table[] outputs:table[]",
        "Tensor": "_ _ _ content:table steps:table[] _ files:table[]",
        "Union": "type:u1 value:table",
        "Image": "color_space:i1",
        "Normalization": "mean:f4[] std:f4[]",
        "File": "name:str _ type:i1 locale:str",
    }
)
NORMALIZATION = ("Normalization", {"mean": [0.485, 127.5], "std": [2]})
INPUT = {
    "content": ("Union", {"type": 2, "value": ("Image", {"color_space": 1})}),
    "steps": [("Union", {"type": 1, "value": NORMALIZATION})],
}
OUTPUT = {"files": [("File", {"name": x, "type": 2, "locale": x}) for x in ("en", "de")]}
PORTS = {"inputs": [("Tensor", INPUT)], "outputs": [("Tensor", OUTPUT)]}
METADATA = serialized(
    TABLES, ("Model", {"name": "Pets", "subgraphs": [("Subgraph", PORTS)]}), b"M001"
)
FILES = {
    "en": "\ufeffcat\r\n\r\ndog\r\n",
    "de": "Kätzchen",
    "a:b": "c",
    "d": "Kätzchen".encode("utf-16"),
}


def saved(folder, metadata=METADATA, op="ABS"):
    x = fed(np.int8([[1, 2]]), scale=0.5, name="x")
    data = serialize(single(op, x, out=x.like(name="y")), metadata=metadata) + zipped(FILES)
    (folder / "m.tflite").write_bytes(data)
    return folder / "m.tflite"


def inspected(path):
    return json.loads(CliRunner().invoke(main, ["inspect", str(path), "--json"]).stdout)


def test_the_onnx_model_keeps_it(tmp_path):
    model = ferry.convert(saved(tmp_path))
    assert {x.key.removeprefix("onnx_ferry."): x.value for x in model.metadata_props} == {
        "source.name": "Pets",
        "source.file.a:b": "c",
        "source.unread": "these files are not UTF-8 text: 'd'",
        "color_space:x": "RGB",
        "mean:x": "0.485,127.5",
        "std:x": "2.0",
        "labels:y": "cat\n\ndog",
        "labels_de:y": "Kätzchen",
        "scale:x": "0.5",
        "scale:y": "0.5",
        "zero_point:x": "0",
        "zero_point:y": "0",
    }
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    before, after = inspected(tmp_path / "m.tflite"), inspected(tmp_path / "m.onnx")
    assert (before["notes"], before["metadata"]) == (after["notes"], after["metadata"])


def test_inspect_shows_it_though_the_model_is_refused(tmp_path):
    shown = CliRunner().invoke(main, ["inspect", str(saved(tmp_path, op="Unknown"))]).stdout
    assert all(x in shown for x in ("name: Pets", "labels=3 (cat, , dog)", "mean=0.485,127.5"))


@pytest.mark.parametrize("size", [2, 40])
def test_damaged_metadata_is_no_obstacle(tmp_path, size):
    report = inspected(saved(tmp_path, METADATA[:size]))
    assert (report["obstacles"], list(report["metadata"])) == ([], ["unread"])
