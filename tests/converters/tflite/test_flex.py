"""Flex operators, against what TensorFlow gave: see tests/oracles/flex.py."""

from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import onnx_ferry as ferry
from tests.converters.tflite.flex_cases import CASES
from tests.support.running import run
from tests.support.tflite_files import Graph, Tensor, constant, fed

RECORDED = np.load(Path(__file__).with_name("recorded_flex.npz"))
X = np.float32([1, 2])


def flex(graph, op, *inputs, out, node=b""):
    options = flexbuffers.Builder()
    with options.Vector():
        options.String(op)
        options.Blob(node)
    data = options.Finish()
    # The builder writes no string that is not UTF-8, so the blob gets the type of one.
    data[-4] = flexbuffers.Type.STRING << 2 | data[-4] & 3
    return graph.add(f"Flex{op}", *inputs, out=out, custom=data)


def test_single_operators_give_tensorflows_answers(tmp_path):
    graph, results, wanted = Graph(), [], []
    for number, (op, inputs, _) in enumerate(CASES):
        given = [RECORDED[key] for key in (f"{number}/0", f"{number}/1") if key in RECORDED]
        outputs = [Tensor(y.dtype) for y in given]
        spare = [Tensor("float32") for _ in range(5 * op.startswith("FusedBatchNorm"))]
        operands = [fed(inputs[0]), *map(constant, inputs[1:])]
        flex(graph, op, *operands, out=outputs + spare, node=RECORDED[f"{number}/node"].tobytes())
        results += outputs
        wanted += [(op, y) for y in given]
    model = ferry.convert(graph.returning(*results).save(tmp_path / "m.tflite"))
    for got, (op, want) in zip(run(model, *graph.arrays, route="portable"), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), op
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, err_msg=op)
        else:
            np.testing.assert_array_equal(got, want, err_msg=op)


@pytest.mark.parametrize(("op", "want"), [("Max", [1, 5, 1]), ("Min", [1, 1, 0])])
def test_a_scattered_extreme_keeps_a_nan_and_takes_none(tmp_path, op, want):
    graph, nan = Graph(), np.nan
    x, updates = np.float32([nan, 1, 1, 1]), np.float32([2, nan, nan, 5, 0, nan])
    operands = fed(x), constant(np.int32([[0], [1], [2], [2], [3], [3]])), fed(updates)
    y = flex(graph, f"TensorScatter{op}", *operands, out=Tensor("float32"))
    model = ferry.convert(graph.returning(y).save(tmp_path / "m.tflite"))
    np.testing.assert_array_equal(run(model, x, updates, route="portable")[0], [nan, *want])


@pytest.mark.parametrize("name", ["masked", "stacked"])
def test_recurrent_layers_give_keras_answers_for_any_batch(tmp_path, name):
    (tmp_path / "m.tflite").write_bytes(RECORDED[f"{name}/file"].tobytes())
    model, x, y = ferry.convert(tmp_path / "m.tflite"), *(RECORDED[f"{name}/{k}"] for k in "xy")
    for rows in (slice(None), slice(1, 2)):
        np.testing.assert_allclose(run(model, x[rows], route="portable")[0], y[rows], atol=1e-6)


def test_a_list_has_its_reserved_size_and_zeros_where_it_is_not_written(tmp_path):
    graph, size = Graph(), fed(np.int32(4))
    blank = flex(graph, "TensorListReserve", [2], size, out=Tensor("variant"))
    held = flex(graph, "TensorListSetItem", blank, 1, fed(X), out=Tensor("variant"))
    longer = flex(graph, "TensorListPushBack", held, X, out=Tensor("variant"))
    array = flex(graph, "TensorArrayV3", size, out=[Tensor("resource"), Tensor("float32")])
    flow = flex(graph, "TensorArrayWriteV3", array[0], 0, X, array[1], out=Tensor("float32"))
    graph.returning(
        flex(graph, "TensorArraySizeV3", array[0], flow, out=Tensor("int32")),
        flex(graph, "TensorListLength", blank, out=Tensor("int32")),
        flex(graph, "TensorListGetItem", blank, 3, [2], out=Tensor("float32")),
        flex(graph, "TensorListStack", longer, [2], out=Tensor("float32")),
        flex(graph, "TensorListGather", held, [1, 3, 1, 1, 0], [2], out=Tensor("float32")),
    )
    model = ferry.convert(graph.save(tmp_path / "m.tflite"))
    wanted = [4, 4, 0 * X, np.outer([0, 1, 0, 0, 1], X), np.outer([1, 0, 1, 1, 0], X)]
    for got, want in zip(run(model, *graph.arrays, route="portable"), wanted, strict=True):
        assert got.tolist() == np.asarray(want).tolist()


def test_what_has_no_answer_is_refused(tmp_path):
    def refusal(graph):
        with pytest.raises(ferry.FerryError) as caught:
            ferry.convert(graph.save(tmp_path / "m.tflite"))
        return str(caught.value)

    graph = Graph()
    blank = flex(graph, "TensorListReserve", [-1, 2], 3, out=Tensor("variant"))
    assert "tensor list" in refusal(graph)
    flex(graph, "TensorListStack", blank, [-1, 2], out=Tensor("float32"))
    assert "no known shape" in refusal(graph)
    graph.add("ABS", blank, out=Tensor("float32"))
    assert "can't take the variant" in refusal(graph)
    flex(graph, "Erf", fed(X), out=Tensor("float32"), node=b"\x2a\x7f")
    assert "TensorFlow node is damaged" in refusal(graph)
