"""Staged arithmetic against NumPy's, over each type's whole range."""

import operator

import numpy as np
import pytest

from onnx_ferry.ops.compiler import intrinsics
from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.memory import table
from onnx_ferry.ops.compiler.processor import Processor, target
from onnx_ferry.ops.compiler.types import Type, f32, i32, u8
from onnx_ferry.ops.compiler.values import concatenate, constant, select, shuffle
from tests.support.processors import IS_X86
from tests.support.staging import execute

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
COUNT = 240

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def same(function):
    return function, function


EVERY_TYPE = [
    *map(same, (operator.add, operator.sub, operator.mul)),
    *map(same, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)),
    same(lambda a, b: 3 - a),
    same(lambda a, b: -a),
    same(lambda a, b: abs(a)),
    same(lambda a, b: ~(a < b) & (a != 0) | (b == 1)),
    (intrinsics.minimum, np.minimum),
    (intrinsics.maximum, np.maximum),
    (lambda a, b: select(a > b, a, 7), lambda a, b: np.where(a > b, a, 7)),
]
INTEGERS_ONLY = [
    *map(same, (operator.and_, operator.or_, operator.xor)),
    same(lambda a, b: ~a),
    same(lambda a, b: a << (b & 7)),
    same(lambda a, b: a >> (b & 7)),
    (lambda a, b: a % 7, lambda a, b: np.fmod(a, 7)),
    (lambda a, b: a // 7, lambda a, b: (a - np.fmod(a, 7)) // 7),
]


def noise(dtype, seed):
    x = np.frombuffer(np.random.default_rng(seed).bytes(COUNT * dtype.itemsize), dtype).copy()
    info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    x[:5] = info.min, info.max, 0, 1, np.nan if dtype.kind == "f" else 2
    return x


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_operators(dtype, lanes):
    pairs = EVERY_TYPE + ([same(operator.truediv)] if dtype.kind == "f" else INTEGERS_ONLY)
    x, y = noise(dtype, 0), noise(dtype, 1)

    def body(x, y, results):
        for i in loop(0, COUNT, lanes):
            for row, (staged, _) in enumerate(pairs):
                result = staged((x + i).load(lanes), (y + i).load(lanes))
                (results + row * COUNT + i).store(result.to(results.element))

    got = execute(body, x, y, np.zeros((len(pairs), COUNT), dtype))
    np.testing.assert_array_equal(got, [oracle(x, y).astype(dtype) for _, oracle in pairs])


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS[1:], ids=str)
def test_conversions(dtype):
    x = noise(dtype, 2) if dtype.kind != "f" else np.linspace(0, 127.9, COUNT).astype(dtype)
    types = INTEGERS + FLOATS[1:]

    def body(x, results):
        for i in loop(0, COUNT, 4):
            for row, new in enumerate(map(Type.of, types)):
                ((results + row * 8 * COUNT).view(new) + i).store((x + i).load(4).to(new))

    got = execute(body, x, np.zeros((len(types), 8 * COUNT), np.uint8))
    for row, new in zip(got, types, strict=True):
        np.testing.assert_array_equal(row.view(new)[:COUNT], x.astype(new))


def test_float_constants_keep_their_bits():
    numbers = [0.1, -0.0, 1e-45, float("inf"), 1e39]
    got = execute(lambda y: y.store(constant(numbers, f32)), np.zeros(5, np.float32))
    assert got.tobytes() == np.float32(numbers).tobytes()


def test_lanes():
    def body(x, y):
        a, b, c = ((x + 3 * i).load(3) for i in range(3))
        y.store(concatenate([c, b, a]))
        (y + 9).store(shuffle([a, b, c], [8, 0, 4])[::-1] + b[2])
        y[12] = intrinsics.reduce_lanes(operator.add, a * b)
        y[13] = intrinsics.reduce_lanes(intrinsics.maximum, c)
        y[14] = intrinsics.fma(a, b, c)[1]

    for dtype in (np.int16, np.float32):
        got = execute(body, np.arange(9, dtype=dtype), np.zeros(15, dtype))
        assert got.tolist() == [6, 7, 8, 3, 4, 5, 0, 1, 2, 9, 5, 13, 14, 8, 11]


def test_masks_and_gathers():
    def body(x, y):
        mask = constant(range(4), i32) < x[0]
        y.store((x + 1).load(4, mask) + 10)
        (y + 4).store(x.load(4), mask)
        (y + 8).store(table(np.int32([5, 6, 7, 8])).gather(x.load(4)))

    got = execute(body, np.int32([2, 3, 1, 0, 9]), np.full(12, -1, np.int32))
    assert got.tolist() == [13, 11, 10, 10, 2, 3, -1, -1, 7, 8, 6, 5]


@pytest.mark.skipif(not IS_X86, reason="names x86 processors")
def test_a_processor_is_asked_for_its_features_and_intrinsics():
    names = ("x86-64", "x86-64-v3", "x86-64-v4", "alderlake")
    processors = [Processor.named(name) for name in names]
    assert [x.isa.vector_bytes for x in processors] == [16, 32, 64, 32]
    assert [bool(x.isa.dot_product(1, 8)) for x in processors] == [False, False, False, True]
    assert Processor.named("x86-64-v3", "-avx").isa.vector_bytes == 16

    def body(x, y):
        assert target() == processors[0]
        y.store(intrinsics.declared_intrinsic("x86.sse2.pmadd.wd", i32 * 4, x.load(8), x.load(8)))

    got = execute(
        body, np.arange(8, dtype=np.int16), np.zeros(4, np.int32), processor=processors[0]
    )
    assert got.tolist() == [1, 13, 41, 85]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x[0] + x[0].to(u8), "expected i32, got u8"),
        (lambda x: x.load(2) + x.load(3), "expected i32x3, got i32x2"),
        (lambda x: x[0] + 2**31, "is no i32"),
        (lambda x: x[0] * 0.5, "is no i32"),
        (lambda x: x[0] / 2, "has no fdiv"),
        (lambda x: x[0] or x[1], "no truth"),
        (lambda x: shuffle([x.load(2)], [2]), "no lanes"),
    ],
)
def test_mistakes_are_caught_while_staging(mistake, words):
    with pytest.raises(TypeError, match=words):
        execute(mistake, np.zeros(4, np.int32))
