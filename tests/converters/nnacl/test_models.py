"""Models of several nodes.

Those in `recorded` have random weights, and were converted and run by MindSpore Lite 2.0.0.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import TensorType
from tests.support import layers
from tests.support.ms_cases import SAME, floats
from tests.support.ms_writer import QUANT_ALL, MsFile, channels
from tests.support.running import assert_identical, run
from tests.support.standard_models import op_types

RECORDED = Path(__file__).with_name("recorded")
INT8_MODEL = RECORDED / "tflite_mobilenet_int8.ms"


def shapes(ports):
    return [TensorType.from_proto(port.type).shape for port in ports]


@pytest.mark.parametrize("route", ["portable", "direct"])
@pytest.mark.parametrize("path", sorted(RECORDED.glob("*.ms")), ids=lambda path: path.stem)
def test_recorded_outputs(path, route):
    with np.load(path.with_suffix(".npz")) as arrays:
        inputs, outputs = (
            [arrays[name] for name in sorted(arrays) if name.startswith(kind)]
            for kind in ("input", "output")
        )
    model = ferry.convert(path)
    onnx.checker.check_model(model, full_check=True)
    tolerance = 0 if path == INT8_MODEL else 1e-4
    for got, want in zip(run(model, *inputs, route=route), outputs, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)


def test_qdq_is_close_and_fuses_into_unsigned_integer_kernels(tmp_path):
    model = ferry.convert(INT8_MODEL, qdq=True)
    with np.load(INT8_MODEL.with_suffix(".npz")) as arrays:
        (got,) = run(model, arrays["input_0"], route="portable")
        np.testing.assert_allclose(got, arrays["output_0"], atol=1.01 / 256)  # One step.
    assert onnx.TensorProto.INT8 not in {tensor.data_type for tensor in model.graph.initializer}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert op_types(onnx.load(tmp_path / "optimized.onnx").graph).count("QLinearConv") == 5


def test_sizes_behind_unique_ignore_the_stale_ones_in_the_file(tmp_path):
    file, table = MsFile(), floats(9, 2)
    ids = file.input("i4", [-1], name="ids")
    distinct, _ = file.node("Unique", [ids], [file.tensor("i4", [6]), file.tensor("i4", [6])])
    rows = file.node(
        "Gather", [file.constant(table), distinct, file.constant([0])], [file.tensor("f4", [6, 2])]
    )
    flat = file.node("Reshape", [*rows, file.constant([0, 1, -1])], [file.tensor("f4", [6, 1, 2])])
    size = file.node("Shape", flat, [file.tensor("i4", [3])])
    model = ferry.convert(file.save(tmp_path / "m.ms", [*flat, *size]))
    assert shapes(model.graph.input) == [("ids_0",)]
    assert shapes(model.graph.output)[0][:2] == ("distinct_count_0", 1)
    assert_identical(run(model, np.int32([4, 4, 1, 4])), [table[[4, 1], None], np.int32([2, 1, 2])])


@pytest.mark.parametrize("mode", [{}, {"pad_mode": SAME}, {"pad": [1, 1, 1, 1]}])
@pytest.mark.parametrize(
    ("op", "reduce"), [("MaxPoolFusion", np.nanmax), ("AvgPoolFusion", np.nanmean)]
)
def test_padded_zeros_take_part_in_a_pool(op, reduce, mode, tmp_path):
    """onnxruntime's optimizer is keen to turn them into the pool's own padding, which doesn't."""
    file, x, pads = MsFile(), floats(1, 5, 5, 2) - 9, [[0, 0], [1, 0], [1, 1], [0, 0]]
    y = file.node(
        "PadFusion", [file.input("f4", x.shape), file.constant(pads)], [file.tensor("f4")]
    )
    y = file.node(op, y, [file.tensor("f4")], kernel_size=[3, 3], strides=[2, 2], **mode)
    padding = [(1, 1)] * 2 if "pad" in mode else "same" if mode else "valid"
    (got,) = run(ferry.convert(file.save(tmp_path / "m.ms", y)), x, route="portable")
    np.testing.assert_allclose(
        got, layers.pool(reduce, np.pad(x, pads), (3, 3), (2, 2), padding), atol=1e-5
    )


def test_int8_output_that_is_read_again_and_one_without_a_scale(tmp_path):
    file, quant, x = MsFile(), channels(0.5, -3), np.int8([[-128, -4, 9, 127]])
    source = file.input("i1", x.shape, quant=quant)
    relu = file.node(
        "Activation", [source], [file.tensor("i1", quant=quant)], QUANT_ALL, activation_type=1
    )
    column = file.node("Transpose", [*relu, file.constant([1, 0])], [file.tensor("i1")])
    flat = file.node("Reshape", [*column, file.constant([4])], [file.tensor("i1")])
    model = ferry.convert(file.save(tmp_path / "m.ms", [*relu, *column, *flat]))
    want = np.maximum(x, -3)
    assert_identical(run(model, x, route="portable"), [want, want.T, want[0]])


def test_float16_is_computed_as_float32(tmp_path):
    file, x = MsFile(), np.float16([300, 0.5])
    square = file.node("Square", [file.input("f2", [2])], [file.tensor("f2")])
    root = file.node("Sqrt", square, [file.tensor("f2")])
    assert_identical(run(ferry.convert(file.save(tmp_path / "m.ms", root)), x), [x])


def test_ports_keep_their_order_and_get_names_of_their_own(tmp_path):
    file = MsFile()
    a, b = file.input("f4", [2], name="x"), file.input("f4", [2], name="x")
    total = file.node("AddFusion", [a, b], [file.tensor("f4", name="")])
    difference = file.node("SubFusion", [a, b], [file.tensor("f4", name="../difference")])
    model = ferry.convert(file.save(tmp_path / "m.ms", [*difference, *total]))
    assert [port.name for port in model.graph.input] == ["x", "x_1"]
    assert [port.name for port in model.graph.output] == ["../difference", "tensor_2"]


def test_outputs_that_only_training_fills_are_dropped(tmp_path):
    file, ones = MsFile(), np.ones(2, "f4")
    inputs = [file.input("f4", [1, 2]), *[file.constant(ones)] * 4]
    y, *_ = file.node("FusedBatchNorm", inputs, [file.tensor("f4") for _ in range(5)], epsilon=0)
    x = np.float32([[2, 3]])
    assert_identical(run(ferry.convert(file.save(tmp_path / "m.ms", [y])), x), [x])
