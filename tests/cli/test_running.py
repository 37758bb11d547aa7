import io
import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.cli.tensors import read_tensors
from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.converters.tflite.cases import RECORDING, drawn
from tests.support.running import assert_identical, build
from tests.support.tosa_files import Block, one, serialize, shape, single

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def transposer(command):
    onnx.save(build(ferry.permute, MATRIX), "m.onnx")
    return command


def test_run_a_source_file(command):
    np.save("i.npy", np.int32([[4, 0, 2, 0]]))
    assert "columns int32[1, 3, 4]" in command("run", "lookup.tosa", "i.npy", "-o", "a/b").stdout
    expected = np.int32([[50, 10, 30, 10]]) + np.int32([[0], [1], [2]])
    assert_identical(np.load("a/b/output_0.npy"), expected[None])


@pytest.mark.parametrize(
    "array",
    [np.asfortranarray(MATRIX), *map(MATRIX.astype, [">f4", np.int64, np.float64, BFLOAT16])],
    ids=["fortran", "big-endian", "int64", "float64", "bfloat16"],
)
def test_inputs_as_users_save_them(transposer, array):
    np.save("x.npy", array)
    transposer("run", "m.onnx", "x.npy", "-o", ".")
    assert_identical(np.load("output_0.npy"), MATRIX.T)


@pytest.mark.parametrize(
    "x",
    [
        np.array([["b", "é"]], object),
        MATRIX.astype(BFLOAT16),
        np.array(2.5),
        np.zeros((0, 2), bool),
    ],
    ids=["string", "bfloat16", "scalar", "empty"],
)
def test_every_kind_of_tensor_passes_through_files(command, x):
    onnx.save(build(ferry.permute, x), "m.onnx")
    stored = x.astype({"O": str, "V": np.float32}.get(x.dtype.kind, x.dtype))
    np.save("input_0.npy", stored)
    command("run", "m.onnx", "input_0.npy", "-o", ".")
    np.testing.assert_array_equal(np.load("output_0.npy"), stored.T, strict=True)
    command("verify", "m.onnx", ".", "--tolerance", 0)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ([], "got 0 inputs, but the model takes 1: 'x0' float32[2, 3]"),
        ([MATRIX.T], "input 'x0' takes float32[2, 3], got float32[3, 2]"),
        ([MATRIX.astype(np.float64) / 3], "can't all be held as float32"),
        ([np.full((2, 3), 2**24 + 1)], "can't all be held as float32"),
    ],
)
def test_wrong_inputs_say_what_the_model_wants(transposer, arrays, words):
    for index, array in enumerate(arrays):
        np.save(f"{index}.npy", array)
    names = [f"{index}.npy" for index in range(len(arrays))]
    assert words in transposer("run", "m.onnx", *names, "-o", "out", status=1).stderr
    assert not Path("out").exists()


class Unpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def npy(array=None, header=None, version=None):
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, header)
    else:
        np.lib.format.write_array(file, array, version)
    return file.getvalue()


BAD_TENSORS = {
    "empty": (b"", "empty"),
    "pickle": (pickle.dumps(Unpickled()), "neither a .npy array nor an ONNX tensor"),
    "objects": (npy(np.array([Unpickled()])), "pickled Python objects"),
    "cut": (npy(MATRIX)[:-1], "cut short: float32[2, 3] takes 24 bytes, but it holds 23"),
    "cut header": (npy(MATRIX)[:20], "header of this .npy file is damaged or cut short"),
    "cut magic": (npy(MATRIX)[:3], "header of this .npy file is damaged or cut short"),
    "non-ASCII header": (npy(MATRIX).replace(b"False", b"F\xe4lse"), "header"),
    "open bracket": (npy(MATRIX).replace(b"(2, 3)", b"((2, 3"), "header"),
    "negative size": (npy(MATRIX).replace(b"(2, 3)", b"(-1,) "), "header"),
    "structured": (npy(np.zeros(2, "i4,f4")), "named fields"),
    "non-ASCII field": (npy(np.zeros(2, [("高さ", "f4")]), version=(3, 0)), "named fields"),
    "dates": (npy(np.zeros(2, "M8[s]")), "not an ONNX element type"),
    "huge claim": (
        npy(header={"descr": "<f4", "fortran_order": False, "shape": (2**40,)}),
        "cut short",
    ),
    "archive": (b"PK\x03\x04rest", ".npz"),
    "pointer": (b"version https://git-lfs.example/spec/v1\n", "Git LFS"),
}


@pytest.mark.parametrize("name", BAD_TENSORS)
def test_bad_tensor_files_are_named_and_no_pickle_is_loaded(transposer, name):
    contents, cause = BAD_TENSORS[name]
    Path("x.npy").write_bytes(contents)
    message = transposer("run", "m.onnx", "x.npy", "-o", "out", status=1).stderr
    assert message.startswith("Error: x.npy: ")
    assert cause in message
    assert not Path("unpickled").exists()


@pytest.mark.filterwarnings("ignore")
def test_an_altered_npy_header_is_read_or_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(500):
        data = bytearray(npy(MATRIX))
        data[rng.integers(6, 72)] = rng.choice([*b"\0\xe9(['\\-09OSUV,"])
        (tmp_path / "x.npy").write_bytes(data)
        try:
            read_tensors([tmp_path / "x.npy"])
        except ferry.FerryError:
            refused += 1
    assert 400 < refused < 500


def rescale_file(dtype, **unsigned):
    """Halves an input of four elements, which it reshapes before and after."""
    block, x = Block(), np.zeros(4, dtype)
    square = block.add("RESHAPE", x, shape(2, 2), out=x.reshape(2, 2))
    operands = one(2**30, np.int32), one(31, np.int8), one(0, dtype), one(0, dtype)
    halved = block.add("RESCALE", square, *operands, out=x.reshape(2, 2), scale32=True, **unsigned)
    block.returning(block.add("RESHAPE", halved, shape(4), out=x))
    Path("m.tosa").write_bytes(serialize(block))


@pytest.mark.parametrize(("signed", "unsigned"), [(np.int8, np.uint8), (np.int16, np.uint16)])
def test_an_unsigned_input_takes_its_numbers_or_its_bits(command, signed, unsigned):
    rescale_file(signed, input_unsigned=True)
    command("convert", "m.tosa", "--standard", "-o", "m.onnx")
    x = np.array([0, 2, 200, np.iinfo(unsigned).max - 1], unsigned)
    for model, given in (("m.tosa", x), ("m.onnx", x.astype(np.int64)), ("m.onnx", x.view(signed))):
        np.save("x.npy", given)
        command("run", model, "x.npy", "-o", ".")
        assert_identical(np.load("output_0.npy"), (x // 2).astype(signed))
    for model in ("m.tosa", "m.onnx"):
        report = json.loads(command("inspect", model, "--json").stdout)
        assert report["notes"] == {"main0": {"unsigned": "true"}}
        assert "unsigned=true" in command("inspect", model).stdout


def test_only_the_unsigned_side_takes_unsigned_numbers(command):
    rescale_file(np.int16, output_unsigned=True)
    np.save("input_0.npy", np.uint16([0, 2, 200, 40000]))
    assert "held as int16" in command("run", "m.tosa", "input_0.npy", "-o", ".", status=1).stderr


def test_verify_reads_an_unsigned_output_as_that(command):
    x, operands = np.int16([0, 200, 400, 510]), [one(2**30, "i4"), one(31, "i1"), one(0, "i2")]
    attributes = {"out": x.astype(np.int8), "scale32": True, "output_unsigned": True}
    Path("m").write_bytes(serialize(single("RESCALE", x, *operands, one(0, "i1"), **attributes)))
    np.save("input_0.npy", x)
    np.save("output_0.npy", np.uint8([0, 100, 200, 255]))
    assert command("verify", "m", ".").stdout.count(" ok") == 2


def test_a_bad_index_is_one_message(command):
    np.save("i.npy", np.int32([[4, 5, 2, 0]]))
    result = command("run", "lookup.tosa", "i.npy", "-o", "out", status=1)
    assert "index 5 is out of range 0..4" in result.stderr
    assert result.stderr.count("Error:") == 1


def test_run_does_not_overwrite_its_input(transposer):
    np.save("output_0.npy", MATRIX)
    transposer("run", "m.onnx", "output_0.npy", "-o", ".", status=1)
    assert_identical(np.load("output_0.npy"), MATRIX)


def test_verify_reads_onnx_test_data_and_runs_both_routes(transposer):
    onnx.save_tensor(onnx.numpy_helper.from_array(MATRIX), "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(MATRIX.T), "OUTPUT_0.PB")
    rows = [line.split() for line in transposer("verify", "m.onnx", ".").stdout.splitlines()[2:]]
    assert [(row[3], *row[-2:]) for row in rows] == [("kernels", "0", "ok"), ("plain", "0", "ok")]


@pytest.mark.parametrize(
    ("recorded", "error"),
    [
        (MATRIX.T + np.float32([0, -1]) * (MATRIX.T == 4), "0.2"),
        (np.where(MATRIX.T == 4, np.nan, MATRIX.T), "nan"),
        (np.where(MATRIX.T == 4, np.inf, MATRIX.T), "inf"),
        (MATRIX, "recorded as float32[2, 3]"),
        (MATRIX.T.astype(np.int32), "recorded as int32[3, 2]"),
    ],
)
def test_verify_fails_on_a_mismatch(transposer, recorded, error):
    np.save("input_0.npy", MATRIX)
    np.save("output_0.npy", recorded)
    result = transposer("verify", "m.onnx", ".", status=1)
    assert result.stdout.count("MISMATCH") == result.stdout.count(f" {error} ") == 2


def test_verify_allows_integers_no_error(command):
    np.save("input_0.npy", np.int32([[4, 0, 2, 0]]))
    command("run", "lookup.tosa", "input_0.npy", "-o", ".")
    np.save("output_0.npy", np.load("output_0.npy") + (np.arange(4) == 0))
    assert (
        "3 of 12 differ" in command("verify", "lookup.tosa", ".", "--tolerance", 1, status=1).stdout
    )


def test_verify_does_without_the_state_that_a_source_runtime_hides(command):
    graph, (arrays, *_) = drawn("svdf-int8")
    graph.returning(graph.outputs[0]).save(Path("m.tflite"))
    np.save("input_0.npy", arrays[0])
    want = np.load(RECORDING)["svdf-int8.0"]
    np.save("output_0.npy", want)
    assert command("verify", "m.tflite", ".").stdout.count(" ok") == 2
    np.save("output_0.npy", ~want)
    assert "MISMATCH" in command("verify", "m.tflite", ".", status=1).stdout


def test_verify_needs_every_output(transposer):
    np.save("input_0.npy", MATRIX)
    assert "has 1 outputs, but . holds 0" in transposer("verify", "m.onnx", ".", status=1).stderr
    np.save("output_1.npy", MATRIX)
    assert "lacks output_0" in transposer("verify", "m.onnx", ".", status=1).stderr
