"""One definition gives NumPy's answer by every route."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numba
import numpy as np
import onnxruntime
import pytest

import onnx_ferry as ferry
from tests.support.running import assert_identical, build, open_session, run, run_session

MODES = pytest.mark.parametrize("compiled", [True, False])
RANDOM = np.random.default_rng(0)


def like(x, *_, **__):
    return x.dtype, x.shape


def define(function, shape=like, **options):
    return ferry.operator(domain="test.running", shape=shape, **options)(function)


def assert_every_route(call, arrays, want):
    results = call(*arrays)
    assert_identical(results if isinstance(results, tuple) else [results], want)
    model = build(call, *arrays, symbolic=True)
    for route in ("direct", "pyop"):
        assert_identical(run(model, *arrays, route=route), want)


def affine(x, *, scale: float = 0.1):
    return x * scale + 1


@MODES
def test_python_numbers_keep_float32_as_in_numpy(compiled):
    x = RANDOM.standard_normal((3, 50)).astype(np.float32)
    assert_every_route(define(affine, compile=compiled), [x], [affine(x)])
    assert_every_route(define(affine, compile=compiled), [x[:0]], [affine(x[:0])])


def test_by_default_a_session_has_numpys_own_elementary_functions(caplog):
    def softmax(x):
        powers = np.exp(x - x.max(axis=-1, keepdims=True))
        return np.log(powers / powers.sum(axis=-1, keepdims=True))

    x = RANDOM.standard_normal((9, 300), np.float32)
    caplog.set_level("INFO", "onnx_ferry")
    assert_every_route(define(softmax), [x], [softmax(x)])
    assert "Python" not in caplog.text


def test_a_scalar_and_a_float_attribute_in_float64():
    x, op = np.array(3.0), define(affine)
    assert_every_route(lambda x: op(x, scale=0.7), [x], [affine(x, scale=0.7)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.bool_, np.uint64])
def test_python_takes_any_type_and_may_return_a_view(dtype):
    def flipped(x):
        return x[::-1].T

    op = define(flipped, lambda x: (x.dtype, x.shape[::-1]), compile=False)
    x = np.array([[0, 1, 2], [2**63 + 1, 0, 5]], np.uint64).astype(np.float32).clip(0, 9)
    assert_every_route(op, [x.astype(dtype)], [flipped(x.astype(dtype)).copy()])


@MODES
def test_several_ports_every_kind_of_attribute_and_sizes_from_the_data(compiled):
    def pick(
        x,
        mask,
        *,
        limit: int,
        mode="first",
        weights: list[float] = (1, 0.5),
        body: list[int] = (),
        negate=False,
        absent: int | None = None,
    ):
        kept = x[mask][:limit] if mode == "first" else x[mask][::-1][:limit]
        total = 0.0
        for weight in weights:
            total += weight
        for number in body:
            total += number
        if absent is not None:
            total += absent
        return -kept if negate else kept, mask, total

    def shape(x, mask, **_):
        return [(x.dtype, (None,)), (bool, mask.shape), (np.float64, ())]

    op = define(pick, shape, compile=compiled)
    x, mask = np.arange(6, dtype=np.int32), np.array([1, 0, 1, 1, 0, 1], bool)
    want = [np.int32([-5, -3]), mask, np.array(1.5)]
    assert_every_route(lambda *x: op(*x, limit=2, mode="läst", negate=True), [x, mask], want)
    assert not np.shares_memory(op(x, mask, limit=2, mode="", negate=True)[1], mask)


def test_bytes_wrap_and_a_result_may_be_a_view_of_the_lent_output():
    def turned(x):
        return ((x + 200) // 2).T[::-1]

    x = RANDOM.integers(0, 256, (40, 30), np.uint8)
    op = define(turned, lambda x: (x.dtype, x.shape[::-1]))
    assert_identical(run(build(op, x, symbolic=True), x), [turned(x).copy()])


def test_lists_and_helpers_under_numba_run_as_python_runs_them():
    @numba.njit
    def is_peak(x, i):
        return x[i - 1] < x[i] > x[i + 1]

    def peaks(x):
        return np.array([max(x[i], 0.0) for i in range(1, len(x) - 1) if is_peak(x, i)])

    x = RANDOM.standard_normal(500).astype(np.float32)
    op = define(peaks, lambda x: (x.dtype, [None]))
    assert_identical(run(build(op, x), x), [np.float32(peaks(x))])


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("items", [[3, 4], [3, -4], [-4], [0]])
def test_a_list_of_pythons_numbers_or_of_none_takes_the_rules_type(dtype, items):
    floor = dtype(0).item()

    def floored(x):
        return np.array([max(item, floor) for item in x if item])

    op, x = define(floored, lambda x: (x.dtype, [None])), np.array(items, dtype)
    assert_every_route(op, [x], [np.maximum(x[x != 0], 0)])


@pytest.mark.parametrize("compiled", [None, True])
def test_a_python_integer_that_the_rules_type_cannot_hold_is_an_error(compiled):
    def marked(x):
        return np.array([x[0] if x[0] else 300])

    op = define(marked, compile=compiled)
    assert_identical(op(np.int16([0])), np.int16([300]))
    with pytest.raises(ferry.FerryError, match=r"is int64\[1\], but the shape rule says int8"):
        op(np.int8([0]))


def turned(x):
    return x[::-1] + 1


def turned_by_python(x):
    """Its kernel has made the output when it stops, at an integer of over 64 bits."""
    y = x[::-1] + 1
    return y * min(len(x) + (2**63 - 1), 2)


@pytest.mark.parametrize("function", [turned, turned_by_python])
def test_one_buffer_may_be_input_and_output(function):
    x = np.arange(40, dtype=np.float32)
    session = open_session(build(define(function), x))
    value = onnxruntime.OrtValue.ortvalue_from_numpy(x.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x0", value)
    binding.bind_ortvalue_output("y0", value)
    session.run_with_iobinding(binding)
    assert_identical(value.numpy(), function(x))


def test_a_rank_unknown_until_the_run():
    g = ferry.Graph()
    x = g.input("x", np.float32, [6]).reshape(g.input("sizes", np.int64, ["rank"]))
    g.output("y", define(affine)(x).reshape([6]))
    session, x = open_session(g.model()), np.arange(6, dtype=np.float32)
    for sizes in ([2, 3], [6]):
        assert_identical(run_session(session, [x, np.int64(sizes)]), [affine(x)])


def test_threads_share_a_session():
    x = RANDOM.standard_normal((64, 3, 5000)).astype(np.float32)
    for compiled in (True, False):
        session = open_session(build(define(affine, compile=compiled), x[0], symbolic=True))
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda x, session=session: run_session(session, [x])[0], x))
        assert_identical(np.stack(results), affine(x))


def test_a_compiled_kernel_does_not_hold_the_gil():
    def watch(x):
        for turn in range(10**10):
            if x[turn % len(x)]:
                return x.copy()
        return x.copy()

    x = np.zeros(3, np.int64)
    session = open_session(build(define(watch), x))
    threading.Timer(0.05, x.fill, [1]).start()  # It can't run while the kernel has the GIL.
    assert session.run(None, {"x0": x})[0].any()


def test_defining_again_leaves_open_sessions_alone():
    x, options, sessions = np.int64([1]), onnxruntime.SessionOptions(), []

    def moving(step):
        def moved(x):
            return x + step

        return moved

    for step in (1, 2):
        model = build(define(moving(step), compile=False), x)
        sessions += [ferry.session(model, options, bridge=name) for name in ("direct", "pyop")]
    assert [run_session(session, [x])[0].item() for session in sessions] == [2, 2, 3, 3]
