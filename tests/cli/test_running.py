import io
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import BFLOAT16
from tests.support.running import assert_identical, build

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
    [np.asfortranarray(MATRIX), MATRIX.astype(">f4"), MATRIX.astype(np.int64), MATRIX.astype("f8")],
    ids=["fortran", "big-endian", "int64", "float64"],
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


def npy(array=None, header=None):
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, header)
    else:
        np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        b"",
        pickle.dumps(Unpickled()),
        npy(np.array([Unpickled()])),
        npy(MATRIX)[:-1],
        npy(MATRIX)[:20],
        npy(np.zeros(2, "i4,f4")),
        npy(header={"descr": "<f4", "fortran_order": False, "shape": (2**40,)}),
    ],
    ids=["empty", "pickle", "objects", "cut", "cut header", "structured", "huge claim"],
)
def test_bad_tensor_files_are_named_and_no_pickle_is_loaded(transposer, contents):
    Path("x.npy").write_bytes(contents)
    assert transposer("run", "m.onnx", "x.npy", "-o", "out", status=1).stderr.startswith(
        "Error: x.npy"
    )
    assert not Path("unpickled").exists()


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


def test_verify_needs_every_output(transposer):
    np.save("input_0.npy", MATRIX)
    assert "has 1 outputs, but . holds 0" in transposer("verify", "m.onnx", ".", status=1).stderr
    np.save("output_1.npy", MATRIX)
    assert "lacks output_0" in transposer("verify", "m.onnx", ".", status=1).stderr
