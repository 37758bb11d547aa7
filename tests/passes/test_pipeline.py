"""Random graphs give the same answers before and after the passes.

RANDOM_GRAPHS=5000 tries that many.
"""

import os

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.passes.pipeline import simplify, tabulate
from tests.support.random_arithmetic import RandomGraph
from tests.support.running import run, run_session


def answers(graph, passes):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = ir.to_proto(export(graph.builder, [*passes, legalise])).SerializeToString()
    return run_session(onnxruntime.InferenceSession(model, options), graph.arrays)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "60"))))
def test_the_passes_keep_the_answers(seed):
    graph = RandomGraph(seed)
    try:
        wanted = answers(graph, [])
    except Fail as error:
        if "Missing Input" not in str(error):
            raise
        pytest.skip("onnxruntime removes a Cast there and back, though a body reads it")
    for got, want in zip(answers(graph, [simplify, tabulate]), wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            tolerance = 2e-3 if want.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def test_a_constant_adds_axes_to_a_tensor_of_unknown_rank():
    builder = FoldingBuilder("g")
    x = builder.op.Squeeze(builder.input("x", TensorType(np.dtype(np.int8), (None,))))
    y = builder.op.Abs(x) + np.int8([[1]])
    builder.output("shape", builder.op.Shape(y))
    model = ir.to_proto(export(builder, [tabulate, legalise]))
    assert run(model, np.int8([1, 2]), route="portable")[0].tolist() == [1, 2]
