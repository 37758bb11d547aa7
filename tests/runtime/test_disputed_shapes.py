"""Nodes to which onnx's shape inference gives another size or rank than onnxruntime does."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest

from tests.oracles.plain import assert_agrees, floats, parsed, plain_session, with_ballast


class Case(NamedTuple):
    opset: int
    x: tuple[int, ...]
    node: str
    by_onnx: tuple[int | None, ...] | None
    """None where it rejects the node."""
    by_onnxruntime: tuple[int, ...]


CONSTANTS = {
    "w": floats(1, 1, 3),
    "matrix": floats(2, 3),
    "by_09": np.float32([1, 1, 1, 0.9]),
    "sizes": np.int64([5, 9]),
    "zero": np.int64([0]),
    "back": np.int64([-1]),
    "end32": np.int64([2**31 - 1]),
    "end64": np.int64([2**63 - 1]),
    "empty": np.int64([]),
    "pads": np.int64([1, 2]),
    "axes32": np.int32([-1]),
    "step": np.int64(4),
}
LATE_WINDOW = "kernel_shape = [2], strides = [4], ceil_mode = 1"
DILATED = 'kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"'
SPREAD = 'strides = [3], auto_pad = "SAME_UPPER", output_padding = [2]'
KEEP_RATIO = 'axes = [-2, -1], keep_aspect_ratio_policy = "not_larger"'
POOLS = ("AveragePool", "LpPool", "MaxPool")

CASES = [
    *(Case(21, (1, 1, 7), f"{x}<{LATE_WINDOW}>(x)", (1, 1, 3), (1, 1, 2)) for x in POOLS),
    *(Case(22, (1, 1, 7), f"{x}<{DILATED}>(x)", (1, 1, 7), (1, 1, 5)) for x in POOLS),
    Case(11, (1, 1, 7), f'MaxPool<{LATE_WINDOW}, auto_pad = "VALID">(x)', (1, 1, 3), (1, 1, 2)),
    Case(
        21,
        (1, 1, 3),
        f'AveragePool<{LATE_WINDOW}, auto_pad = "SAME_UPPER">(x)',
        (1, 1, 2),
        (1, 1, 1),
    ),
    Case(22, (1, 1, 3), f"ConvTranspose<{SPREAD}>(x, w)", (1, 1, 11), (1, 1, 9)),
    Case(19, (1, 1, 2, 30), "Resize(x, , by_09)", (1, 1, 2, 26), (1, 1, 2, 27)),
    Case(10, (1, 1, 2, 30), "Resize(x, by_09)", (1, 1, 2, 26), (1, 1, 2, 27)),
    Case(
        7, (1, 1, 2, 10), "Upsample<scales = [1.0, 1.0, 1.0, 1.3]>(x)", (1, 1, 2, 12), (1, 1, 2, 13)
    ),
    Case(19, (1, 1, 3, 4), f"Resize<{KEEP_RATIO}>(x, , , sizes)", (1, 1, 5, 7), (1, 1, 3, 4)),
    Case(13, (3,), "Slice(x, back, end32, zero, back)", (0,), (3,)),
    Case(18, (3,), "Slice(x, back, end64, zero, back)", (0,), (3,)),
    Case(18, (1, 3, 1), "Squeeze(x, empty)", (1, 3, 1), (3,)),
    Case(18, (3,), "PRelu(x, matrix)", (3,), (2, 3)),
    Case(18, (1, 3), 'Einsum<equation = "ij,ij->ij">(x, matrix)', (1, 3), (2, 3)),
    Case(18, (), "NonZero(x)", (0, None), (1, 1)),
    Case(18, (1, 1, 3), "ConvTranspose<output_shape = [1, 1, 5]>(x, w)", None, (1, 1, 5)),
    Case(18, (), "ReduceSum(x, zero)", None, ()),
    Case(18, (0, 5), "Concat<axis = 0>(x, matrix)", None, (2, 3)),
    Case(18, (3,), "Gemm<transB = 1>(x, matrix)", None, (1, 2)),
    Case(9, (2, 3, 4), "Flatten<axis = -1>(x)", None, (6, 4)),
    Case(18, (2, 4), "Pad(x, pads, , axes32)", None, (2, 7)),
    Case(17, (1, 5, 2), "DFT<onesided = 1>(x)", None, (1, 3, 2)),
    Case(17, (1, 8, 2), "STFT(x, step, , step)", None, (1, 2, 3, 2)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=[f"{x.node}-{x.opset}" for x in CASES])


def model_of(case, nodes, outputs):
    used = {name: array for name, array in CONSTANTS.items() if name in case.node}
    shape = str(list(case.x)) if case.x else ""
    return parsed(
        f"(float{shape} x) => ({outputs}) {{ y = {case.node} {nodes} }}", case.opset, **used
    )


@each_case
def test_they_still_disagree(case):
    model = model_of(case, "", "y")
    inferred = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type
    sizes = tuple(x.dim_value if x.HasField("dim_value") else None for x in inferred.shape.dim)
    assert (sizes if inferred.HasField("shape") else None) == case.by_onnx
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert plain_session(model).run(None, {"x": floats(*case.x)})[0].shape == case.by_onnxruntime


@each_case
@pytest.mark.parametrize("is_annotated", [False, True])
def test_the_nodes_behind_them_get_onnxruntimes_shape(case, is_annotated):
    nodes = "f = Cast<to = 1>(y) a = Mul(f, f) b = Add(a, f) z = Neg(b)"
    model = with_ballast(model_of(case, nodes, "z"))
    if case.by_onnx is None:  # onnxruntime asks onnx too, if it knows the input's shape.
        model.graph.input[0].type.tensor_type.ClearField("shape")
    if is_annotated:
        model.graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
    assert_agrees(model, {"x": floats(*case.x)})
