import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import build, run
from tests.support.standard_models import parse
from tests.support.tfjs_files import GraphModel


def domains(path):
    return {node.domain for node in onnx.load(path).graph.node}


def test_convert_writes_the_model_and_is_quiet_in_a_pipe(command):
    result = command("convert", "lookup.tosa", "-o", "a b é.onnx")
    assert onnx.load("a b é.onnx") == ferry.convert("lookup.tosa")
    assert (result.stdout, result.stderr) == ("lookup.tosa -> a b é.onnx\n", "")


def test_progress_shows_on_a_terminal(command, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Converting lookup.tosa" in command("convert", "lookup.tosa", "-o", "m.onnx").stderr


@pytest.mark.parametrize("name", ["MODEL.MS", "model.json", "no extension"])
def test_format_is_known_by_content(command, name):
    shutil.copy("lookup.tosa", name)
    command("convert", name, "-o", "m.onnx")
    assert onnx.load("m.onnx") == ferry.convert("lookup.tosa")


def test_standard_leaves_no_custom_node(command):
    command("convert", "dedup.ms", "--standard", "-o", "m.onnx")
    assert domains("m.onnx") == {""}


@pytest.mark.parametrize("shape", ["ids=n", "ids=3", "ids=[ 3 ]"])
def test_shape_override(command, shape):
    command("convert", "dedup.ms", "--shape", shape, "-o", "m.onnx")
    values, inverse, _ = run(onnx.load("m.onnx"), np.int32([5, 2, 5]))
    assert (values.tolist(), inverse.tolist()) == ([5, 2], [0, 1, 0])


@pytest.mark.parametrize(
    ("shape", "status", "words"),
    [("other=3", 1, "the inputs are ['ids']"), ("ids=2,3", 1, "rank"), ("ids=-1", 2, "NAME=")],
)
def test_bad_shape_override(command, shape, status, words):
    assert (
        words in command("convert", "dedup.ms", "--shape", shape, "-o", "m", status=status).stderr
    )


def test_several_sources_go_on_past_a_refusal(command):
    Path("bad.ms").write_bytes(b"")
    result = command("convert", "lookup.tosa", "bad.ms", "dedup.ms", "-o", "out", status=1)
    assert result.stderr == "Error: bad.ms: the file is empty\n"
    assert sorted(path.name for path in Path("out").iterdir()) == ["dedup.onnx", "lookup.onnx"]


def test_sources_with_one_name_are_refused(command):
    shutil.copy("dedup.ms", "lookup.ms")
    assert (
        "lookup.onnx"
        in command("convert", "lookup.tosa", "lookup.ms", "-o", "out", status=1).stderr
    )


def test_an_input_is_never_overwritten(command):
    Path("link").symlink_to("lookup.tosa")
    command("convert", "dedup.ms", "-o", "m.onnx")
    before = [Path(name).read_bytes() for name in ("lookup.tosa", "m.onnx")]
    assert "also an input" in command("convert", "lookup.tosa", "-o", "link", status=1).stderr
    assert "also an input" in command("lower", "m.onnx", "-o", "./m.onnx", status=1).stderr
    assert [Path(name).read_bytes() for name in ("lookup.tosa", "m.onnx")] == before


def test_a_weight_shard_is_never_overwritten(command):
    g = GraphModel()
    g.write(Path(), g.node("Add", g.placeholder(np.float32, [2]), [1.0, 2.0]))
    assert "also an input" in command("convert", "model.json", "-o", "shard1.bin", status=1).stderr
    assert Path("shard1.bin").read_bytes() == g.data


@pytest.mark.parametrize("rewrite", ["optimize", "lower"])
def test_external_constants_follow_the_model(command, rewrite):
    table = np.arange(2000, dtype=np.float32)
    model = parse("""
        g (int64[n] x) => (float[k] y) { i = Unique(x)\n y = local.Lookup(i) }
        <domain: "local", opset_import: ["": 21]>
        Lookup (i) => (y) { w = Constant<value = float {0}>()\n y = Gather(w, i) }
    """)
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(table))
    onnx.save(model, "in.onnx", save_as_external_data=True, location="w", convert_attribute=True)
    assert "also an input" in command(rewrite, "in.onnx", "-o", "w", status=1).stderr
    Path("other").mkdir()
    command(rewrite, "in.onnx", "-o", "other/out.onnx")
    (y,) = ferry.session("other/out.onnx").run(None, {"x": np.int64([9, 4, 9])})
    assert y.tolist() == [4, 9]


def test_an_unwritable_place_is_named(command):
    result = command("convert", "lookup.tosa", "-o", "missing/m.onnx", status=1)
    assert "cannot write missing/m.onnx" in result.stderr


def test_an_interrupt_while_writing_keeps_the_old_file(command, monkeypatch):
    def interrupted(model, path, **_):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    Path("m.onnx").write_bytes(b"old")
    monkeypatch.setattr("onnx_ir.save", interrupted)
    assert command("convert", "lookup.tosa", "-o", "m.onnx", status=130).stderr == "Interrupted.\n"
    assert Path("m.onnx").read_bytes() == b"old"


def test_optimize_and_lower_say_what_they_changed(command):
    onnx.save(build(lambda x: x.builder.op.Unique(x), np.int32([1])), "unique.onnx")
    assert "with Distinct" in command("optimize", "unique.onnx", "-o", "ours.onnx").stdout
    assert "onnx_ferry" in domains("ours.onnx")
    assert "lowered 1 Distinct" in command("lower", "ours.onnx", "-o", "plain.onnx").stdout
    assert run(onnx.load("plain.onnx"), np.int32([4]), route="portable")[0].tolist() == [4]
    assert "nothing to change" in command("lower", "plain.onnx", "-o", "again.onnx").stdout


@pytest.mark.parametrize("rewrite", ["optimize", "lower"])
def test_optimize_and_lower_name_what_is_not_onnx(command, rewrite):
    Path("m.pte").write_bytes(b"<\0\0\0ET12")
    assert "ExecuTorch" in command(rewrite, "m.pte", "-o", "m", status=1).stderr
    assert "`convert` takes it" in command(rewrite, "dedup.ms", "-o", "m", status=1).stderr


def test_a_path_that_the_system_refuses_is_one_message(command):
    for arguments in (["inspect", "n" * 300], ["convert", "dedup.ms", "-o", "n" * 300]):
        assert "too long" in command(*arguments, status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "convert lookup.tosa -o b.task",
        "convert lookup.tosa --to onnx -o B.TFLite",
        "convert lookup.tosa dedup.ms -o b.ms",
        "convert lookup.tosa --to tosa -o b.onnx",
        "convert lookup.tosa --to onnx -o b.tosa",
        "optimize m.onnx -o b.tosa",
        "lower m.onnx -o b.onnx.gz",
    ],
)
def test_a_name_that_promises_another_format_is_refused(command, arguments):
    onnx.save(ferry.convert("lookup.tosa"), "m.onnx")
    assert "its suffix stands for" in command(*arguments.split(), status=1).stderr
    assert not Path(arguments.split()[-1]).exists()


def test_so_it_is_when_a_graph_is_saved(tmp_path):
    g = ferry.Graph()
    g.output("y", g.input("x", np.float32, [1]))
    with pytest.raises(ferry.FerryError, match="stands for JSON, and this writes ONNX"):
        g.save(tmp_path / "model.JSON")
    assert not list(tmp_path.iterdir())


def test_convert_writes_tensorflow_lite(command):
    onnx.save(ferry.convert("lookup.tosa"), "m.onnx")
    command("convert", "m.onnx", "-o", "M.TFLite")
    assert Path("M.TFLite").read_bytes() == ferry.to_tflite("m.onnx")
    command("convert", "m.onnx", "lookup.tosa", "--to", "tflite", "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["lookup.tflite", "m.tflite"]
    refusal = command("convert", "m.onnx", "--channels-last", "x", "-o", "m.tosa", status=1).stderr
    assert "is for writing TensorFlow Lite" in refusal
