"""What is refused, and what narrows."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.tosa_target import (
    assert_computes_alike,
    elements,
    model_of,
    normal,
    operators,
    run_file,
    written,
)

X, IDS = normal(2, 3), np.array([[0, 2], [1, -1]])


def refusal(model, **ranges):
    with pytest.raises(ferry.FerryError) as caught:
        ferry.to_tosa(model, input_ranges=ranges)
    return str(caught.value)


def symbolic(model):
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def test_one_message_lists_every_obstacle():
    nodes = "[u] a = Unique(x) [d] b = Det(x) [v] c = vendor.Thing(x) e = Relu(c) y = Sum(a, b, e)"
    text = refusal(symbolic(model_of(nodes, {"x": X})))
    assert text.split("; ") == [
        "the model: input 'x' has the shape [batch, 3], and TOSA needs every size: "
        "give them as in `--shape x=1,3`, or in input_shapes",
        "node 'u': Unique gives a size that depends on the data, which TOSA can't express",
        "node 'd': the operator Det has no lowering to TOSA",
        "node 'v': the operator Thing of vendor has no lowering to TOSA",
    ]


def test_the_refusals_of_several_rules_are_listed_together():
    nodes = """
        [p] m, a = MaxPool<kernel_shape=[2]>(x)
        [w] b = Cast<to=11>(x) [k] y = MaxPool<kernel_shape=[9000]>(x)
    """
    text = refusal(model_of(nodes, {"x": normal(1, 1, 9001)}, outputs="aby"))
    assert "node 'p': MaxPool: TOSA's pool gives no indices" in text
    assert "node 'w': TOSA has no float64" in text
    assert "node 'k': the kernel [1, 9000] exceeds TOSA's limit of 8192" in text


@pytest.mark.parametrize(
    ("nodes", "x", "words"),
    [
        ("y = Identity(x)", np.zeros(2), "TOSA has no float64"),
        ("y = Identity(x)", normal(2, 0), "must not be empty"),
        ("t = Transpose(x) y = MatMul(x, t)", normal(2, 0), "no empty tensors"),
        ("y = Shape(x)", np.zeros(2), "no tensor like input 'x'"),
    ],
)
def test_a_tensor_that_tosa_lacks(nodes, x, words):
    assert words in refusal(model_of(nodes, {"x": x}))


def test_an_output_shape_that_onnx_cannot_infer():
    nodes, w = "y = ConvTranspose<output_shape=[4, 6]>(x, w)", normal(1, 1, 1, 2)
    assert "smaller than its input" in refusal(model_of(nodes, {"x": normal(1, 1, 5, 5)}, {"w": w}))


def test_a_shape_that_is_an_input():
    text = refusal(model_of("[r] y = Reshape(x, s)", {"x": X, "s": np.array([3, 2])}))
    assert "node 'r': Reshape gives a size that depends on the data" in text


def test_input_shapes_fix_a_symbol_everywhere_and_fold_its_arithmetic():
    nodes = """
        s = Shape(b) n = Slice(s, first, second) t = Concat<axis=0>(rest, n)
        c = Add(a, b) y = Reshape(c, t)
    """
    model = symbolic(model_of(nodes, {"a": X, "b": X}, {"first": [0], "second": [1], "rest": [-1]}))
    data, warnings = written(model, {"a": (2, 3)})
    np.testing.assert_array_equal(run_file(data, X, X)[0], (X + X).reshape(3, 2))
    assert not warnings
    with pytest.raises(ferry.FerryError, match="no input is called 'z'"):
        ferry.to_tosa(model, {"z": (2, 3)})


def test_indices_narrow_and_the_ports_are_named():
    nodes = "j = Add(i, one) k = Sub(j, one) g = Gather<axis=1>(x, k) y = ArgMax(g)"
    model = model_of(nodes, {"x": X, "i": IDS}, {"one": 1})
    assert elements(assert_computes_alike(model, X, IDS)) <= {"BOOL", "FP32", "INT32", "SHAPE"}
    assert written(model)[1] == [
        "input 'i' is int64[2, 2], which TOSA lacks; it is now int32, which its numbers must fit",
        "output 'y' is int64[1, 2, 2], which TOSA lacks; it is now int32",
    ]


def test_the_sum_of_a_mask_needs_its_range():
    model = model_of(
        "[s] s = ReduceSum(i) [c] y = Cast<to=1>(s) z = Relu(x)", {"x": X, "i": IDS}, outputs="yz"
    )
    assert refusal(model) == (
        "the model: node 'c': Cast: TOSA has no int64 or uint32, and the numbers here may not fit "
        "int32, unless the range of 'i' rules that out: state it as in `--range i=LOW,HIGH`, "
        "or in input_ranges"
    )
    assert "ADD" not in operators(assert_computes_alike(model, X, IDS, i=(-1, 2)))
    assert "may not fit" in refusal(model, i=(0, 2**29))


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ({"j": (0, 1)}, "no input is called 'j'; the inputs are ['i']"),
        ({"i": (0.2, 0.8)}, "holds no int64"),
        ({"i": (0, 2**31)}, "the range of input 'i' exceeds"),
        *(({"i": bad}, "must be two numbers") for bad in [(1, 0), (0, np.nan), 3, "01", (1, 2, 3)]),
    ],
)
def test_a_bad_range(ranges, words):
    assert words in refusal(model_of("y = Greater(i, i)", {"i": IDS}), **ranges)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(i, i)",
        "w = Cast<to=7>(n) p = Mul(w, w) y = Cast<to=1>(p)",
        "p = Mul(i, i) y = Greater(p, i)",
        "y = Equal(i, large)",
        "f = Cast<to=1>(n) y = Cast<to=7>(f)",
    ],
)
def test_what_may_need_64_bits_is_refused(nodes):
    model = model_of(nodes, {"i": IDS, "n": IDS.astype(np.int32)}, {"large": 2**32})
    assert "may not fit int32" in refusal(model)
    if "large" not in nodes:
        assert_computes_alike(model, IDS, IDS.astype(np.int32), i=(-9, 9), n=(-9, 9))


def test_a_clamped_cast_of_floats_narrows_without_a_risk():
    x = np.float32([3e9, 5.5, -4e10])
    model = model_of("w = Cast<to=7>(x) y = Clip(w, low, high)", {"x": x}, {"low": -1, "high": 9})
    assert run_file(written(model)[0], x)[0].tolist() == [9, 5, -1]
    assert len(written(model)[1]) == 1  # The output's type.


@pytest.mark.parametrize("divisor", [7, -7])
def test_a_remainder_narrows_for_every_int32(divisor):
    i = np.array([2**31 - 1, -(2**31), 5, -5, 0])
    model = model_of("y = Mod(i, n)", {"i": i}, {"n": divisor})
    assert_computes_alike(model, i)
    assert len(written(model)[1]) == 2  # The ports' types.


@pytest.mark.parametrize(
    "nodes",
    [
        "w = Cast<to=7>(x) v = Sub(w, i) y = Cast<to=6>(v)",
        "p = Mul(i, prime) s = Add(p, i) t = ReduceSum(s) y = Cast<to=6>(t)",
    ],
)
def test_the_low_bits_of_any_int64_are_right(nodes):
    inputs = {
        "x": np.float32([3e9, -2.5, -7e15, 2**31]),
        "i": np.array([2**31 - 1, 5, -(2**31), 9]),
    }
    assert_computes_alike(model_of(nodes, inputs, {"prime": 805459}), *inputs.values())


def test_an_input_that_becomes_a_constant_is_named():
    model = model_of("y = Add(x, offset)", {"x": X, "offset": X}, {"offset": X})
    assert written(model)[1] == ["inputs that have defaults are now constants: ['offset']"]


def test_float64_between_floats_narrows_with_a_warning():
    nodes = "d = Cast<to=11>(x) s = Mul(d, d) t = Add(s, third) [k] y = Cast<to=1>(t)"
    model = model_of(nodes, {"x": X}, {"third": 1 / 3})
    assert_computes_alike(model, X)
    assert written(model)[1] == [
        "node 'k' (Cast): TOSA has no float64, so what leads to it is computed in float32"
    ]
    assert "no float64" in refusal(model_of(nodes, {"x": IDS.astype(np.int32)}, {"third": 1 / 3}))


def test_advice_names_every_input_that_needs_a_range_and_no_other():
    nodes = "s = Mul(i, j) y = Cast<to=1>(s) z = Neg(k)"
    model = model_of(nodes, {"i": IDS, "j": IDS, "k": X}, outputs="yz")
    assert "`--range i=LOW,HIGH`" in refusal(model)  # A factor of 0 or 1 will do.
    assert "a narrower range of 'i'" in refusal(model, i=(0, 9))
    model = model_of(nodes.replace("Mul", "Add"), {"i": IDS, "j": IDS, "k": X}, outputs="yz")
    assert "`--range i=LOW,HIGH --range j=LOW,HIGH`" in refusal(model)
    assert_computes_alike(model, IDS, IDS, X, i=(-1, 2), j=(-1, 2))


def test_no_range_is_advised_that_would_not_help():
    text = refusal(model_of("y = Equal(i, large)", {"i": IDS}, {"large": 2**32}))
    assert text.endswith("may not fit int32")


def test_a_fault_of_float64_is_called_so():
    text = refusal(model_of("[d] y = Div(x, x)", {"x": X.astype(np.float64)}))
    assert text == "the model: node 'd': TOSA has no float64"
