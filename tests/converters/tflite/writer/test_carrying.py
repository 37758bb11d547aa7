"""A `.tflite` that is written again keeps its metadata and archive, or a warning says why not."""

import io
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

from onnx_ferry.cli import main
from tests.converters.test_bundles import zipped
from tests.converters.tflite.test_metadata import METADATA
from tests.support.tflite_files import Graph, Tensor, fed, serialize, single
from tests.support.tflite_target import assert_gives, read_back, written

X = np.arange(-6, 6, dtype=np.float32).reshape(1, 2, 2, 3)
FILES = {"en": b"cat\r\ndog", "größen.bin": bytes(range(256)), "more.zip": zipped({"a": "b"})}


def contents(metadata=METADATA, method=zipfile.ZIP_STORED):
    """Its signature gives the ports other names, and lists the outputs in another order."""
    graph, x = Graph(), fed(X, name="x")
    q = graph.add("QUANTIZE", x, out=Tensor(np.int8, X.shape, 0.5, name="q"))
    y = graph.add("DEQUANTIZE", q, out=Tensor(np.float32, X.shape, name="y"))
    z = graph.add("ABS", y, out=y.like(name="z"))
    other = single("NEG", fed(X))
    signatures = {"main": (graph, {x: "image", z: "a", y: "b"}), "other": (other, {})}
    return serialize(graph.returning(y, z), signatures, metadata=metadata) + zipped(FILES, method)


def converted(folder, data, *flags):
    (source := folder / "a.tflite").write_bytes(data)
    target = folder / "b.tflite"
    result = CliRunner().invoke(main, ["convert", str(source), "-o", str(target), *flags])
    assert result.exit_code == 0, result.output
    return target.read_bytes(), result.stderr


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_they_are_kept(tmp_path, method):
    data, report = converted(tmp_path, contents(method=method), "--signature", "main")
    assert "left out" not in report
    assert METADATA in data
    assert_gives(data, [X], [X, abs(X)])
    assert {"onnx_ferry.mean:image", "onnx_ferry.source.name"} <= {
        x.key for x in read_back(data).metadata_props
    }
    archive = zipfile.ZipFile(io.BytesIO(data))
    assert {name: archive.read(name) for name in archive.namelist()} == FILES
    # Loaders map the members in place, and some take the offsets from the file's start.
    assert all(x in data for x in FILES.values())
    assert int.from_bytes(data[-6:-2], "little") == archive.start_dir


@pytest.mark.parametrize("flags", ["--shape image=2,4,4,3", "--until b --until a", "--qdq"])
def test_an_edit_that_leaves_the_ports(tmp_path, flags):
    data, report = converted(tmp_path, contents(), *flags.split())
    assert METADATA in data
    assert "metadata" not in report


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--until q", "the outputs ['b', 'a'], which are now ['q']"),
        ("--until a --until b", "the outputs ['b', 'a'], which are now ['a', 'b']"),
        ("--integer-ports", "'image' is int8 now, not float32"),
        ("--channels-last a", "the axes of 'a'"),
        ("--channels-first image", "the axes of 'image'"),
        ("--signature other", "--signature picked another"),
    ],
)
def test_other_ports(tmp_path, flags, cause):
    data, report = converted(tmp_path, contents(), *flags.split())
    assert b"TFLITE_METADATA" not in data
    assert not zipfile.is_zipfile(io.BytesIO(data))
    assert f"the metadata is left out, with the files {list(FILES)}" in report
    assert cause in report


def test_other_signatures_are_named(tmp_path):
    (path := tmp_path / "a.tflite").write_bytes(contents())
    data, report = written(path)
    assert "the signatures ['other'] are left out; --signature picks another" in report
    assert b"serving_default" not in data


def test_an_archive_alone(tmp_path):
    data, _ = converted(tmp_path, contents(metadata=None))
    assert zipfile.ZipFile(io.BytesIO(data)).namelist() == list(FILES)


@pytest.mark.parametrize("name", ["MemoryPlanOfOps", "min_runtime_version"])
def test_other_entries_are_left_out(tmp_path, name):
    graph = single("NEG", fed(X))
    data, report = converted(tmp_path, serialize(graph, metadata=b"1.5.0", entry=name))
    assert name.encode() not in data
    assert (name in report) == (name == "MemoryPlanOfOps")


def test_damage_is_named(tmp_path):
    data, report = converted(tmp_path, contents(METADATA[:40]))
    assert "the metadata is left out: the file is cut short or damaged" in report
    assert_gives(data, [X], [X, abs(X)])
