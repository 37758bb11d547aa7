import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_ferry as ferry
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.saving import save_model
from onnx_ferry.passes.raising import optimize_model
from tests.support.running import assert_identical, run
from tests.support.standard_models import parse

IDS = np.array([[5, 2, 5], [7, 2, 2]], np.int32)
UNIQUE = "g (int32[2, 3] x) => (int32[k] y) { y = Unique(x) }"


@pytest.mark.parametrize("opset", [13, 21])
def test_external_data_stays_external(tmp_path, opset):
    table = np.arange(2000, dtype=np.float32)
    model = parse("g (int32[2, 3] x) => (float[k] y) { i = Unique(x)\n y = Gather(w, i) }", opset)
    model.graph.initializer.append(numpy_helper.from_array(table, "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="weights")

    result = ferry.optimize(onnx.load(tmp_path / "in.onnx", load_external_data=False))
    assert result.graph.initializer[0].external_data[0].value == "weights"
    onnx.save(result, tmp_path / "beside.onnx")

    in_memory = load_model(tmp_path / "in.onnx")
    optimize_model(in_memory)
    (tmp_path / "other").mkdir()
    save_model(in_memory, tmp_path / "other" / "moved.onnx")
    for path in (tmp_path / "beside.onnx", tmp_path / "other" / "moved.onnx"):
        assert path.stat().st_size < table.nbytes
        assert_identical(run(onnx.load(path), IDS), [table[[2, 5, 7]]])


@pytest.mark.parametrize(
    ("function", "node"),
    [("optimize", "Unique(x)"), ("optimize", "Reshape(x, s)"), ("lower", "Reshape(x, s)")],
)
@pytest.mark.parametrize("has_length", [True, False])
def test_a_result_keeps_its_weights_beside_another_model(tmp_path, function, node, has_length):
    text = (
        f"g (int32[2, 3] x) => (float[k] y) <int64[1] s = {{6}}> {{ i = {node} y = Gather(w, i) }}"
    )
    for name, factor in (("a", 1), ("b", -1)):
        model = parse(text)
        table = np.arange(2000, dtype=np.float32) * factor
        model.graph.initializer.append(numpy_helper.from_array(table, "w"))
        (tmp_path / name).mkdir()
        onnx.save(model, tmp_path / name / "m.onnx", save_as_external_data=True, location="weights")
        if not has_length:
            del model.graph.initializer[1].external_data[1:]
            onnx.save(model, tmp_path / name / "m.onnx")

    onnx.save(getattr(ferry, function)(tmp_path / "a" / "m.onnx"), tmp_path / "b" / "new.onnx")
    ids = np.unique(IDS) if "Unique" in node else IDS.ravel()
    assert_identical(run(onnx.load(tmp_path / "b" / "new.onnx"), IDS), [ids.astype(np.float32)])

    (tmp_path / "a" / "weights").write_bytes(b"cut short")
    with pytest.raises(
        ferry.FerryError, match=r"m.onnx: the data of 'w' is missing from .*weights"
    ):
        getattr(ferry, function)(tmp_path / "a" / "m.onnx")


def test_what_would_be_lost_is_refused():
    model = parse(UNIQUE)
    model.training_info.add()
    with pytest.raises(ferry.FerryError, match="training_info"):
        ferry.optimize(model)


def test_a_sparse_initializer_is_kept():
    model, arrays = parse(UNIQUE), (np.float32([2]), np.int64([1]))
    parts = map(onnx.numpy_helper.from_array, arrays, ("w", "places"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3]))
    optimized = ferry.optimize(model)
    assert optimized.functions
    assert optimized.graph.sparse_initializer == model.graph.sparse_initializer


@pytest.mark.parametrize("function", ["optimize", "lower"])
@pytest.mark.parametrize("contents", [None, b"", b"\xff\xff not a model"])
def test_a_bad_file_is_refused(tmp_path, function, contents):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ferry.FerryError, match=r"model.onnx: (cannot read|not an ONNX model)"):
        getattr(ferry, function)(tmp_path / "model.onnx")
