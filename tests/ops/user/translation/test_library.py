"""Each kind of function on the allow-list is compiled, and gives NumPy's answer or its error."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.numpy_functions import compare, defined, numbers, only_kernels

RANDOM = np.random.default_rng(0)


def assert_compiled(expressions, *inputs, before="pass"):
    function = defined(f"def generated(x, i):\n    {before}\n    return {expressions},")
    assert compare(function, inputs) == (None, 0)


@np.errstate(all="ignore")
def test_our_own_elementary_functions_over_all_of_float32():
    def elementary(x):
        return np.exp(x), np.log(x), np.tanh(x), np.sin(x), np.cos(x)

    bits = RANDOM.integers(2**32, size=100_000, dtype=np.uint32)
    ends = np.float32([0, -0.0, 1, np.inf, -np.inf, np.nan, 2.0**127, 7.729179e28])
    x = np.concatenate([ends, bits.view(np.float32), np.float32(np.pi / 2 * np.arange(999))])
    want = [y.astype(np.float32) for y in elementary(x.astype(np.float64))]
    shapes = [(x.dtype, x.shape)] * len(want)
    op = ferry.operator(domain="test.numpy", shape=lambda _: shapes, compile=True)(elementary)
    for got, expected in zip(op(x), want, strict=True):
        np.testing.assert_array_max_ulp(*np.nan_to_num([got, expected], nan=7), 3)
        assert got[:2].tobytes() == expected[:2].tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_by_default_elementary_functions_have_numpys_bits(dtype):
    x = numbers(RANDOM, np.dtype(dtype), (2, 5000), wild=True)
    calls = "np.exp(-x), np.tanh(x), np.log(x[:, ::2]), x[0] ** x[1], x**1.7, np.sin(x[0, i])"
    assert_compiled(f"{calls}, x[0, 7] ** 2, np.round(x, 1)", [x, np.arange(9)])


@pytest.mark.parametrize(
    "expressions",
    [
        "np.clip(x, -1.5, 2), x.clip(None, i[1]), np.stack((x[0], i), 1), np.expand_dims(x, -1)",
        "np.flatnonzero(x > 0), np.argsort(x[1], kind='stable'), x.flat[5], x[0, 1].item()",
        "x.shape == (2, 3), i.shape + (1,) != (3, 1), i[1] in (5, 1), float(x[0, 0]) // 0.3",
    ],
)
def test_functions_that_few_generated_ones_call(expressions):
    assert_compiled(expressions, [np.float32([[2.5, -3, 1], [7, 0.25, -1]]), np.arange(3)])


def test_floats_are_added_in_numpys_order():
    shapes = [
        (1, 10**6, 1),
        (3, 129, 5),
        (3, 9001, 3),
        (3, 2, 9001),
        (200, 2, 9),
        (1, 1, 1),
        (2, 0, 3),
    ]
    inputs = [[RANDOM.random(shape, np.float32) + 100, np.array(0)] for shape in shapes]
    sums = "x.sum(), x.sum(1), np.mean(x, (1, 2), keepdims=True), x.std(-1), x[0, ::3, 0].sum()"
    assert_compiled(sums, *inputs)


@pytest.mark.parametrize("dtype", ["b1", "f4"])
def test_long_rows_and_columns_in_any_layout(dtype):
    shapes = [(3, 20_001), (130, 67), (40, 1), (1, 40)]
    inputs = [
        [numbers(RANDOM, np.dtype(dtype), shape, wild=False), np.arange(1)] for shape in shapes
    ]
    for x, _ in inputs[:2]:
        x[1, -2:], x[2, 5] = np.nan if dtype == "f4" else 99, 0
    found = "x.argmax(), x.argmin(1), x[::-1].argmax(0), x.T.argmin(0), x.min(0), x.T.max()"
    mixed = "x[:, ::2].all(1), x[:, ::-1] + x[:, :1], x.take(i, 0), (x > 2).T.mean()"
    assert_compiled(f"{found}, {mixed}", *inputs)


@pytest.mark.parametrize("dtype", ["b1", "i2"])
def test_views_of_any_rank_are_reduced_where_they_lie(dtype):
    shapes = [(3, 4, 70), (40, 1, 3), (1, 1, 1), (2, 35, 2)]
    inputs = [[numbers(RANDOM, np.dtype(dtype), x, wild=False), np.arange(1)] for x in shapes]
    whole = "x.T.max(), x[::-1, :, ::-2].sum(), (x > 0)[:, ::2].all(keepdims=True)"
    parts = "x.T.min(1), x[..., ::-2].argmax(2), x[..., ::2].any(2), x.T[:, 1:].sum((0, 2))"
    assert_compiled(f"{whole}, {parts}", *inputs)


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_many_integers_divided_by_one(dtype):
    x = numbers(RANDOM, np.dtype(dtype), (60,), wild=True)
    assert_compiled("x // i[0]", *([x, x[at:]] for at in range(len(x))))


@pytest.mark.parametrize("dtype", ["b1", "u1", "f8"])
def test_matrix_products(dtype):
    def multiplied(x, y):
        return x @ y, np.dot(x[0, 0], y[0]), np.matmul(x, y[0, :, 0]), y[0].T.dot(x[0].T)

    def rule(x, y):
        return [(x.dtype, [None] * rank) for rank in (3, 1, 2, 2)]

    op = ferry.operator(domain="test.numpy", shape=rule, compile=True)(multiplied)
    for rows, terms, columns in [(1, 1, 1), (2, 70, 3100), (200, 5, 35), (7, 0, 3), (13, 33, 1)]:
        x, y = (  # Floats are small whole numbers, so that any order gives one sum.
            numbers(RANDOM, np.dtype(dtype.replace("f", "i")), shape, "f" not in dtype).astype(
                dtype
            )
            for shape in ((3, rows, terms), (1, terms, columns))
        )
        with only_kernels():
            for got, want in zip(op(x, y), multiplied(x, y), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
    with pytest.raises(ValueError, match="mismatch"):
        op(x, x)


def test_norms_along_axes_have_numpys_bits_and_blas_is_left_to_python():
    norms = "norm(x, axis=0), norm(x, 1, 1, True), norm(x[0], np.inf), norm(i, 2, -1)"
    inputs = [RANDOM.standard_normal((30, 200), np.float32), np.arange(-5, 9)]
    assert_compiled(norms, inputs, before="norm = np.linalg.norm")
    for expression in ("x @ x.T", "np.linalg.norm(x)"):
        function = defined(f"def generated(x, i): return {expression},")
        assert "compile=True allows it" in compare(function, [inputs]).refusal


def test_an_update_reads_the_old_values_of_its_own_array():
    before = "y = x.copy(); tail = y[1:]; tail += y[:-1]; y[i] += 1; y[::-1] -= y"
    assert_compiled("y", [np.arange(1, 9), np.array([0, 0, -1])], before=before)


@pytest.mark.parametrize(
    "statement",
    [
        "y = np.take(x, i, axis=1)",
        "y = x[0, i[0]]",
        "y = x[i > 0]",
        "y = x[i - i, i]",
        "y = x.copy(); y += i",
        "y = x.copy(); y[:, i] = 7",
        "y = x.copy(); y.flat[i[0]] = 7",
        "y = x.reshape(i[0], -1)",
        "y = np.concatenate((x, i[None]))",
        "y = np.zeros((i[0], i[0] // 2))",
        "y = x[:, : i[0] % 10].argmax(1)",
        "a, y = i",
    ],
)
def test_a_bad_index_or_shape_is_numpys_error(statement):
    indices = [[1, -2], [10**12, 0], [-9, 0], [2, 0, 0], [1]]
    inputs = [[np.float32([[1, 2], [3, 4]]), np.int64(i)] for i in indices]
    assert_compiled("y", *inputs, before=statement)


def test_an_array_of_literals_is_made_anew_and_may_change():
    before = "y = np.float32([1, 2]); z = y; y += 1; z[0] += x[0]"
    assert_compiled("y, max(z)", *[[np.float32([5]), np.array(0)]] * 2, before=before)


@pytest.mark.parametrize("expression", ["np.full(2, None, 'f4')", "np.float32(2) + (1, 2)"])
def test_what_only_looks_like_a_listed_call_is_left_to_python(expression):
    function = defined(f"def generated(x): return {expression},")
    assert compare(function, [[np.ones(1)]]).refusal


def test_sorting_leaves_only_ties_to_numpy():
    x, ties = np.append(RANDOM.random(99), np.nan), RANDOM.integers(5, size=99)
    assert_compiled("np.argsort(-x), np.argsort(i, kind='stable')", [x, ties])
    assert compare(ranks, [[ties]]) == (None, 1)


def ranks(x):
    return (x.argsort(),)
