"""Stock onnx tools on bare nodes."""

import onnx
import onnx.parser
import pytest

import onnx_ferry  # noqa: F401


def model(inputs, node):
    header = '<ir_version: 10, opset_import: ["": 21, "onnx_ferry": 1]>'
    outputs, _, call = node.partition(" = ")
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => (int64[1] unrelated) {{ {outputs} = onnx_ferry.{call}\n"
        "unrelated = Constant<value_ints = [0]>() }"
    )


def inferred(inputs, node):
    graph = onnx.shape_inference.infer_shapes(model(inputs, node), strict_mode=True).graph
    return [
        onnx.helper.printable_type(value.type).replace("unk__", "?") for value in graph.value_info
    ]


@pytest.mark.parametrize(
    ("inputs", "node", "types"),
    [
        ("float[n, k, c] v, int32[n, w] i", "y = BatchGather(v, i)", ["FLOAT, nxwxc"]),
        ("float[n, k, c] v, int32[4, w] i", "y = BatchGather(v, i)", ["FLOAT, 4xwxc"]),
        ("bool[a, b, 3] x", "y = Permute<perm = [2, 0, 1]>(x)", ["BOOL, 3xaxb"]),
        ("string[a, b] x", "y, z = Unstack<axis = -1>(x)", ["STRING, a"] * 2),
        ("int8[a, b] x", "y, i = Distinct(x)", ["INT8, ?0", "INT32, axb"]),
        (
            "int8[a, b] x",
            "y, i = Distinct<axis = 1, index_type = 7>(x)",
            ["INT8, ax?0", "INT64, b"],
        ),
    ],
)
def test_symbolic_dimensions_are_kept(inputs, node, types):
    assert inferred(inputs, node) == types


@pytest.mark.parametrize(
    ("inputs", "node", "words"),
    [
        ("float[2, 3] x", "y, i = Distinct<axis = 2>(x)", r"axis 2 is out of range for rank 2"),
        ("float[2] x", "y, i = Distinct<index_type = 1>(x)", r"INT32 \(6\) or INT64 \(7\), got 1"),
        ("float[2] x", "y = Distinct(x)", r"output size 1"),
        ("float[2, 3] x", "y = Permute<perm = [0]>(x)", r"got \[0\] for rank 2"),
        ("float[2, 3] x", "y = Permute<perm = [1, 1]>(x)", r"0\.\.1 once, got \[1, 1\]"),
        ("float[2, 3] x", "y, z = Unstack<axis = 1>(x)", r"has 3 slices, got 2 outputs"),
        ("float x", "y = Unstack(x)", r"a scalar has no axes"),
        ("float[2, 3] v, int32[4, 1] i", "y = BatchGather(v, i)", r"batch sizes.*\[2\] and \[4\]"),
        (
            "float[2, 3] v, int32[2] i",
            "y = BatchGather<axis = 0>(v, i)",
            r"1 must not exceed axis 0",
        ),
        ("float[2, 3] v, int32 i", "y = BatchGather(v, i)", r"batch_dims 1 is outside 0\.\.0"),
        ("float[2, 3] v, float[2] i", "y = BatchGather(v, i)", r"indices.*float"),
        (
            "float[2, 3] v, int32[2] i",
            'y = BatchGather<out_of_range = "clip">(v, i)',
            r"got 'clip'",
        ),
    ],
)
def test_the_checker_names_the_constraint_and_the_values(inputs, node, words):
    with pytest.raises(
        (onnx.shape_inference.InferenceError, onnx.checker.ValidationError), match=words
    ):
        onnx.checker.check_model(model(inputs, node), full_check=True)
