import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.converters.test_options import MAGNITUDE, NCHW, X, nnacl, tfjs, tosa

FLAGS = ["--until", "magnitude", "--channels-first", "x", "--channels-first", "magnitude"]


def test_the_flags_are_the_arguments_of_convert(command):
    command("convert", tosa(Path()), *FLAGS, "-o", "m.onnx")
    want = ferry.convert("m.tosa", outputs=["magnitude"], channels_first=["x", "magnitude"])
    assert onnx.load("m.onnx") == want


def test_run_verify_and_inspect_take_them_too(command):
    source = nnacl(Path(), last="Custom")
    np.save("input_0.npy", X.transpose(NCHW))
    command("run", source, "input_0.npy", *FLAGS, "-o", ".")
    np.testing.assert_array_equal(np.load("output_0.npy"), MAGNITUDE.transpose(NCHW))
    command("verify", source, ".", *FLAGS)
    report = json.loads(command("inspect", source, "--json", *FLAGS).stdout)
    assert [x["shape"] for x in report["inputs"] + report["outputs"]] == [
        [1, 3, 4, 5],
        [1, 2, 4, 5],
    ]
    assert report["obstacles"] == []


@pytest.mark.parametrize("arguments", [["inspect"], ["run", "-o", "out"]])
def test_they_are_refused_for_an_onnx_model(command, arguments):
    command("convert", "lookup.tosa", "-o", "m.onnx")
    result = command(*arguments, "m.onnx", "--until", "columns", status=1)
    assert (
        result.stderr == "Error: m.onnx: --until applies to a source model, and this one is ONNX\n"
    )


@pytest.mark.parametrize("write", [tosa, nnacl, tfjs])
def test_inspect_lists_names_that_until_takes(command, write):
    source = write(Path())
    tensors = {
        x["name"]: x for x in json.loads(command("inspect", source, "--json").stdout)["tensors"]
    }
    assert tensors.keys() - {"last"} == {"conv", "magnitude", "y"}
    assert (tensors["conv"]["type"], tensors["conv"]["shape"]) == ("float32", [1, 4, 5, 2])
    assert [y.name for y in ferry.convert(source, outputs=tensors).graph.output] == list(tensors)
    assert "magnitude" in command("inspect", source, "--tensors").stdout
    assert "magnitude" not in command("inspect", source).stdout


def test_names_are_listed_though_the_model_is_refused(command):
    shown = command("inspect", tfjs(Path(), last="Frobnicate"), "--tensors").stdout
    assert ["magnitude", "Abs", "?", "[...]"] in [line.split() for line in shown.splitlines()]
