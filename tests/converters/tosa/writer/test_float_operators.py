"""Each lowering, against onnxruntime."""

import numpy as np
import pytest

from tests.support.operator_cases import CASES, IMAGE, LINE, UNARY, single
from tests.support.tosa_target import assert_computes_alike, model_of, normal, operators


@pytest.mark.parametrize("head", UNARY)
def test_one_input(head):
    assert_computes_alike(single(head, IMAGE * 2), IMAGE * 2)


@pytest.mark.parametrize("head", CASES)
def test_with_constants(head):
    assert_computes_alike(single(head, *CASES[head]), CASES[head][0])


@pytest.mark.parametrize("places", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize(
    ("mode", "size", "operator"),
    [
        ('"nearest",nearest_mode="floor"', [14, 18], "RESIZE"),
        ('"nearest"', [10, 4], "RESIZE"),
        ('"linear"', [15, 5], "RESIZE"),
        ('"cubic"', [9, 20], "GATHER"),
    ],
)
def test_resize(places, mode, size, operator):
    head = f'Resize<mode={mode},coordinate_transformation_mode="{places}">'
    data = assert_computes_alike(single(head, IMAGE, None, None, [2, 4, *size]), IMAGE)
    assert operator in operators(data)


@pytest.mark.parametrize(
    ("head", "gates"),
    [("LSTM<", 4), ("GRU<", 3), ("GRU<linear_before_reset=1,", 3), ("RNN<", 1)],
)
def test_recurrent_layers_with_lengths_and_first_states(head, gates):
    x, outputs = normal(3, 2, 4), ("y", "h", "c")[: 2 + (gates == 4)]
    weights = normal(2, gates * 5, 4), normal(2, gates * 5, 5) / 2, normal(2, gates * 10)
    more = [normal(2, 2, 5, seed=1), normal(2, 15)] if gates == 4 else []
    head += 'hidden_size=5,direction="bidirectional">'
    model = single(head, x, *weights, np.int32([3, 2]), normal(2, 2, 5), *more, outputs=outputs)
    assert_computes_alike(model, x)


def test_top_k_takes_the_first_of_equals():
    x = np.float32([[1, 3, 3, -np.inf, -np.inf], [2, 2, 2, 2, 5]])
    assert_computes_alike(single("TopK", x, [5], outputs=("y", "i")), x)


def test_a_quotient_that_is_rounded_has_its_last_bit_right():
    b = np.arange(1, 2000, dtype=np.float32)
    inputs = {"a": np.stack([b, b * 3, np.nextafter(b * 7, 0), b * np.inf]), "b": b}
    assert_computes_alike(model_of("q = Div(a, b) y = Floor(q)", inputs), *inputs.values())


@pytest.mark.parametrize(
    ("opset", "head", "constants"),
    [
        (9, 'Upsample<mode="linear">', [np.float32([1, 1, 2, 3])]),
        (10, 'Resize<mode="linear">', [np.float32([1, 1, 0.5, 2])]),
        (10, "Clip<min=-0.5>", []),
        (11, "Softmax", []),
        (12, "ReduceSum<axes=[1]>", []),
        (23, "RMSNormalization", [normal(9)]),
        (23, "Attention<is_causal=1>", [normal(2, 4, 7, 9, seed=1), normal(2, 4, 7, 3)]),
        (24, "Swish", []),
        (24, "Swish<alpha=2.0>", []),
    ],
)
def test_other_opsets(opset, head, constants):
    assert_computes_alike(single(head, IMAGE, *constants, opset=opset), IMAGE)


def test_transposes_stay_only_at_the_ports():
    nodes = """
        a = Conv(x, w) b = HardSwish(a) c, d = Split<axis=1,num_outputs=2>(b)
        e = Concat<axis=1>(d, c) f = InstanceNormalization(e, g, g) h = Softmax<axis=1>(f)
        i = MaxPool<kernel_shape=[2,2]>(h) j = Flatten(i) y = MatMul(j, m)
    """
    constants = {"w": normal(6, 4, 3, 3), "g": normal(6), "m": normal(144, 3)}
    data = assert_computes_alike(model_of(nodes, {"x": IMAGE}, constants), IMAGE)
    assert operators(data)["TRANSPOSE"] == 1


def test_a_long_concat_keeps_to_the_level():
    model = model_of(f"y = Concat<axis=0>({', '.join(['x'] * 130)})", {"x": LINE})
    assert operators(assert_computes_alike(model, LINE))["CONCAT"] == 4


def test_a_transpose_of_too_many_axes_merges_those_that_stay_together():
    nodes = "a = Reshape(x, cut) b = Transpose<perm=[3,4,0,1,6,2,5]>(a) y = Flatten(b)"
    x = normal(288)
    assert_computes_alike(model_of(nodes, {"x": x}, {"cut": [2, 3, 2, 2, 3, 2, 2]}), x)


def test_ports_that_no_node_touches():
    inputs = {"x": LINE, "unused": IMAGE}
    model = model_of("y = Identity(c) z = Identity(x)", inputs, {"c": normal(3)}, "yz")
    model.graph.output.append(model.graph.input[0])
    assert_computes_alike(model, *inputs.values())
