import json
import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.cli import main
from onnx_ferry.runtime import direct
from tests.support.flatbuffer_writer import serialized
from tests.support.ms_codes import TABLES
from tests.support.running import build
from tests.support.standard_models import parse

OLD_GRAPH = {"outputs": [0], "nodes": [("CNode", {})], "tensors": [("Tensor", {})]}
OLD_MINDSPORE = serialized(TABLES, ("MetaGraph", OLD_GRAPH), None)


def test_version_through_a_real_process():
    command = [sys.executable, "-m", "onnx_ferry", "--version"]
    assert metadata.version("onnx-ferry") in subprocess.check_output(command, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
def test_ctrl_c_during_a_cold_compile(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "onnx_ferry", "demo"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # A shell's background jobs ignore the signal, and pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline().startswith("compiling")
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read().strip(), process.wait()) == ("Interrupted.", 130)
    assert not list(tmp_path.rglob("*.o"))


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_help(command, name):
    summary = main.commands[name].help.splitlines()[0]
    assert summary in " ".join(command(name, "--help").stdout.split())
    assert f"  {name} " in command("-h").stdout


def test_demo(command):
    shown = command("demo").stdout
    assert "lookup.tosa (TOSA) became BatchGather, Permute" in shown
    assert "[50, 10, 30, 10]" in shown
    assert "distinct_ids = [7, 3, 1, 9]" in shown


def test_inspect_as_json(command):
    report = json.loads(command("inspect", "dedup.ms", "--json").stdout)
    assert report["inputs"] == [{"name": "ids", "type": "int32", "shape": [8]}]
    assert report["outputs"][0]["shape"] == ["distinct_count_0"]
    assert report["operators"] == {"Gather": 2, "Unique": 1}
    assert report["unsupported"] == report["obstacles"] == []


def test_inspect_a_file_that_cannot_be_converted(command):
    float_input = {"dtype": {"type": "DT_FLOAT"}, "shape": {"shape": {"dim": [{"size": "2"}]}}}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": float_input},
        {"name": "y", "op": "Frobnicate", "input": ["x"]},
    ]
    Path("model.json").write_text(json.dumps({"modelTopology": {"node": nodes}}))
    shown = command("inspect", ".").stdout
    assert "TensorFlow.js" in shown
    assert ["Frobnicate", "1", "unsupported"] in [line.split() for line in shown.splitlines()]
    assert json.loads(command("inspect", ".", "--json").stdout)["unsupported"] == ["Frobnicate"]


def test_names_stay_text(command):
    g = ferry.Graph()
    g.output("y", ferry.permute(g.input("[red]x[/bold]\x1b[2J:smile:", np.int8, ["n"])))
    onnx.save(g.model(), "m.onnx")
    shown = command("inspect", "m.onnx").stdout
    assert "[red]x[/bold]\\x1b[2J:smile:" in shown
    assert "onnx_ferry::Permute" in shown


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"<\0\0\0ET12eh00", "ExecuTorch"),
        (b"<\0\0\0ABCD", "unknown format"),
        (b"\x14\0\0\0ORTM", ".ort"),
        (b'{\0\0\0\0\0\0\0{"w":', "safetensors"),
        (b"\x08\x01\x12\x80", "SavedModel"),
        (b"\x1c\0\0\0MSL1", "older schema, MSL1"),
        (OLD_MINDSPORE, "older schema, which has no identifier"),
        (bytes(64) + b"(\0\0\0MSL2", "behind zero bytes"),
        (b"func.func @main() { tosa.add }", "tosa-translate --serialize"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"plain words", "unknown format"),
        (b"\x08\x0a\xff", "ONNX"),
    ],
)
@pytest.mark.parametrize("arguments", [["inspect"], ["convert", "-o", "m"], ["run", "-o", "m"]])
def test_what_is_not_a_model_is_named(command, arguments, contents, cause):
    Path("model.tosa").write_bytes(contents)
    message = command(*arguments, "model.tosa", status=1).stderr
    assert message.startswith("Error: model.tosa: ")
    assert cause in message


@pytest.mark.parametrize("producer", ["TOSA tools", "ORTModule"])
def test_a_producers_name_is_no_identifier(command, producer):
    model = ferry.convert("lookup.tosa")
    model.producer_name = producer
    onnx.save(model, "m.onnx")
    assert command("inspect", "m.onnx").stdout.startswith("m.onnx: ONNX")
    command("lower", "m.onnx", "-o", "plain.onnx")


def test_inspect_shows_what_is_fused_and_compiles_nothing(command, monkeypatch):
    model = build(lambda x: x.builder.op.CumSum(x * 3 + 1, 0), np.zeros(10**5, np.int32))
    onnx.save(model, "chain.onnx")
    monkeypatch.setattr(direct, "address_of", None)
    bound = json.loads(command("inspect", "chain.onnx", "--fused", "--json").stdout)["bound"]
    assert [(x["type"], x["passes"]) for x in bound] == [
        ("OnnxFerryRegion", [["Mul", "Add"]]),
        ("CumSum", []),
    ]
    assert "Mul, Add" in command("inspect", "chain.onnx", "--fused").stdout


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ("y = Hardmax(x)", "no kernel computes"),
        ("y = MatMul(x, x)", "onnxruntime is faster"),
        ("y = Neg(x)", "alone"),
        ("y = Pow(x, x)", "these types, shapes or attributes"),
        ("y = local.Unknown(x)", "don't know the domain 'local'"),
        ("a = Exp(x) y = Floor(a)", "last bit"),
    ],
)
def test_inspect_says_why_a_node_stays(command, nodes, why):
    onnx.save(parse(f"g (float[400, 400] x) => (float[400, 400] y) {{ {nodes} }}"), "m.onnx")
    bound = json.loads(command("inspect", "m.onnx", "--fused", "--json").stdout)["bound"]
    assert why in bound[0]["reason"]


def test_ctrl_c_inside_generated_code_has_the_same_status(tmp_path):
    (tmp_path / "interrupted.py").write_text(
        "import onnx_ferry\n"
        "from onnx_ferry.cli import main\n"
        "onnx_ferry.convert = lambda path: exec('raise KeyboardInterrupt')\n"
        "main(['demo'])\n"
    )
    assert subprocess.run([sys.executable, "-m", "interrupted"], cwd=tmp_path).returncode == 130
