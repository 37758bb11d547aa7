"""After `FAULTS`, a caller's nodes give NumPy's answer, however little is known of their inputs."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.legal import FAULTS
from onnx_ferry.graphs.types.tensor_type import TensorType
from tests.support.fusing import whole_range
from tests.support.running import assert_identical, run

SHAPES = {
    "fixed": lambda x: x.shape,
    "symbolic": lambda x: (None,) * x.ndim,
    "unranked": lambda x: None,
}


@pytest.fixture(params=SHAPES)
def known(request):
    return request.param


def built(function, arrays, known, passes):
    builder = Builder("main", 18 if known == "symbolic" and arrays[0].dtype != bool else 23)
    inputs = [
        builder.input(f"x{i}", TensorType(x.dtype, SHAPES[known](x))) for i, x in enumerate(arrays)
    ]
    results = function(builder.op, *inputs)
    for i, y in enumerate(results if isinstance(results, (list, tuple)) else [results]):
        builder.output(f"y{i}", y)
    return ir.to_proto(export(builder, passes))


def repaired(function, *arrays, known):
    return run(built(function, arrays, known, [FAULTS]), *arrays, route="portable", threads=2)


def exact_mean(x, axis, keepdims):
    totals = np.sum(x.astype(object), axis, keepdims=keepdims)
    count = math.prod(x.shape[n] for n in axis) or 1
    return np.vectorize(lambda n: int(Fraction(n, count)), otypes=[np.int64])(totals)


REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.sum(np.abs(x), **how),
    "ReduceSumSquare": lambda x, **how: np.sum(x * x, **how),
    "ReduceMean": exact_mean,
}
LAYOUTS = [
    ((3, 5, 20), [-1]),
    ((3, 5, 20), [2, 0]),
    ((3, 5, 2), [2]),
    ((7, 4), [0]),
    ((7, 4), []),
    ((2, 0, 3), [1]),
    ((0, 20), [1]),
    ((), []),
]


@pytest.mark.parametrize("op_type", REDUCTIONS)
def test_int64_reductions_over_the_whole_range(op_type, known):
    random = np.random.default_rng(0)
    for shape, axes in LAYOUTS:
        x = np.asarray(whole_range(random, np.int64, shape) | (op_type == "ReduceProd"))
        keepdims, noop, is_fed = (random.random(3) < [0.5, 0.5, 0.2]).tolist()

        def reduce(op, x, fed, axes=axes, is_fed=is_fed, keepdims=keepdims, noop=noop):
            return op[op_type](
                x, fed if is_fed else axes, keepdims=keepdims, noop_with_empty_axes=noop
            )

        chosen = tuple(axes if axes or noop else range(x.ndim))
        want = REDUCTIONS[op_type](x, axis=chosen, keepdims=keepdims)
        assert_identical(repaired(reduce, x, np.array(axes, np.int64), known=known), [want])


@pytest.mark.parametrize("op_type", REDUCTIONS)
def test_int64_reductions_either_side_of_what_float64_holds(op_type):
    rows = (
        [-7, 2],
        [3**16, 3**17],
        [3**17, 3**17],
        [2**53, 1],
        [2**62, 1, -(2**62)],
        [2**62] * 40 + [0],
    )
    model = built(lambda op, x: op[op_type](x), [np.int64([1])], "symbolic", [FAULTS])
    for x in map(np.int64, rows):
        want = REDUCTIONS[op_type](x, axis=(0,), keepdims=True)
        assert_identical(run(model, x, route="portable"), [want])


@pytest.mark.parametrize("equation", ["ij->i", "ii", "...j->...", "ij,kl->ik", "ij,jk->k", "ij,jk"])
def test_int64_einsum(equation, known):
    arrays = whole_range(np.random.default_rng(0), np.int64, (equation.count(",") + 1, 5, 5))
    got = repaired(lambda op, *x: op.Einsum(*x, equation=equation), *arrays, known=known)
    assert_identical(got, [np.einsum(equation, *arrays)])


def test_int64_powers(known):
    base = np.int64([3, -7, 2**31 + 1, -1, 5, 2])
    for exponent in ([39, 21, 2, 2**60 + 1, 70, 0], [2, 3, 1, 5, 0, 9], 3, 11):
        exponent = np.array(exponent)
        got = repaired(
            lambda op, a, b, n=exponent: [op.Pow(a, b), op.Pow(a, n)], base, exponent, known=known
        )
        assert_identical(got, [base**exponent] * 2)
    got = repaired(lambda op, a: op.Pow(a, np.int32([39, -1, -2, -3, 1, 1])), base, known=known)
    assert got[0].tolist() == [3**39, 0, 0, -1, 5, 2]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_lowest_integer_divides_by_minus_one(dtype, known):
    a, b = np.array([np.iinfo(dtype).min, 7, -7], dtype), np.array([-1, -1, 2], dtype)
    assert repaired(lambda op, a, b: a / b, a, b, known=known)[0].tolist() == [a[0], -7, -3]


def test_a_nan_cast_to_an_integer_divides_by_minus_one(known):
    def divide(op, x, b):
        return op.Clip(x, 0, 9).astype(np.int32) / b

    (got,) = repaired(divide, np.float32([np.nan, 4]), np.int32([-1, -1]), known=known)
    assert got[1] == -4


@pytest.mark.parametrize("row", [(), (1,), (1, 1)])
def test_scatters_of_single_elements(row, known):
    indices = np.random.default_rng(0).integers(-3, 3, (4000, 1))
    x, updates = np.zeros((3, *row), np.float32), np.ones((4000, *row), np.float32)
    got = repaired(
        lambda op, *x: op.ScatterND(*x, reduction="add"), x, indices, updates, known=known
    )
    assert_identical(got, [np.bincount(indices.ravel() % 3).astype(np.float32).reshape(x.shape)])


def test_a_float_wraps_by_way_of_int64(known):
    x = np.float32([2**32 + 2**20, -3.5])
    (got,) = repaired(lambda op, x: x.astype(np.int64).astype(np.int32), x, known=known)
    assert got.tolist() == [2**20, -3]


@pytest.mark.parametrize(
    ("reduction", "ufunc", "dtype"),
    [
        ("add", np.add, np.int64),
        ("add", np.add, np.float32),
        ("add", np.add, np.float16),
        ("add", np.logical_or, bool),
        ("mul", np.multiply, np.uint8),
        ("max", np.maximum, np.int32),
    ],
)
def test_scatters_with_and_without_repeats(reduction, ufunc, dtype, known):
    random = np.random.default_rng(0)
    x = random.integers(0, 3, (3, 2, 64)).astype(dtype)
    for indices in (random.integers(-2, 2, (2, 400, 2)), [[2], [0]], [[-1], [2]], np.ones((0, 3))):
        indices = np.array(indices, np.int64)
        shape = indices.shape[:-1] + x.shape[indices.shape[-1] :]
        updates, want = random.choice([1, 1, 3], shape).astype(dtype), x.copy()
        ufunc.at(want, tuple(np.moveaxis(indices, -1, 0)), updates)
        arrays = x, indices, updates
        got = repaired(lambda op, *x: op.ScatterND(*x, reduction=reduction), *arrays, known=known)
        assert_identical(got, [want])


def distinct(x, axis, ascending):
    slices = x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, 0)
    keys = [tuple((n != n, n if n == n else 0) for n in item.ravel().tolist()) for item in slices]
    found = sorted({*keys}) if ascending else list(dict.fromkeys(keys))
    first = np.int64([keys.index(key) for key in found])
    inverse, counts = np.int64([*map(found.index, keys)]), np.int64([*map(keys.count, found)])
    return [np.take(x, first, axis), first, inverse, counts]


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i8", "i4", "u8", "?", "O"])
def test_unique(dtype, known):
    random = np.random.default_rng(0)
    pool = (
        np.array(["b", "a", ""], object)
        if dtype == "O"
        else whole_range(random, dtype[:2].replace("f2", "f4"), 3)
    )
    with np.errstate(over="ignore"):
        pool = np.append(pool, [np.nan] if "f" in dtype else pool).astype(dtype)
    cases = [((9, 2), None), ((9, 2), 0), ((2, 9), -1), ((3, 0), 0), ((1,), None)]
    for (shape, axis), ascending in zip(cases, itertools.cycle([1, 0])):
        x = random.choice(pool, shape)

        def unique(op, x, axis=axis, ascending=ascending):
            return op.Unique(x, axis=axis, sorted=ascending, outputs=4)

        assert_identical(repaired(unique, x, known=known), distinct(x, axis, ascending))


def test_any_and_all_of_nothing(known):
    x = np.zeros((2, 0), bool)
    got = repaired(lambda op, x: [op.ReduceMax(x, [1]), op.ReduceMin(x, [1])], x, known=known)
    assert_identical(got, [x.any(1, keepdims=True), x.all(1, keepdims=True)])


def test_gather_takes_whole_rows_of_strings(known):
    x = np.array([["a", "b"], ["c", "d"]], object)
    got = repaired(lambda op, x: [op.Gather(x, [1], axis=n) for n in (0, 1)], x, known=known)
    assert_identical(got, [x[[1]], x[:, [1]]])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    "window", [{"dilations": [1, 3]}, *({"strides": [1, n]} for n in (3, 4, 5, 6))]
)
def test_same_padding(auto_pad, window):
    x = np.arange(2 * 60, dtype=np.float32).reshape(1, 1, 2, 60)

    def convolve(op, x):
        return op.Conv(x, np.float32([[[[1, 2], [3, 5]]]]), auto_pad=auto_pad, **window)

    want = ReferenceEvaluator(built(convolve, [x], "fixed", [])).run(None, {"x0": x})
    assert_identical(repaired(convolve, x, known="symbolic"), want)


def test_pools_that_onnxruntime_crops_or_refuses():
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)

    def pools(op, x):
        same = {"kernel_shape": [1], "strides": [4], "auto_pad": "SAME_UPPER"}
        wide = {"kernel_shape": [2], "strides": [4], "pads": [2, 0], "count_include_pad": 1}
        return op.MaxPool(x, **same), op.AveragePool(x, **same), op.AveragePool(x, **wide)

    got = repaired(pools, x, known="symbolic")
    assert [y.ravel().tolist() for y in got] == [[0, 4], [0, 4], [0, 2.5, 6.5]]


def test_training_overwrites_no_statistics(known):
    x, ones = np.float32([[1, 2], [3, 6]]), np.ones(2, np.float32)

    def train(op, x):
        settings = {"training_mode": 1, "momentum": 0.5, "outputs": 3}
        layers = [op.BatchNormalization(x, ones * n, ones, ones, ones, **settings) for n in (1, 2)]
        return [y + ones for layer in layers for y in layer[1:]]

    want = [(1 + x.mean(0)) / 2 + 1, (1 + x.var(0)) / 2 + 1] * 2
    assert_identical(repaired(train, x, known=known), want)


def test_what_is_provably_right_stays():
    def harmless(op, ids, image):
        sizes, floats = op.Shape(ids), ids.astype(np.float32)
        return [
            op.ReduceProd(sizes),
            op.ReduceProd(op.Gather(sizes, [1, 0])),
            op.ReduceSum(sizes),
            op.ReduceSum((ids > 0).astype(np.int64), [1]),
            op.ReduceSum(ids.astype(np.int32)),
            op.ReduceMean(floats),
            op.Pow(ids, np.int64(2)),
            ids / op.Gather(sizes, 0),
            ids / 3,
            op.Gather(sizes, 0) * 2 / (op.Gather(sizes, 1) - 1),
            op.ReduceSum(op.Concat(sizes / 2, sizes + 1, axis=0)),
            op.Unique(ids),
            op.Einsum(ids, ids, equation="ij,kj->ik"),
            op.ScatterND(floats, np.int64([[0, 0]]), np.float32([1])),
            op.Conv(image, np.ones((1, 1, 1), np.float32), auto_pad="SAME_UPPER", strides=[2]),
        ]

    arrays = [np.ones((2, 2), np.int64), np.ones((1, 1, 4), np.float32)]
    before, after = (built(harmless, arrays, "symbolic", passes) for passes in ([], [FAULTS]))
    assert before == after


@pytest.mark.parametrize(
    "text",
    [
        *(f"y = {op_type}(t)" for op_type in (*REDUCTIONS, "ReduceMax", "Unique")),
        *(f"y = {op_type}(t, t)" for op_type in ("Div", "Pow", "Gather", "Conv")),
        *(f'y = Scatter{kind}<reduction="add">(t, t, t)' for kind in ("ND", "Elements")),
        "u = Cast<to=7>(t) y = Cast<to=6>(u)",
        'y = Einsum<equation="i->">(t)',
        "y = BatchNormalization<training_mode=1>(t, t, t, t, t)",
    ],
)
def test_a_node_of_unknown_types_stays(text):
    header = '<ir_version: 10, opset_import: ["": 21, "vendor": 1]> g (float[2] x) => (y)'
    model = onnx.parser.parse_model(f"{header} {{ t = vendor.Op(x) {text} }}")
    assert not FAULTS(ir.from_proto(model)).modified
