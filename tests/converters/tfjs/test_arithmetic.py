import math

import numpy as np
import pytest

from tests.support.tfjs_files import GraphModel, assert_close, check, random, run_file, tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

nan, inf = np.nan, np.inf
FLOATS = tensor([nan, -inf, -30.0, -2.5, -1, -0.5, -0.0, 0, 0.25, 0.5, 1, 1.5, 2.5, 7, 30, inf])
INTEGERS = tensor([-(2**31), -7, -6, -1, 0, 1, 3, 7, 2**31 - 1])


@pytest.mark.parametrize(
    ("op", "function"),
    {
        "Abs": np.abs,
        "Acos": np.arccos,
        "Acosh": np.arccosh,
        "Asin": np.arcsin,
        "Asinh": np.arcsinh,
        "Atan": np.arctan,
        "Atanh": np.arctanh,
        "Ceil": np.ceil,
        "Cos": np.cos,
        "Cosh": np.cosh,
        "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "Erf": np.vectorize(math.erf),
        "Exp": np.exp,
        "Expm1": np.expm1,
        "Floor": np.floor,
        "IsFinite": np.isfinite,
        "IsInf": np.isinf,
        "IsNan": np.isnan,
        "LeakyRelu": lambda x: np.where(x > 0, x, 0.2 * x),
        "Log": np.log,
        "Log1p": np.log1p,
        "Neg": np.negative,
        "Reciprocal": np.reciprocal,
        "Relu": lambda x: np.maximum(x, 0),
        "Relu6": lambda x: np.clip(x, 0, 6),
        "Round": np.round,
        "Rsqrt": lambda x: 1 / np.sqrt(x),
        "Selu": lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)),
        "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "Sign": lambda x: np.nan_to_num(np.sign(x)),
        "Sin": np.sin,
        "Sinh": np.sinh,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Sqrt": np.sqrt,
        "Square": np.square,
        "Tan": np.tan,
        "Tanh": np.tanh,
    }.items(),
)
def test_functions_of_floats(op, function):
    check(op, FLOATS, want=function(FLOATS))


@pytest.mark.parametrize("op", ["Expm1", "Log1p"])
def test_small_arguments_keep_their_digits(op):
    x = tensor([1e-30, -1e-12, 3e-8, 1e-5])
    check(op, x, want=getattr(np, op.lower())(x), tolerance=0)


@pytest.mark.parametrize(
    ("op", "want"),
    {
        "Abs": [7, 0, 9],
        "Exp": np.exp([-7, 0, 9]),
        "Neg": [7, 0, -9],
        "Relu": [0, 0, 9],
        "Relu6": [0, 0, 6],
        "Round": [-7, 0, 9],
        "Sign": [-1, 0, 1],
        "Square": [49, 0, 81],
    }.items(),
)
def test_functions_of_integers(op, want):
    check(op, tensor([-7, 0, 9]), want=want)


ON_ANY_NUMBERS = {
    "Add": np.add,
    "AddV2": np.add,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "NotEqual": np.not_equal,
    "SquaredDifference": lambda a, b: np.square(a - b),
    "Sub": np.subtract,
}
ON_FLOATS = {
    "Atan2": np.arctan2,
    "Div": np.divide,
    "DivNoNan": lambda a, b: np.where(b == 0, 0, a / b),
    "Prelu": lambda a, b: np.where(a < 0, a * b, a),
    "RealDiv": np.divide,
}
# Like TensorFlow.js, NumPy gives 0 for an integer divided by zero.
ON_INTEGERS = {
    **dict.fromkeys(["Div", "DivNoNan", "FloorDiv", "RealDiv"], np.floor_divide),
    **dict.fromkeys(["FloorMod", "Mod"], np.mod),
}


@pytest.mark.parametrize(("op", "function"), (ON_ANY_NUMBERS | ON_FLOATS).items())
def test_every_pair_of_floats(op, function):
    a = np.repeat(FLOATS[:, None], len(FLOATS), 1)
    check(op, a, FLOATS, want=function(a, FLOATS))


@pytest.mark.parametrize(("op", "function"), ON_ANY_NUMBERS.items())
def test_every_pair_of_small_integers(op, function):
    x = INTEGERS[1:-1]
    check(op, x[:, None], x, want=function(x[:, None], x))


@pytest.mark.parametrize(("op", "function"), ON_INTEGERS.items())
def test_integer_division_survives_zero_and_overflow(op, function):
    check(op, INTEGERS[:, None], INTEGERS, want=function(INTEGERS[:, None], INTEGERS))


def test_floor_division_of_floats_gives_integers():
    check("FloorDiv", tensor([7.5, -7.5, 1, 1]), tensor([2.0, 2, 0.1, 0]), want=[3, -4, 9, 0])


def test_a_remainder_has_the_sign_of_the_divisor():
    x = FLOATS[2:-1]
    check("FloorMod", x[:, None], x, want=np.mod(x[:, None], x))


def test_powers():
    x = FLOATS[2:-2]
    check("Pow", x[:, None], x, want=np.power(x[:, None], x))
    check("Pow", tensor([3, -2, 2, -1, 0]), tensor([4, 3, -1, -1, -1]), want=[81, -8, 0, -1, 0])


def test_mixed_types_are_promoted():
    check("Mul", tensor([1, 3]), 0.5, want=[0.5, 1.5])
    check("AddV2", np.int64([1, 3]), 1, want=np.int64([2, 4]))


def test_a_small_probability_keeps_its_digits():
    x = tensor([-80.0, -20, -12])
    check("Sigmoid", x, want=1 / (1 + np.exp(-x)), tolerance=0)


def test_a_sigmoid_as_a_gate(tmp_path):
    g, x = GraphModel(), 5 * random(4, 8)
    name = g.placeholder(x.dtype, x.shape)
    (got,) = run_file(g.write(tmp_path, g.node("Mul", name, g.node("Sigmoid", name))), x)
    assert_close(got, x / (1 + np.exp(-x)))


def test_logic():
    a, b = tensor([[False], [True]]), tensor([False, True])
    check("LogicalAnd", a, b, want=a & b)
    check("LogicalOr", a, b, want=a | b)
    check("LogicalNot", a, want=~a)
    check("Equal", a, b, want=a == b)
    check("Equal", tensor(["a", "b"]), ["b"], want=[False, True])


def test_add_n():
    x = random(2, 3)
    check("AddN", x, 2 * x, 4 * x, want=7 * x)


def test_activations_with_parameters():
    x = random(2, 3, 4)
    check("LeakyRelu", x, alpha=1.5, want=np.where(x > 0, x, 1.5 * x))
    check("Prelu", tensor([-2, 3]), 4, want=[-8.0, 3])
    check("ClipByValue", FLOATS, -1.0, 0.5, want=np.clip(FLOATS, -1, 0.5))
    softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    check("Softmax", x, want=softmax)
    check("LogSoftmax", x, want=np.log(softmax))


@pytest.mark.parametrize("op", ["Select", "SelectV2"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_select_broadcasts(op, dtype):
    condition, a = tensor([True, False, True]), np.arange(9).reshape(3, 3).astype(dtype)
    b = np.zeros((3, 1), dtype)
    check(op, condition, a, b, want=np.where(condition, a, b))


def test_a_gate_keeps_the_digits_of_small_values(tmp_path):
    x, model = tensor([-80.0, -30, -17, 0, 3]), GraphModel()
    gate = model.node("Sigmoid", model.placeholder(x.dtype, x.shape))
    (got,) = run_file(model.write(tmp_path, model.node("Mul", gate, 1e20)), x)
    np.testing.assert_allclose(got, 1e20 / (1 + np.exp(-x.astype(float))), rtol=1e-6)
