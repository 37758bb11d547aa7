"""A caller's nodes that onnxruntime has no kernel for run in a session, and after `optimize`."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_ferry as ferry
from tests.support.fusing import whole_range
from tests.support.running import assert_identical, run

RANDOM = np.random.default_rng(0)


def port(name, x, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def model_of(nodes, arrays, opset=21, constants=None, symbolic=True, **others):
    inputs = [
        port(f"x{i}", x, [None] * x.ndim if symbolic else x.shape) for i, x in enumerate(arrays)
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in (constants or {}).items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    graph = helper.make_graph(nodes, "main", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **others)


def one_node(op_type, arrays, fixed=(), opset=21, symbolic=True, outputs=("y",), **attributes):
    constants = {f"c{i}": x for i, x in enumerate(fixed) if x is not None}
    names = [f"x{i}" for i in range(len(arrays))]
    names += ["" if x is None else f"c{i}" for i, x in enumerate(fixed)]
    node = helper.make_node(op_type, names, outputs, **attributes)
    return model_of([node], arrays, opset, constants, symbolic)


def both_ways(model, arrays):
    return run(model, *arrays), run(ferry.optimize(model), *arrays, route="portable")


def check(op_type, arrays, fixed=(), want=None, tolerance=1e-14, **settings):
    model = one_node(op_type, arrays, fixed, **settings)
    if want is None:
        feeds = {f"x{i}": x for i, x in enumerate(arrays)}
        want = ReferenceEvaluator(model).run(None, feeds)[0]
    for got, *_ in both_ways(model, arrays):
        if want.dtype == np.float64:
            np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
        else:
            assert_identical(got, want)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


FUNCTIONS = {
    **{name: getattr(np, f"arc{name[1:]}") for name in "Acos Acosh Asin Asinh Atan Atanh".split()},
    **{name: getattr(np, name.lower()) for name in ("Cosh", "Sinh", "Tan")},
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": np.vectorize(math.erf),
    "HardSwish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + abs(x)),
}


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_functions_have_every_digit_of_float64(op_type):
    sizes = np.r_[10.0 ** RANDOM.uniform(-300, 300, 500), RANDOM.uniform(0, 7, 3000), 0, 1, 710]
    x = np.r_[sizes, -sizes, np.inf, -np.inf, np.nan]
    with np.errstate(all="ignore"):
        want = FUNCTIONS[op_type](x)
    for (got,) in both_ways(one_node(op_type, [x]), [x]):
        np.testing.assert_allclose(got, want, 2e-15, 1e-305, strict=True)


def test_gelu():
    x = RANDOM.normal(0, 3, 1000)
    check("Gelu", [x], want=gelu(x))
    want = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    check("Gelu", [x], want=want, approximate="tanh")


def in_whole_numbers(op_type, shapes, fixed=(), **settings):
    """float32 has a kernel and is exact on these, which a factor then takes beyond it."""
    x, *others = (RANDOM.integers(-9, 9, shape).astype("f4") for shape in shapes)
    (want,) = run(one_node(op_type, [x, *others], fixed, **settings), x, *others, route="portable")
    factor = 1 + 2.0**-30
    arrays = [x.astype("f8") * factor, *(y.astype("f8") * factor**i for i, y in enumerate(others))]
    check(op_type, arrays, fixed, want.astype("f8") * factor, **settings)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("image", "kernel", "settings"),
    [
        ((9,), (3,), {"opset": 9}),
        ((7, 8), (3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
        ((7, 8), (2, 4), {"auto_pad": "SAME_UPPER", "strides": [1, 3], "symbolic": False}),
        ((7, 8), (2, 4), {"auto_pad": "SAME_LOWER", "strides": [3, 2], "opset": 13}),
        ((4, 5, 3), (2, 1, 3), {"auto_pad": "VALID", "opset": 28}),
    ],
)
def test_convolutions(op_type, image, kernel, settings):
    weights = (6, 2) if op_type == "Conv" else (4, 3)
    in_whole_numbers(op_type, [(2, 4, *image), (*weights, *kernel), (6,)], group=2, **settings)


@pytest.mark.parametrize("settings", [{"output_padding": [1, 0]}, {"output_shape": [8, 7]}])
def test_a_transposed_convolution_of_a_stated_size(settings):
    in_whole_numbers("ConvTranspose", [(1, 2, 4, 3), (2, 1, 3, 3)], strides=[2, 2], **settings)


def test_an_empty_batch():
    x, weights = np.ones((0, 2, 5)), np.ones((3, 2, 2))
    check("Conv", [x], [weights], np.ones((0, 3, 4)))


def test_columns_to_an_image():
    sizes = [np.array([5, 4]), np.array([2, 3])]
    in_whole_numbers("Col2Im", [(2, 12, 9)], sizes, pads=[1, 0, 0, 1], strides=[2, 1])


def like_float32(op_type, arrays, fixed=(), **settings):
    singles = [x.astype("f4") for x in arrays]
    (want,) = run(one_node(op_type, singles, fixed, **settings), *singles, route="portable")
    check(op_type, arrays, fixed, want.astype("f8"), 2e-5, **settings)


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize(
    "settings",
    [
        {"pads": [1, 0, 2, 1], "opset": 11},
        {"pads": [1, 1, 1, 1], "strides": [2, 3], "ceil_mode": 1, "opset": 22},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"dilations": [2, 1], "symbolic": False},
    ],
)
def test_average_pools(counted, settings):
    x = RANDOM.normal(size=(2, 3, 8, 5))
    like_float32("AveragePool", [x], kernel_shape=[3, 2], count_include_pad=counted, **settings)


@pytest.mark.parametrize(
    ("op_type", "shapes", "settings"),
    [
        ("GlobalAveragePool", [], {}),
        ("GlobalLpPool", [], {}),
        ("GlobalMaxPool", [], {}),
        ("Hardmax", [], {"axis": 1, "opset": 11}),
        ("InstanceNormalization", [(4,), (4,)], {}),
        ("LpPool", [], {"kernel_shape": [2, 3], "p": 3}),
        ("LRN", [], {"size": 3, "alpha": 0.5}),
        ("Mean", [(5,)], {}),
        ("PRelu", [(4, 1, 1)], {}),
        ("Selu", [], {}),
        ("Clip", [], {"opset": 9, "min": -0.5}),
    ],
)
def test_other_layers(op_type, shapes, settings):
    like_float32(op_type, [RANDOM.normal(size=x) for x in [(2, 4, 3, 5), *shapes]], **settings)


@pytest.mark.parametrize("shape", [(4, 4), (3, 2, 7, 7), (2, 1, 1), (2, 0, 0), (0, 3, 3)])
def test_determinants(shape):
    for x in (RANDOM.normal(size=shape), RANDOM.integers(0, 2, shape).astype("f8")):
        check("Det", [x], want=np.asarray(np.linalg.det(x)), tolerance=1e-13)


def test_a_node_whose_type_only_the_model_states():
    x = RANDOM.normal(size=(3, 4))
    model = one_node("MeanVarianceNormalization", [x], axes=[0])
    model.graph.output[0].CopyFrom(port("y", x))
    for (got,) in both_ways(model, [x]):
        np.testing.assert_allclose(got, (x - x.mean(0)) / (x.std(0) + 1e-9), 1e-13)


def test_unpooling():
    x, places = RANDOM.normal(size=(1, 2, 2)), np.array([[[1, 2], [4, 7]]])
    like_float32("MaxUnpool", [x], [places], kernel_shape=[2], strides=[2])


def test_a_recurrent_layer():
    arrays = [RANDOM.normal(size=x) for x in [(3, 2, 4), (1, 20, 4), (1, 20, 5)]]
    check("LSTM", arrays, hidden_size=5, symbolic=False)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("corners", ["half_pixel", "align_corners", "pytorch_half_pixel"])
def test_resizes(mode, corners):
    x = RANDOM.normal(size=(1, 2, 5, 4))
    settings = {"mode": mode, "coordinate_transformation_mode": corners}
    like_float32("Resize", [x], [None, np.float32([1, 1, 0.3, 2.5])], **settings)
    if mode != "cubic":  # The reference has float32 in its cubic weights.
        check("Resize", [x], [None, None, np.array([1, 2, 7, 3])], **settings)


@pytest.mark.parametrize("dtype", ["i2", "u2", "u4", "u8"])
def test_integers_over_their_whole_range(dtype):
    a, b = (whole_range(RANDOM, np.dtype(dtype), (1, 4, 2, 6)) for _ in range(2))
    check("Where", [a > b, a, b], want=np.maximum(a, b))
    check("Min", [a, b], want=np.minimum(a, b))
    check("ArgMin", [a], want=a.argmin(3, keepdims=True), axis=3)
    check("Trilu", [a], want=np.triu(a))
    check("NonZero", [a], want=np.array(a.nonzero()))
    check("DepthToSpace", [a], blocksize=2)
    check("TopK", [a], [np.array([2])], np.sort(a)[..., :-3:-1], outputs=("y", "i"))
    check("Einsum", [a, b], want=(a * b).sum((0, 1, 2), dtype), equation="abcd,abcd->d")
    if dtype in ("u4", "u8"):
        for name, reduce in {"Max": np.maximum, "Sum": np.add, "Prod": np.multiply}.items():
            check(f"Reduce{name}", [a], [np.array([1])], reduce.reduce(a, 1, dtype), keepdims=0)


def test_truths_and_signed_integers():
    a, b, c = RANDOM.random((3, 20)) < 0.5
    check("Where", [a, b, c], want=np.where(a, b, c), opset=9)
    x = whole_range(RANDOM, np.dtype("i8"), (4, 4))
    check("Relu", [x], want=np.maximum(x, 0), opset=14)
    check("Gemm", [x, x], want=x @ x.T, transB=1)
    check("OneHot", [np.int32([0, -1]), np.array(3)], [np.array([0.1, 0.7])])


def test_in_a_branch_and_in_a_function():
    x, flag = RANDOM.normal(size=5), np.array(True)
    erf = helper.make_node("Erf", ["a"], ["b"])
    function = helper.make_function("own", "F", ["a"], ["b"], [erf], [helper.make_opsetid("", 11)])
    branches = {
        key: helper.make_graph([node], key, [], [port(node.output[0], x)])
        for key, node in {
            "then_branch": helper.make_node("F", ["s"], ["p"], domain="own"),
            "else_branch": helper.make_node("Atan", ["s"], ["q"]),
        }.items()
    }
    nodes = [
        helper.make_node("Softmax", ["x0"], ["s"], axis=0),
        helper.make_node("If", ["x1"], ["y"], **branches),
    ]
    model = model_of(nodes, [x, flag], 11, functions=[function])
    shares = np.exp(x) / np.exp(x).sum()
    for flag, exact in [(True, FUNCTIONS["Erf"]), (False, np.arctan)]:
        for (got,) in both_ways(model, [x, flag]):
            np.testing.assert_allclose(got, exact(shares), 1e-14)


@pytest.mark.parametrize(("op_type", "dtype"), [("Erf", "f2"), ("Cos", "f8"), ("Neg", "i2")])
def test_what_onnxruntime_runs_stays(op_type, dtype):
    model = one_node(op_type, [np.zeros(3, dtype)], opset=13)
    assert ferry.optimize(model) == model


def test_the_opset_stays_where_it_can():
    model = one_node("Erf", [np.zeros(3)], opset=14)
    assert ferry.optimize(model).opset_import[0] == model.opset_import[0]


def test_a_node_that_nothing_stands_in_for_stays_with_a_notice(caplog):
    arrays = [np.zeros(x) for x in [(3, 2, 4), (1, 5, 4), (1, 5, 5)]]
    model = one_node("RNN", arrays, hidden_size=5)
    assert ferry.optimize(model) == model
    assert "can't run RNN on float64" in caplog.text
    assert "needs a fixed shape" in caplog.text
