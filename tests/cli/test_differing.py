import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.cli.sensitivity import nudges
from tests.support.tflite_files import Graph, Tensor, constant, fed

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(0, 0.25, (3, 4, 4, 3, 3)).astype(np.float32)


def network(path, shape=(1, 4, 6, 6), spoilt=None, scales=None, names=("a", "b", "y")):
    """Three convolutions with Relus. Their QDQ form leaves the clamp to the QuantizeLinear."""
    nodes, constants = [], []

    def add(op, inputs, name, **attributes):
        for index, x in enumerate(inputs):
            if not isinstance(x, str):
                constants.append(onnx.numpy_helper.from_array(np.asarray(x), f"{name}.{index}"))
        reads = [x if isinstance(x, str) else f"{name}.{i}" for i, x in enumerate(inputs)]
        nodes.append(onnx.helper.make_node(op, reads, [name], f"{name} node", **attributes))
        return name

    def rounded(x, scale, zero, name=None):
        grid = np.float32(scale), np.int8(zero)
        q = add("QuantizeLinear", [x, *grid], f"{x}_QuantizeLinear_Output")
        return add("DequantizeLinear", [q, *grid], name or f"{x}_DequantizeLinear_Output")

    x = rounded("x", 1 / 32, 0) if scales else "x"
    for index, name in enumerate(names):
        w, is_last = WEIGHTS[index].copy(), index == 2
        w[1, 2, 1, 1] += 0.8 * (index == spoilt)
        if scales:
            w = add(
                "DequantizeLinear", [np.int8((w * 64).round()), np.float32(1 / 64)], f"w{index}"
            )
            x = add("Conv", [x, w], name + "_float" * is_last, pads=[1] * 4)
            x = rounded(x, scales[index], -128, name if is_last else None)
        else:
            x = add("Relu", [add("Conv", [x, w], f"{name}_sums", pads=[1] * 4)], name)
    ports = [[onnx.helper.make_tensor_value_info(name, 1, shape)] for name in ("x", x)]
    graph = onnx.helper.make_graph(nodes, "net", *ports, constants)
    opsets = [onnx.helper.make_opsetid("", 21)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


GOOD, RUINED = (0.025, 0.025, 0.025), (0.025, 3, 0.025)


@pytest.fixture
def report(command):
    def run(*arguments, first):
        found = json.loads(command("compare", *arguments, "--json", status=bool(first)).stdout)
        assert found["first_difference"] == first
        return {x["name"]: x for x in found["tensors"]}

    return run


@pytest.mark.parametrize("suffix", ["tflite", "tosa"])
def test_a_written_file_keeps_its_names_and_shows_a_spoilt_weight(command, report, suffix):
    command("convert", network("net.onnx"), "-o", f"net.{suffix}")
    assert {"a", "b", "y"} <= report("net.onnx", f"net.{suffix}", first=None).keys()
    first = "b_sums" if suffix == "tosa" else "b"
    rows = report(network("bad.onnx", spoilt=1), f"net.{suffix}", first=first)
    assert [rows[name]["result"] for name in "aby"] == ["ok", "differs", "differs"]


def test_ports_in_another_layout_and_free_sizes(command, report):
    network("net.onnx", ("n", 4, "h", "w"))
    turned = "--channels-last", "x", "--channels-last", "y"
    command("convert", "net.onnx", "--shape", "x=2,4,5,6", *turned, "-o", "net.tflite")
    types = report("net.onnx", "net.tflite", first=None)["y"]["types"]
    assert types == ["float32[2, 4, 5, 6]", "float32[2, 5, 6, 4]"]
    rows = report("net.onnx", "--shape", "x=n,4,3,7", first=None)
    assert rows["y"]["types"][0] == "float32[1, 4, 3, 7]"


def test_quantizing_differs_where_it_ruins_and_not_where_it_rounds(command, report):
    network("net.onnx")
    rows = report("net.onnx", network("good.onnx", scales=GOOD), first=None)
    assert all(0.005 < rows[name]["error"] < 0.1 for name in "aby")
    report("net.onnx", network("bad.onnx", scales=RUINED), first="b")
    report("bad.onnx", "net.onnx", first="b")
    report("net.onnx", "good.onnx", "--tolerance", 0.001, first="a")

    command("convert", "bad.onnx", "--integer-ports", "-o", "bad.tflite")
    command("convert", "bad.tflite", "-o", "back.onnx")
    np.save("x.npy", RANDOM.normal(size=(1, 4, 6, 6)).astype(np.float32))
    for other in ("bad.tflite", "back.onnx"):
        assert report("net.onnx", other, "x.npy", first="b")["a"]["error"] < 0.05
    assert {x["error"] for x in report("bad.tflite", "back.onnx", first=None).values()} == {0}


def test_integer_layers_round_their_own_way_but_a_spoilt_weight_shows(command, report):
    command("convert", network("net.onnx", scales=GOOD), "-o", "net.tosa")
    assert len(report("net.onnx", "net.tosa", first=None)) >= 3
    report(network("bad.onnx", spoilt=1, scales=GOOD), "net.tosa", first="b")
    assert report(network("float.onnx", spoilt=1), "net.tosa", first="b")["a"]["error"] < 0.05


def test_conversions_with_and_without_qdq_pair_layer_by_layer(command, report):
    for name, spoilt in (("net", None), ("bad", 1)):
        model = network(f"{name}.onnx", (1, 4, 4, 4), spoilt, GOOD)  # Sizes hide the layout.
        command("convert", model, "-o", f"{name}.tflite")
        command("convert", f"{name}.tflite", "--qdq", "-o", f"{name}_qdq.onnx")
    command("convert", "net.tflite", "-o", "exact.onnx")
    for exact in ("net.tflite", "exact.onnx"):
        layers = [*report(exact, "net_qdq.onnx", first=None)]
        report(exact, "bad_qdq.onnx", first=next(x for x in layers if x.startswith("b")))


def dense(name, kind, spoilt=False):
    """One layer, with `kind` of quantizing."""
    real = np.random.default_rng(1).uniform(-1, 1, (32, 64)).astype(np.float32)
    real[3, 5] += 0.1 * spoilt
    w = constant(real) if kind == "none" else constant(np.int8((real * 99).round()), scale=1 / 99)
    graph, x, y = Graph(), fed(np.ones((1, 64), np.float32)), Tensor(np.float32, name="y")
    if kind == "weights":
        w = graph.add("DEQUANTIZE", w, out=Tensor(np.float32, w.shape))
    if kind == "full":
        x = graph.add("QUANTIZE", x, out=Tensor(np.int8, scale=0.03))
        x = graph.add("FULLY_CONNECTED", x, w, fused="NONE", out=Tensor(np.int8, scale=0.2))
        graph.add("DEQUANTIZE", x, out=y)
    else:
        graph.add("FULLY_CONNECTED", x, w, fused="NONE", out=y)
    return graph.save(Path(f"{name}.tflite"))


def test_only_another_kind_of_quantizing_excuses_noise(command, report):
    command("convert", weights := dense("weights", "weights"), "-o", "weights.onnx")
    report(weights, "weights.onnx", first=None)
    report(dense("bad", "weights", spoilt=True), "weights.onnx", first="y")
    for pair in ((dense("float", "none"), weights), (dense("a", "hybrid"), dense("b", "full"))):
        assert 0.001 < report(*pair, first=None)["y"]["error"] < 0.1


@pytest.mark.skipif(not shutil.which("cc"), reason="links a library")
def test_a_compiled_model_is_not_taken_for_a_float_one(command, report):
    command("compile", dense("net", "full"), "-o", "compiled")
    assert (
        json.loads(command("compare", "net.tflite", "compiled", "--json").stdout)["measure"]
        == "largest"
    )


def chaotic(path, factor):
    g = ferry.Graph()
    x = g.input("x", np.float32, [64])
    g.output("y", g.op.Sin(g.op.Mul(x, np.float32(factor))))
    g.save(path)
    return path


def test_sensitivity_is_no_difference(command, report):
    rows = report(chaotic("a.onnx", 1e5), chaotic("b.onnx", 1e5 + 2**-7), first=None)
    assert rows["y"]["result"] == "sensitive"
    assert rows["y"]["error"] > 0.001
    command("compare", "a.onnx", chaotic("c.onnx", 1e5 + 1), status=1)


@pytest.mark.parametrize(("offset", "verdict"), [(0.004, "own sensitivity"), (0.5, "real diff")])
def test_verify_says_whether_sensitivity_explains_a_mismatch(command, offset, verdict):
    x = np.linspace(1, 2, 64, dtype=np.float32)
    np.savez("recorded.npz", x=x, y=np.sin(x * np.float32(1e5)) + np.float32(offset))
    assert verdict in command("verify", chaotic("a.onnx", 1e5), "recorded.npz", status=1).stdout


@ferry.operator(
    domain="differing", shape=lambda x: (x.dtype, x.shape), body=lambda x: x * 2, compile=False
)
def thrice(x):
    return x * 3


def test_one_model_runs_on_kernels_and_on_plain_onnxruntime(report):
    g = ferry.Graph()
    wrong = thrice(g.op.Neg(g.input("x", np.float32, ["n", 3])))
    g.output("y", g.op.Abs(wrong))
    g.save("net.onnx")
    report("net.onnx", first=wrong.ir.name)
    report("lookup.tosa", first=None)

    g = ferry.Graph()
    g.output("y", thrice(g.op.Neg(g.input("x", np.float32, ["n", 3]))))
    g.save("last.onnx")
    assert [x["result"] for x in report("last.onnx", first="y").values()] == ["ok", "differs"]


def test_seeded_inputs_keep_clear_of_failures_and_nans(report):
    for name, last in (("a.onnx", 3), ("b.onnx", 4)):
        g = ferry.Graph()
        rows = g.op.Gather(np.float32([1, last]), g.input(f"{name} ids", np.int64, ["n", "m"]))
        g.output(f"{name} y", rows * g.op.ReduceSum(g.op.Log(g.input("x", np.float32, [9]))))
        g.save(name)
    assert all(
        x["error"] is not None for x in report("a.onnx", "b.onnx", first="Gather:0").values()
    )


def test_names_stay_text(command):
    names = "[red]a", "\x1b[2Jb", "y"
    pair = network("a.onnx", names=names), network("b.onnx", spoilt=1, names=names)
    result = command("compare", *pair, status=1)
    assert "[red]a" in result.stdout
    assert "\\x1b[2Jb" in result.stderr
    assert "\x1b" not in result.output


def test_refusals(command):
    network("a.onnx")
    np.save("x.npy", np.zeros((2, 2), np.float32))
    for arguments, cause in [
        (["x.npy"], "input 'x' takes float32[1, 4, 6, 6]"),
        (["x.npy", "x.npy"], "got 2 inputs"),
        (["--shape", "z=1"], "no input is called 'z'"),
        (["--qdq"], "takes only --shape"),
        ([Path("missing.onnx")], "missing.onnx"),
    ]:
        assert cause in command("compare", "a.onnx", *arguments, status=1).stderr


def test_a_nudge_changes_the_last_bit_but_leaves_masks_and_ids():
    image, mask = np.float32([-1, 0.3, 1, 0, np.inf]), np.float32([0, 1, 1])
    feeds = {"image": image, "mask": mask, "ids": np.arange(3), "places": np.float32([2, 7])}
    for nudged in nudges(feeds, {}):
        steps = nudged["image"].view(np.int32) - image.view(np.int32)
        assert np.abs(steps).tolist() in ([n, n, n, 0, 0] for n in (1, 2, 4))
        assert nudged["mask"].tolist() == [0, 1, 1]
        assert nudged["ids"].tolist() == [0, 1, 2]
        assert nudged["places"].astype(int).tolist() == [2, 7]
