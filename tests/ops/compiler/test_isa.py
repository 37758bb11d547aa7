"""What an instruction set does its own way, against NumPy. Run it on each processor."""

import numpy as np
import pytest

from onnx_ferry.ops.compiler.codegen import optimized_module
from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.memory import Pointer, table
from onnx_ferry.ops.compiler.processor import Processor, target
from onnx_ferry.ops.compiler.types import Type, address, i32, u8
from tests.support.staging import execute

WIDTHS = (1, 4, 8, 32)
COUNT = 256


def at_each_width(function, dtype, *arrays):
    """A row of results for each. `function` gets the lanes, and a pointer into each array."""

    def body(*pointers):
        for row, lanes in enumerate(WIDTHS):
            for i in loop(0, COUNT, lanes):
                y = function(lanes, *(x + i for x in pointers[:-1]))
                (pointers[-1] + (row * COUNT + i)).store(y)

    return execute(body, *arrays, np.zeros((len(WIDTHS), COUNT), dtype))


def integers(seed):
    """Of every size, the ends among them."""
    rng = np.random.default_rng(seed)
    x = rng.integers(-(2**31), 2**31, COUNT) >> rng.integers(0, 32, COUNT)
    x[:8] = -(2**31), 2**31 - 1, -1, 1, 128, -129, 2**16, -(2**15) - 1
    return x.astype(np.int32)


@pytest.mark.parametrize("rounds", [False, True])
def test_multiply_high(rounds):
    x, multiplier = integers(0), integers(1) & 2**31 - 1
    multiplier[:4] = 2**31 - 1, 2**31 - 1, 2**30, 2**30  # The last two are ties.

    def high(lanes, a, b):
        return target().isa.multiply_high(a.load(lanes), b.load(lanes), rounds)

    want = x.astype(np.int64) * multiplier + (rounds << 30) >> 31
    assert (at_each_width(high, "i4", x, multiplier) == want).all()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
def test_saturate(dtype):
    x, type = integers(2), Type.of(np.dtype(dtype))
    got = at_each_width(lambda lanes, a: target().isa.saturate(a.load(lanes), type), dtype, x)
    assert (got == x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).all()


def test_look_up():
    rng = np.random.default_rng(3)
    entries, indices = (rng.permutation(COUNT).astype("u1") for _ in range(2))

    def look_up(lanes, index):
        return target().isa.look_up(table(np.resize(entries, COUNT + 3)), index.load(lanes))

    assert (at_each_width(look_up, "u1", indices) == entries[indices]).all()


def test_neon_rounds_narrows_and_looks_up_in_registers():
    def body(x, y):
        isa, x, y = target().isa, Pointer(x, i32), Pointer(y, u8)
        y.store(isa.look_up(y, isa.saturate(isa.multiply_high(x.load(16), x[16], True), u8)))

    processor = Processor.named("cortex-a53")
    module = optimized_module(lambda: c_function(body, address, address, export="f"), processor)
    words = processor.machine().emit_assembly(module).split()
    assert [words.count(x) for x in ("sqrdmulh", "sqxtn2", "sqxtun2", "tbl", "tbx")] == [
        4,
        2,
        1,
        1,
        3,
    ]
