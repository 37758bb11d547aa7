import codecs

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.tfjs_files import GraphModel, assert_close, random, run_file, tensor

X = random(2, 3)
WEIGHTS = random(3, 4)


def write_dense(folder, **options):
    g = GraphModel()
    product = g.node("MatMul", g.placeholder(np.float32, [-1, 3], name="x"), WEIGHTS, name="dense")
    return g.write(folder, g.node("Relu", product, name="y"), **options)


def assert_dense(path):
    assert_close(run_file(path, X)[0], np.maximum(X @ WEIGHTS, 0))


def port_names(path):
    graph = ferry.convert(path).graph
    return [value.name for value in graph.input], [value.name for value in graph.output]


def nodes(document):
    return document["modelTopology"]["node"]


def group(document):
    return document["weightsManifest"][0]


def test_weights_straddle_shards_and_a_folder_stands_for_its_model(tmp_path):
    write_dense(tmp_path, shard_size=7)
    assert_dense(tmp_path)


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    path = write_dense(tmp_path)
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_dense(path)


def test_a_whole_number_may_have_a_point(tmp_path):
    assert_dense(
        write_dense(tmp_path, edit=lambda d: group(d)["weights"][0].update(shape=[3.0, 4]))
    )


def test_node_order_control_inputs_and_unused_nodes_do_not_matter(tmp_path):
    def edit(document):
        nodes(document)[-1]["input"].append("^barrier")
        nodes(document).append({"name": "barrier", "op": "NoOp", "input": ["^x"]})
        nodes(document).append({"name": "unused", "op": "RFFT", "input": ["x"]})
        nodes(document).reverse()

    assert_dense(write_dense(tmp_path, edit=edit))


def test_the_json_of_early_converters(tmp_path):
    g = GraphModel()
    x = g.node("Placeholder", dtype={"type": 1}, shape={"shape": {"dim": [{"size": 3}]}})
    y = g.node("MirrorPad", x, [[1, 0]], mode={"s": list(b"REFLECT")})
    assert_close(run_file(g.write(tmp_path, y), X[0])[0], X[0, [1, 0, 1, 2]])


@pytest.mark.parametrize(
    ("edit", "names"),
    [
        (lambda d: d.update(userDefinedMetadata={"signature": d.pop("signature")}), "x output_0"),
        (lambda d: d.pop("signature"), "x y"),
        (lambda d: d["signature"].pop("inputs"), "x output_0"),
        (lambda d: d["signature"].update(inputs={"image": {"name": "x:0"}}), "image output_0"),
        (lambda d: d["signature"].update(outputs={"dense": {"name": "y:0"}}), "x dense"),
        (lambda d: d["signature"]["inputs"].update(frozen={"name": "Const_1:0"}), "x output_0"),
    ],
)
def test_where_the_names_come_from(tmp_path, edit, names):
    path = write_dense(tmp_path, edit=edit)
    assert port_names(path) == tuple([name] for name in names.split())
    assert_dense(path)


def test_the_signature_gives_the_order_and_the_integer_widths(tmp_path):
    def edit(document):
        signature = document["signature"]
        signature["inputs"] = dict(reversed(signature["inputs"].items()))
        signature["outputs"]["output_0"]["dtype"] = "DT_INT64"

    g = GraphModel()
    a, b = (g.placeholder(np.int32, [], name=name) for name in "ab")
    path = g.write(tmp_path, g.node("Sub", a, b), a, edit=edit)
    assert port_names(path) == (["b", "a"], ["output_0", "output_1"])
    difference, same = run_file(path, tensor(1), tensor(5))
    assert_close(difference, np.int64(4))
    assert_close(same, 5)


def test_a_default_stands_unless_the_signature_makes_it_an_input(tmp_path):
    g = GraphModel()
    x = g.node("PlaceholderWithDefault", 2.0, dtype=np.float32, shape={"shape": {}})
    y = g.node("Mul", x, g.placeholder(np.float32, []))
    assert_close(run_file(g.write(tmp_path, y), tensor(3.0))[0], 6.0)
    g.inputs["factor"] = {"name": x}
    assert_close(run_file(g.write(tmp_path, y), tensor(3.0), tensor(5.0))[0], 15.0)


def test_every_kind_of_weight(tmp_path):
    def quantized(codes, dtype, **affine):
        return g.const(codes, dtype=dtype, quantization={"dtype": codes.dtype.name, **affine})

    g = GraphModel()
    weights = {
        g.const([True, False, True]): [True, False, True],
        g.const([["", "日本"]]): [["", "日本"]],
        g.const([-5], declared=np.int64): np.int64([-5]),
        quantized(np.uint8([0, 3, 255]), "float32", scale=0.5, min=-1): [-1, 0.5, 126.5],
        quantized(np.uint16([1, 65535]), "float32", scale=2, min=0): [2.0, 131070],
        quantized(np.uint8([0, 1, 4]), "int32", scale=1, min=-1.5): [-1, 0, 3],
        quantized(np.float16([0.25, -np.inf]), "float32"): [0.25, -np.inf],
    }
    results = run_file(g.write(tmp_path, *weights, shard_size=5))
    for got, want in zip(results, weights.values(), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("shard", ["shard1.bin", "shard2.bin", "shard3.bin"])
def test_a_short_or_missing_shard_is_named(tmp_path, shard):
    path = write_dense(tmp_path, shard_size=20)
    (tmp_path / shard).write_bytes(b"1234")
    with pytest.raises(ferry.FerryError, match=rf"the shard '{shard}' \(4 bytes\) is too short"):
        ferry.convert(path)
    (tmp_path / shard).unlink()
    with pytest.raises(ferry.FerryError, match=f"'{shard}' is missing"):
        ferry.convert(path)


@pytest.mark.parametrize("name", ["../outside.bin", "{}/outside.bin", "link.bin"])
def test_a_shard_may_not_leave_the_folder(tmp_path, name):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    path = write_dense(folder, edit=lambda d: group(d).update(paths=[name.format(tmp_path)]))
    with pytest.raises(ferry.FerryError, match="outside the model's folder"):
        ferry.convert(path)


def test_a_model_linked_into_a_cache_is_read(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    write_dense(blobs)
    (snapshot := tmp_path / "snapshot").mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(blob)
    assert_dense(snapshot)


def test_one_refusal_names_every_obstacle(tmp_path):
    ops = ["Frobnicate", "RaggedRange", "RandomUniform", "StringSplit"]
    g = GraphModel()
    path = g.write(tmp_path, *(g.node(op, 1.0) for op in ops))
    (tmp_path / "shard1.bin").unlink()
    with pytest.raises(ferry.FerryError) as refusal:
        ferry.convert(path)
    for words in [*ops, "ragged tensors", "random numbers", "text", "shard1.bin"]:
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.pop("modelTopology"), "not a TensorFlow.js model"),
        (lambda d: nodes(d).append(nodes(d)[0]), "two nodes are named 'x'"),
        (lambda d: nodes(d)[2].update(input=["y", "y"]), "cycle"),
        (lambda d: nodes(d)[2].update(input=["x", "nowhere"]), "'nowhere'"),
        (lambda d: nodes(d)[3].update(input=["dense:1"]), "gives 1 outputs"),
        (lambda d: nodes(d)[3].update(input=["dense:999999999"]), "at most 4096 outputs"),
        (lambda d: nodes(d)[2].update(attr={"transpose_a": {"b": "no"}}), "'transpose_a'"),
        (lambda d: group(d)["weights"].clear(), "no weight of this name"),
        (lambda d: group(d)["weights"][0].update(shape=[10**6, 10**6]), "too short"),
        (lambda d: group(d)["weights"][0].update(shape=[0, 2**62, 2**62]), "too large"),
        (lambda d: group(d)["paths"].append("./shard1.bin"), "twice"),
        (lambda d: group(d)["paths"].append("shard1.bin"), "twice"),
    ],
)
def test_bad_files(tmp_path, edit, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.convert(write_dense(tmp_path, edit=edit))


@pytest.mark.parametrize("text", [b'{"a": ', b'{"a": "\xff"}', b'{"a":' + b"[" * 100_000])
def test_bad_json(tmp_path, text):
    (tmp_path / "model.json").write_bytes(text)
    with pytest.raises(ferry.FerryError, match="not valid JSON"):
        ferry.convert(tmp_path)


def test_an_output_with_the_key_of_an_input_gets_a_suffix(tmp_path):
    model = GraphModel()
    x = model.placeholder(np.float32, [1], "x")

    def share_keys(document):
        document["signature"]["outputs"] = {"x": {"name": "minus"}, "x_out": {"name": x}}

    path = model.write(tmp_path, model.node("Neg", x, name="minus"), edit=share_keys)
    assert [info.name for info in ferry.convert(path).graph.output] == ["x_out_1", "x_out"]
    assert [y.item() for y in run_file(path, tensor([2.0]))] == [-2, 2]
