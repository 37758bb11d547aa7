import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.files import saving
from tests.support.running import assert_identical, run_session

TABLE = np.arange(3000, dtype=np.float32)
IDS = np.int32([2999, 0])


@pytest.fixture
def g():
    g = ferry.Graph()
    g.output("y", ferry.gather(TABLE, g.input("ids", np.int32, ["n"]), 0, 0))
    return g


def check_file(path):
    onnx.checker.check_model(path, full_check=True)
    for session in (onnxruntime.InferenceSession(path), ferry.session(path)):
        assert_identical(run_session(session, [IDS]), [TABLE[IDS]])


def test_a_small_model_is_one_file(g, tmp_path):
    g.save(tmp_path / "model.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
    check_file(tmp_path / "model.onnx")


def test_large_weights_go_beside_the_model(g, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_EMBEDDED_BYTES", 1000)
    for _ in range(2):
        g.save(tmp_path / "model.onnx")
    assert {file.name for file in tmp_path.iterdir()} == {"model.onnx", "model.onnx.data"}
    assert (tmp_path / "model.onnx.data").stat().st_size == TABLE.nbytes
    check_file(tmp_path / "model.onnx")


def test_a_long_list_of_sizes_stays_in_the_model(g, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_EMBEDDED_BYTES", 1000)
    g.output("last", g.op.Split(g.input("x", np.int32, [200]), [1] * 200)[-1])
    g.save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size == TABLE.nbytes
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    results = run_session(session, [IDS, np.arange(200, dtype=np.int32)])
    assert_identical(results, [TABLE[IDS], np.int32([199])])


def test_a_missing_folder_is_refused(g, tmp_path):
    with pytest.raises(ferry.FerryError, match="cannot write"):
        g.save(tmp_path / "missing" / "model.onnx")


@pytest.mark.parametrize("location", ["missing", "../outside", "short"])
def test_bad_external_data_is_refused(g, tmp_path, location):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "outside").write_bytes(TABLE.tobytes())
    (folder / "short").write_bytes(b"four")
    model = ir.from_proto(g.model())
    (table,) = model.graph.initializers.values()
    table.const_value = ir.ExternalTensor(
        location, 0, TABLE.nbytes, table.dtype, shape=table.shape, name=table.name, base_dir=folder
    )
    with pytest.raises(ferry.FerryError):
        saving.save_model(model, folder / "model.onnx")
    assert [file.name for file in folder.iterdir()] == ["short"]


def test_a_failed_save_leaves_the_old_file(g, tmp_path, monkeypatch):
    def fill_the_disk(proto, path, format):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "model.onnx").write_bytes(b"old")
    monkeypatch.setattr(onnx, "save", fill_the_disk)
    with pytest.raises(ferry.FerryError, match="No space left"):
        g.save(tmp_path / "model.onnx")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
