"""Each operator that a region takes, over each type's whole range."""

import math

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.table_lookup import TableLookup
from tests.support.fusing import SEEDS, assert_as_plain, unfused_types, whole_range
from tests.support.running import build, run

COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
ARITHMETIC = f"Add Sub Mul Max Min Abs {COMPARISONS}"
BITS = "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot"
ROUNDING = "Ceil Floor Round Sqrt Reciprocal Div Neg Relu IsNaN Sum"
OPERATORS = {
    "bool": "And Or Xor Not Equal",
    "uint8": f"{BITS} Max Min Abs",
    "int32": f"{ARITHMETIC} {BITS} Neg Relu",
    "uint32": f"Add Mul {BITS}",
    "int64": f"{ARITHMETIC} {BITS} Neg",
    "float32": f"{ARITHMETIC} {ROUNDING} PRelu LeakyRelu",
    "float64": f"{ARITHMETIC} {ROUNDING}",
}


def check(function, *arrays, **tolerance):
    """`function` follows a node that changes nothing, which makes its nodes one region."""

    def after_a_cast(x, *others):
        return function(x.builder.op, x.builder.op.Cast(x, to=code(x.dtype)), *others)

    model = build(after_a_cast, *arrays)
    assert unfused_types(model) == []
    assert_as_plain(model, arrays, **tolerance)


def code(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def samples(dtype, count=1):
    random = np.random.default_rng(0)
    return [whole_range(random, dtype, 3001) for _ in range(count)]


@pytest.mark.parametrize("dtype", OPERATORS)
def test_exact_operators(dtype):
    def every(op, x, y):
        results = []
        for name in OPERATORS[dtype].split():
            unary = onnx.defs.get_schema(name).max_input == 1
            results.append(op[name](x) if unary else op[name](x, y))
        if dtype not in ("bool", "float32", "float64"):
            results += [op.Div(x, 7), op.Mod(x, 5), op.Clip(x, 3, 100)]
        if dtype.startswith("uint"):
            results += [op.BitShift(x, y, direction=way) for way in ("LEFT", "RIGHT")]
        if dtype.startswith("float"):
            results += [op.Clip(x, 0, 6), op.Clip(x, 2, 1), op.Clip(x, 0), op.Pow(x, 2.0)]
        return results

    x, y = samples(dtype, 2)
    if dtype.startswith("float"):  # Of two zeros, onnxruntime's Max gives either.
        y[(x == 0) & (y == 0)] = 1
    check(every, x, y)


@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "float32", "float64"])
def test_casts(source):
    targets = ["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"]
    targets += ["float16"] * (source == "float32" and target().isa.converts_float16)
    check(lambda op, x: [op.Cast(x, to=code(to)) for to in targets], *samples(source))


def test_elementary_functions_are_within_a_few_last_bits():
    x = np.random.default_rng(0).integers(0, 2**32, 20000, np.uint32).view(np.float32)
    x = np.concatenate([x, *samples("float32"), np.linspace(-110, 110, 20001, dtype=np.float32)])
    truths = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}
    truths |= {"Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Sin": np.sin, "Cos": np.cos}

    def every(x):
        same = x * 1.0
        return [x.builder.op[name](same) for name in truths]

    model = build(every, x)
    assert unfused_types(model) == []
    with np.errstate(all="ignore"):
        for got, (name, truth) in zip(run(model, x), truths.items(), strict=True):
            want = truth(x.astype(np.float64)).astype(np.float32)
            floor = 1e-38 if name == "Sigmoid" else 2e-45
            np.testing.assert_allclose(got, want, 4e-7, floor, err_msg=name)
            assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_activations():
    def every(op, x):
        gelus = [op.Gelu(x, approximate=way) for way in ("none", "tanh")]
        return [
            *gelus,
            op.Elu(x, alpha=0.7),
            op.HardSwish(x),
            op.HardSigmoid(x, alpha=0.3),
            op.Pow(x, 3.0),
        ]

    check(every, *samples("float32"), rtol=1e-6, atol=1e-6)


def test_counting_leading_zeros():
    def bits(op, x):
        return LeadingZeros()(x)[0]

    edges = 2 ** np.arange(33)[:, None] - np.arange(2)
    check(bits, edges.astype(np.int32))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_rescales(seed, monkeypatch):
    monkeypatch.setattr(target().isa, "multiplies_high", seed % 5 < 2)  # As on Arm.
    random = np.random.default_rng(seed)
    dtype = ("int32", "int8", "int32", "int64", "int16", "uint8")[seed % 6]

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def rescale(x):
        count, output = pick(1, 1, 19), np.dtype(pick("int8", "uint8", "int16", "int32"))
        limits, doubles = np.iinfo(output), random.random() < 0.15
        multiplier = pick(
            random.integers(2**30, 2**31, count),
            random.integers(2**30, 2**31, count),
            2 ** random.integers(0, 31, count),
            whole_range(random, np.int32, count),
        )
        shift = random.integers(*pick((0, 70), (32, 45), (40, 61), (24, 36), (8, 14)), count)
        zero = int(random.integers(max(limits.min, -300), min(limits.max, 300)))
        operator = Rescale(
            input_zero_point=pick(0, -7),
            output_zero_point=zero,
            output_type=code(output),
            double_round=0 if doubles else pick(0, 1, 1),
            min=pick(None, zero),
        )
        bias = random.integers(-5000, 5000, count) * pick(0, 1)
        multiplier = multiplier.astype(np.float64 if doubles else np.int32)
        return operator(x, multiplier, shift.astype(np.int8), bias.astype(np.int32))[0]

    def every(op, x):
        narrow = op.Clip(x, -(2**21), 2**21) if dtype in ("int32", "int64") else x
        return [rescale(pick(x, narrow)) for _ in range(10)]

    check(every, whole_range(random, dtype, (700, 19)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_tables(dtype):
    random, every = np.random.default_rng(0), np.arange(256).astype(dtype).astype(np.int64)
    scaled = ((every - 3 << 20) * 1518500250 + 2**30) >> 31
    tables = [whole_range(random, kind, 256) for kind in ("int8", "int16", "float32", "bool")]
    tables += [
        x.astype(np.int32)
        for x in (every * -5 + 2, scaled, (scaled + 2 - (scaled < 0)) >> 2, tables[0] + every * 0)
    ]
    check(lambda op, x: [TableLookup()(table, x)[0] for table in tables], *samples(dtype))


def test_tables_of_int16():
    random = np.random.default_rng(0)
    points, table = whole_range(random, np.int16, 513), whole_range(random, np.int16, 2**16)
    check(
        lambda op, x: [InterpolatedLookup()(points, x)[0], TableLookup()(table, x)[0]],
        np.arange(2**16).astype(np.int16),
    )


def test_an_approximation_never_decides_an_integer():
    model = build(lambda x: x.builder.op.Exp(x * 2.0 + 1.0).astype(np.int32), np.zeros(9, "f"))
    assert "Exp" in unfused_types(model)


def test_a_zero_divisor_stays_an_error():
    x = np.int32([1, 2, 3])
    model = build(lambda x, y: x.builder.op.Div(x + 1, y - 2) * 3, x, x)
    with pytest.raises(Exception, match="zero"):
        ferry.session(model).run(None, {"x0": x, "x1": x})


@pytest.mark.parametrize("double_round", [0, 1])
def test_rescales_with_short_and_long_shifts_side_by_side(double_round, monkeypatch):
    monkeypatch.setattr(target().isa, "multiplies_high", True)
    operator = Rescale(output_zero_point=-128, double_round=double_round)
    multiplier, bias = np.int32([2**31 - 1, 1518500251, 2**30 + 1]), np.zeros(1, np.int32)

    def rescale(op, x):
        shifts = np.int8([[28, 31, 38], [31, 40, 55]])
        return [operator(x, multiplier, shift, bias)[0] for shift in shifts]

    check(rescale, np.arange(-(2**15), 2**15, 7, np.int16)[:9000].reshape(-1, 3))
