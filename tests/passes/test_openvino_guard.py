"""A model that OpenVINO would get wrong holds a Det, and onnxruntime runs none of it.

`.ci/portability.py --openvino` shows on OpenVINO itself that these are the right models.
"""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.passes.openvino_guard import guard
from tests.support.tflite_files import Tensor, fed, single
from tests.support.tosa_target import model_of, run_file, unoptimized

X = np.int32([[2**30 + 1, 5], [-7, 2**24 + 1]])
CONSTANTS = {"three": np.int32(3), "end": [2**63 - 1], "zero": [0], "table": np.float32([1, 2])}


def op_types(model):
    return [node.op_type for node in model.graph.node]


def as_run(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "run.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return op_types(onnx.load(folder / "run.onnx"))


@pytest.mark.parametrize(
    ("nodes", "is_guarded"),
    [
        ("y = ReduceMax(x)", True),
        ("y = Mod(x, three)", True),
        ("a = Mul(x, three) y = Max(x, a)", True),
        ("y = Cast<to=7>(x)", True),
        ("a = Cast<to=7>(x) b = Mul(a, a) y = Cast<to=1>(b)", True),
        ("a = Cast<to=12>(x) b = Max(a, a) y = Cast<to=6>(b)", True),
        ("a = Cast<to=11>(x) b = Floor(a) y = Cast<to=6>(b)", True),
        ("y = Add(x, three)", False),
        ("a = Shape(x) b = Slice(a, zero, end) y = ReduceProd(b)", False),
        ("a = ArgMax(x) y = Gather(table, a)", False),
        ("a = Less(x, three) b = Cast<to=7>(a) y = ReduceSum(b)", False),
    ],
)
def test_only_arithmetic_on_wide_integers_is_guarded(nodes, is_guarded, tmp_path):
    source = onnx.shape_inference.infer_shapes(model_of(nodes, {"x": X}, CONSTANTS))
    guard(model := ir.from_proto(source))
    guarded = ir.to_proto(model)
    onnx.checker.check_model(guarded, full_check=True)
    assert ("Det" in op_types(guarded)) == is_guarded
    assert np.array_equal(unoptimized(guarded, X), unoptimized(source, X))
    left = Counter(as_run(guarded, tmp_path)) - Counter(as_run(source, tmp_path))
    has_constant = any(name in nodes for name in CONSTANTS)
    assert left.keys() <= (set() if has_constant else {"Expand"})


def test_a_converted_model_is_guarded_once_it_has_no_functions(tmp_path):
    x = fed(np.int16([-300, 77]), scale=0.5)
    path = single("QUANTIZE", x, out=Tensor("int16", (2,), scale=0.25)).save(tmp_path / "m.tflite")
    converted = ferry.convert(path)
    assert "Det" not in op_types(converted)
    assert op_types(ferry.lower(ferry.lower(converted))).count("Det") == 1

    path = single("REDUCE_MAX", fed(X), [1]).save(tmp_path / "m.tflite")
    converted = ferry.convert(path)
    assert "Det" in op_types(converted)
    (y,) = run_file(ferry.to_tosa(converted), X)
    assert y.tolist() == X.max(1).tolist()


def test_lower_guards_none_of_a_callers_own_nodes():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "onnx_ferry": 1]>
        g (int32[2, 2] x) => (int32[2, 2] y) { a = onnx_ferry.Permute(x) y = Mod(a, x) }
    """)
    assert "Det" not in op_types(ferry.lower(model))
