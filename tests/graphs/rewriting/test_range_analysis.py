"""Every number that onnxruntime computes lies in the range that the analysis gives."""

import numpy as np
import pytest

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import DEFAULT_OPTIONS
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.range_analysis import analyse, range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_resize import IntegerResize
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.ops.rescale import Rescale
from tests.support.running import build, run
from tests.support.tosa_files import integers
from tests.support.tosa_target import model_of, unoptimized

COMMON = [
    *(f"{name}(A, B)" for name in "Add Sub Mul Max Min".split()),
    *(f"{name}(A)" for name in "Abs Neg Transpose".split()),
    "Mul(A, A)",
    "Div(A, seven)",
    "Mod<fmod=1>(A, seven)",
    'Clip(A, "", seven)',
    "Where(mask, A, B)",
    "Pad(A, pads, seven)",
]
OWN = {
    np.int32: [*(f"Bitwise{name}(A, B)" for name in ("And", "Or", "Xor")), "Mod(A, seven)"],
    np.float32: [
        "Div(A, B)",
        *(f"{name}(A)" for name in "Ceil Exp Floor Reciprocal Round Sigmoid Sqrt Tanh".split()),
    ],
}


def ranges(model, **stated):
    middle = read_middle(model, DEFAULT_OPTIONS).model
    editor = Editor(middle)
    for x in middle.graph.inputs:
        assume(editor.lookup(x), stated.get(x.name, Range()))
    analyse(middle)
    return [range_of(editor.lookup(y)) for y in middle.graph.outputs]


@pytest.mark.parametrize("dtype", OWN)
def test_random_graphs(dtype):
    draw = np.random.default_rng(0)
    constants = {"seven": dtype(7), "mask": np.eye(8, dtype=bool), "pads": [1, 0, -1, 0]}
    for _ in range(40):
        ends = np.sort(draw.uniform(-1, 1, (2, 2)) * 2 ** draw.uniform(0, 31, (2, 1))).astype(dtype)
        inputs = {
            name: draw.choice([*pair, *draw.uniform(*pair, 2)], (8, 8)).astype(dtype)
            for name, pair in zip("ab", ends, strict=True)
        }
        names, nodes = [*inputs], ""
        for index, text in enumerate(draw.choice(COMMON + OWN[dtype], 8)):
            head, operands = text.split("(")
            for letter in "AB":
                operands = operands.replace(letter, draw.choice(names))
            names.append(f"v{index}")
            nodes += f"{names[-1]} = {head}({operands} "
        model = model_of(nodes, inputs, constants, names[2:])
        found = ranges(model, a=Range(*ends[0].tolist()), b=Range(*ends[1].tolist()))
        for known, y in zip(found, unoptimized(model, *inputs.values()), strict=True):
            assert all(number in known for number in y[y == y].tolist()), nodes


def test_ranges_are_tight():
    nodes = "w = Cast<to=7>(x) s = ReduceSum(w) y = Mul(s, s) z = ArgMax(x)"
    model = model_of(nodes, {"x": np.zeros(10, np.float32)}, outputs="yz")
    assert ranges(model, x=Range(-2.5, 1.5)) == [Range(0, 400), Range(0, 9)]


def test_the_state_of_a_loop():
    nodes = """
        a, b, c = Loop<body = g (int64 i, bool go, int64 n, int64 m, int64 p)
            => (bool on, int64 n2, int64 m2, int64 p2) {
            on = Identity(go) n2 = Sub(n, two) m2 = Max(m, i) p2 = Mul(p, two)
        }>(count, "", x, x, x)
    """
    model = model_of(nodes, {"x": np.array(1)}, {"count": 100, "two": 2}, "abc")
    anything = Range(-(2**63), 2**63 - 1)
    assert ranges(model, x=Range(1, 3)) == [Range(-199, 3), Range(0, 99), anything]


def test_a_resize_is_bounded_by_its_shares():
    pixels, shares = np.int64([[0, 1], [0, 1]]), np.int32([[3, 1], [5, -1]])

    def resize(x):
        (y,) = IntegerResize()(x, pixels, shares, pixels[:1], shares[:1])
        return y, *LeadingZeros()(y)

    model = build(resize, np.zeros((1, 2, 2, 1), np.int32))
    assert ranges(model, x0=Range(0, 10)) == [Range(-40, 200), Range(0, 32)]


def test_a_layer_is_bounded_by_its_weights():
    weights, zero = integers(np.int8, 40, 3), np.int8(0)
    x = np.where(np.concatenate([weights.T, ~weights.T]) < 0, 127, -128).astype(np.int8)
    vectors = np.int32([2**30, 2**29, 2**30]), np.int8([33]), np.int32([5, 0, -9])

    def layer(x):
        (sums,) = IntegerMatMul()(x, weights, zero, zero)
        return Rescale(output_type=6)(sums, *vectors)

    model = build(layer, x)
    (known,), (y,) = ranges(model), run(model, x, route="portable")
    assert Range.of_array(y) in known
    assert known.magnitude < 1.4 * np.abs(y).max()
