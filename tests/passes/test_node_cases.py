"""onnx's own node tests, after `optimize` and after `lower`."""

import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.passes.raising import judge
from tests.support.running import SESSION_ROUTES, assert_identical, run
from tests.support.standard_models import op_types, run_reference

NEWEST_OPSET, NEWEST_IR_VERSION = 28, 13  # That onnxruntime loads.


def within_supported_opsets(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = min(model.opset_import[0].version, NEWEST_OPSET)
    model.ir_version = min(model.ir_version, NEWEST_IR_VERSION)
    return model


@pytest.mark.parametrize("always", [False, True], ids=["where better", "wherever possible"])
@pytest.mark.parametrize(
    "op_type", ["Unique", "Transpose", "Gather", "GatherND", "Split", "ScatterND"]
)
def test_node_cases(cases, op_type, always, monkeypatch):
    if always:  # The cases are too small to be raised for speed.
        monkeypatch.setattr(judge, "is_better", lambda *_: True)
    chosen = [case for case in cases if op_types(case.model.graph) == [op_type]]
    # ScatterND's mean is newer than any opset that onnxruntime loads.
    chosen = [case for case in chosen if "mean" not in case.name]
    assert len(chosen) >= 3
    for case in chosen:
        optimized = ferry.optimize(within_supported_opsets(case))
        lowered = ferry.lower(optimized)
        for model in (optimized, lowered):
            onnx.checker.check_model(model, full_check=True)
        if op_type == "Unique" or (always and op_type == "Transpose"):
            assert op_type not in op_types(optimized.graph)
        for inputs, expected in case.data_sets:
            for route in SESSION_ROUTES:
                assert_identical(run(optimized, *inputs, route=route), expected)
            assert_identical(run(lowered, *inputs, route="portable"), expected)
            assert_identical(run_reference(lowered, *inputs), expected)
