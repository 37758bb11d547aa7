"""What only shows at run time is an ordinary exception, after which the session still works."""

from functools import partial

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import (
    SESSION_ROUTES,
    assert_identical,
    build,
    open_session,
    run,
    run_session,
)

VALUES = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
INDICES = np.int32([[2], [0]])


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize(
    "indices",
    [np.int32([[3], [0]]), np.int32([[0], [-1]]), np.int32([[0]]), np.int32([[0], [0], [0]])],
    ids=["into the next batch", "negative", "one batch", "three batches"],
)
def test_bad_indices(route, indices):
    session = open_session(build(ferry.gather, VALUES, INDICES, symbolic=True), route)
    with pytest.raises(Exception, match=r"out of range|batch sizes"):
        run_session(session, [VALUES, indices])
    assert_identical(run_session(session, [VALUES, INDICES]), [VALUES[[[0], [1]], INDICES]])


def test_the_direct_bridge_names_the_node_the_first_bad_index_and_the_range():
    indices = np.zeros((2, 100_000), np.int64)
    indices[0, 70_000], indices[1, 5] = -4, 2**40
    model = build(partial(ferry.gather, wrap_negative=True), VALUES, indices)
    model.graph.node[0].name = "look %s up"
    with pytest.raises(
        Exception, match=r"look %s up.*index -4 is out of range -3\.\.2 \(entry 70000"
    ):
        run(model, VALUES, indices, threads=2)


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("slices", [0, 1, 3, 4])
def test_another_number_of_slices(route, slices):
    model = build(partial(ferry.unstack, count=2), VALUES, symbolic=True)
    with pytest.raises(Exception, match=r"one output a slice|a shape is wrong|running Split"):
        run(model, np.zeros((slices, 3, 2), np.float32), route=route)


@pytest.mark.parametrize("route", ["direct", "pyop"])
@pytest.mark.parametrize(
    ("op_type", "attributes", "outputs", "words"),
    [
        ("Permute", {"perm": [1, 0]}, 1, "got 2 entries for rank 3"),
        ("Unstack", {"axis": -4}, 1, "axis -4 is out of range for rank 3"),
        ("Distinct", {"axis": 3}, 2, "axis 3 is out of range for rank 3"),
    ],
)
def test_a_rank_that_is_unknown_until_the_run(route, op_type, attributes, outputs, words):
    names = [f"y{index}" for index in range(outputs)]
    node = onnx.helper.make_node(op_type, ["x"], names, domain="onnx_ferry", **attributes)
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)
    graph = onnx.helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name=n) for n in names])
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    with pytest.raises(Exception, match=words if route == "direct" else "is wrong|rank|range"):
        run(model, VALUES, route=route)
