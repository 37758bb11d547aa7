"""Whatever has happened to a file, it converts or is refused with the cause."""

import json
import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry import FerryError
from tests.converters.nnacl.cases import weights
from tests.converters.tflite.cases import drawn
from tests.support import tflite_files
from tests.support.ms_writer import MsFile
from tests.support.running import open_session
from tests.support.tfjs_files import GraphModel, random
from tests.support.tosa_files import Block, serialize

pytestmark = pytest.mark.filterwarnings("error")

X = np.float32([1, -2])
MODELS = files("onnx_ferry.models")
LFS_POINTER = b"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 9\n"
BYTES = [0, 1, 4, 127, 255]
JSON_VALUES = [None, True, -1, 0, 2**31, 2**63, 1.5, "", "-2", "x", "\0", "\ud800", [], [[]], {}]


def tosa_samples(folder):
    return [
        x.read_bytes() for x in (MODELS / "lookup.tosa", *Path(__file__).parent.glob("*/*.tosa"))
    ]


def nnacl_samples(folder):
    cases = [case.save(folder / "case.ms").read_bytes() for case in weights.CASES]
    return [(MODELS / "dedup.ms").read_bytes(), *cases]


def tflite_samples(folder):
    names = "convolution-int8 sparse-float16 variable_in_a_loop detection-uint8-fast strings"
    return [tflite_files.serialize(drawn(name)[0]) for name in names.split()]


def tfjs_samples(folder):
    g = GraphModel()
    x = g.placeholder(np.float32, [-1, 4, 4, 2])
    y = g.node("Conv2D", x, random(3, 3, 2, 2), strides=[1, 2, 2, 1], padding="SAME")
    y = g.node("Split", 3, y, num_split=2)
    return [g.write(folder, g.node("Cast", f"{y}:1", DstT=np.int32)).read_bytes()]


def altered_bytes(data, rng):
    altered = np.frombuffer(data, np.uint8).copy()
    altered[rng.integers(8, len(data), 2)] = rng.choice(BYTES, 2)
    return altered.tobytes()


def altered_json(data, rng):
    def places(tree):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            if isinstance(tree[key], (dict, list)):
                yield from places(tree[key])

    document = json.loads(data)
    every = list(places(document))
    container, key = every[rng.integers(len(every))]
    container[key] = JSON_VALUES[rng.integers(len(JSON_VALUES))]
    return json.dumps(document).encode()


def outcome(folder, data):
    """The model, or the refusal's message."""
    (folder / "model").write_bytes(data)
    try:
        return ferry.convert(folder / "model")
    except FerryError as error:
        return str(error)


@pytest.mark.parametrize(
    ("samples", "alter"),
    [
        (tosa_samples, altered_bytes),
        (nnacl_samples, altered_bytes),
        (tflite_samples, altered_bytes),
        (tfjs_samples, altered_json),
    ],
)
def test_an_altered_file_gives_a_valid_model_or_a_refusal(samples, alter, tmp_path):
    rng, originals, converted = np.random.default_rng(0), samples(tmp_path), 0
    for turn in range(250):
        result = outcome(tmp_path, alter(originals[turn % len(originals)], rng))
        if isinstance(result, str):
            assert result.encode().startswith(bytes(tmp_path))
            continue
        converted += 1
        open_session(result, "portable")
        ports = [*result.graph.input, *result.graph.output]
        if all(port.type.tensor_type.HasField("shape") for port in ports):
            onnx.checker.check_model(result, full_check=True)
    assert 25 < converted < 225


@pytest.mark.parametrize("samples", [tosa_samples, nnacl_samples, tflite_samples, tfjs_samples])
def test_a_cut_file_is_refused_unless_only_padding_went(samples, tmp_path):
    data = samples(tmp_path)[0]
    whole = outcome(tmp_path, data)
    assert "empty" in outcome(tmp_path, b"")
    for length in range(8, len(data), 7):
        result = outcome(tmp_path, data[:length])
        assert result == whole or "cut short" in result or "not valid JSON" in result


@pytest.mark.parametrize("samples", [tosa_samples, nnacl_samples, tflite_samples])
def test_no_offset_or_length_leads_outside_the_file(samples, tmp_path):
    data = samples(tmp_path)[0]
    results = [
        outcome(tmp_path, data[:place] + b"\xf0\xff\xff\x7f" + data[place + 4 :])
        for place in range(0, len(data), 12)
    ]
    assert "points outside" in results[0]
    assert sum(isinstance(x, str) and "points outside" in x for x in results) > len(results) // 4


def test_one_format_under_the_identifier_of_another(tmp_path):
    tosa, ms = tosa_samples(tmp_path)[0], nnacl_samples(tmp_path)[0]
    assert isinstance(outcome(tmp_path, tosa.replace(b"TOSA", b"MSL2", 1)), str)
    # Which field fails first depends on where the writer happened to put it.
    assert re.search("TOSA|damaged|schema", outcome(tmp_path, ms.replace(b"MSL2", b"TOSA", 1)))
    assert "not a TensorFlow.js model" in outcome(tmp_path, b'{"name": "a-package"}')


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(LFS_POINTER, "Git LFS pointer"), (b"\r\n<!DOCTYPE html><p>Not found", "HTML")],
)
def test_a_failed_download_is_named_even_where_it_is_long_enough(contents, cause, tmp_path):
    assert cause in outcome(tmp_path, contents)
    g = GraphModel()
    path = g.write(tmp_path, g.const(X))
    (tmp_path / "shard1.bin").write_bytes(contents)
    with pytest.raises(FerryError, match=f"'shard1.bin': .*{cause}"):
        ferry.convert(path)


def tosa_file(folder, edges, declared="xyz"):
    block = Block(inputs=["x"], outputs=["z"])
    for name in declared:
        block.tensor(X, name=name)
    for source, target in edges:
        block.add("ABS", source, out=target)
    return serialize(block)


def nnacl_file(folder, edges):
    file = MsFile(inputs=[0])
    for name in "xyz":
        file.tensor(X.dtype, X.shape, name=name)
    for source, target in edges:
        file.node("Abs", ["xyzw".index(source)], ["xyzw".index(target)])
    return file.save(folder / "graph.ms", [2]).read_bytes()


def tfjs_file(folder, edges):
    g = GraphModel()
    g.placeholder(X.dtype, X.shape, name="x")
    for source, target in edges:
        g.node("Abs", source, name=target)
    return g.write(folder, "z").read_bytes()


@pytest.mark.parametrize("write", [tosa_file, nnacl_file, tfjs_file])
@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ("zy yz", "part of a cycle"),
        ("zz", "part of a cycle"),
        ("yz", "nothing produces|node 'y', which it doesn't have"),
        ("xy", "nothing produces|node 'z', which it doesn't have"),
        ("wz", "'w' is not declared|tensor 3, but has 3|node 'w', which it doesn't have"),
        ("xz xz", "'z' is defined twice|two nodes are named 'z'"),
        ("xz zx", "'x' is defined twice|two nodes are named 'x'"),
    ],
)
def test_cycles_and_dangling_or_duplicate_names(write, edges, cause, tmp_path):
    (tmp_path / "model").write_bytes(write(tmp_path, edges.split()))
    with pytest.raises(FerryError, match=cause):
        ferry.convert(tmp_path / "model")


def test_a_tosa_tensor_is_declared_once(tmp_path):
    assert "declares 'z' twice" in outcome(tmp_path, tosa_file(tmp_path, ["xz"], declared="xzz"))


def test_a_refusal_can_always_be_printed(tmp_path):
    g = GraphModel()
    path = g.write(tmp_path, g.node("Cast", 1.0, DstT={"type": "\ud800"}))
    assert b"not valid Unicode" in outcome(tmp_path, path.read_bytes()).encode()
