"""Functions of one or two tensors, and of rows."""

import numpy as np

from tests.converters.tflite.cases.drawing import BYTES, QUANTIZED, SIGNED, cases
from tests.support.tflite_codes import TYPES
from tests.support.tflite_files import Graph, Tensor, fed, single

REAL = ["float32"]


@cases("RELU RELU6 LEAKY_RELU GELU", REAL + QUANTIZED)
@cases("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", REAL + BYTES)
@cases("ABS EXP LOG SQRT RSQRT", REAL + SIGNED)
@cases("ELU", ["float32", "int8"])
@cases("CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE ZEROS_LIKE", REAL)
@cases("ABS NEG SIGN", ["int32"])
def unary(draw, op, dtype):
    low = 0 if "SQRT" in op or (op, dtype) == ("LOG", "float32") else None
    options = {
        "LEAKY_RELU": {"alpha": draw.pick(0.2, 0.01, 1.5, -0.3)},
        "GELU": {"approximate": draw.flag()},
    }
    x = draw.input(dtype, draw.many, 32 if dtype != "int16" else 8 * draw.many, low=low)
    return single(op, x, out=draw.scaled(dtype), **options.get(op, {}))


@cases("LOGISTIC TANH", REAL + QUANTIZED)
def squashing(draw, op, dtype):
    scale, zero = {
        "int8": (1 / 256, -128) if op == "LOGISTIC" else (1 / 128, 0),
        "uint8": (1 / 256, 0) if op == "LOGISTIC" else (1 / 128, 128),
        "int16": (2**-15, 0),
    }.get(dtype, (None, 0))
    x = draw.input(dtype, draw.many, 64, span=20)
    return single(op, x, out=Tensor(dtype, scale=scale, zero=zero))


def _pair(draw, dtype, **second):
    shape = draw.pick((draw.many**2, 3, 8), (3, 1), (8,), ())
    return draw.input(dtype, draw.many**2, 3, 8), draw.input(dtype, *shape, **second)


@cases("ADD SUB MUL DIV", [*REAL, *QUANTIZED, "int32"])
def arithmetic(draw, op, dtype):
    a, b = _pair(draw, dtype)
    if op == "DIV":
        b.fed = np.where(b.fed == b.zero, b.zero ^ 1, b.fed).astype(dtype)
    options = {"pot_scale": False} if op in ("ADD", "SUB") else {}
    b = b.fixed() if draw.flag() else b
    return single(op, a, b, out=draw.scaled(dtype, 16), fused=draw.fused(), **options)


@cases("ADD SUB")
def powers_of_two(draw, op):
    scales = draw.pick((2**-12, 2**-15), (2**-13, 2**-12))
    a, b = (draw.input("int16", draw.many, 32, like=Tensor("int16", scale=x)) for x in scales)
    return single(op, a, b, out=Tensor("int16", scale=2**-12), pot_scale=True)


@cases(BYTES)
def narrowing_product(draw, dtype):
    a, b = (draw.input("int16", draw.many, 32, span=2) for _ in range(2))
    return single("MUL", a, b, out=Tensor(dtype, scale=1 / 128, zero=128 * (dtype == "uint8")))


@cases("SQUARED_DIFFERENCE", ["float32", "int8", "int32"])
@cases("PRELU", REAL + QUANTIZED)
def binary(draw, op, dtype):
    a, b = _pair(draw, dtype)
    if op == "PRELU":
        b = draw.input(dtype.replace("16", "8"), *b.shape, span=2).fixed()
    return single(op, a, b, out=draw.scaled(dtype, 16))


@cases("MAXIMUM MINIMUM", REAL + QUANTIZED)
@cases("FLOOR_DIV FLOOR_MOD", ["float32", "int32", "int8"])
@cases("ATAN2 STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM ADD_N", REAL)
@cases("BITWISE_XOR RIGHT_SHIFT", ["int32", "uint8", "int16"])
@cases("LOGICAL_AND LOGICAL_OR", ["bool"])
def on_raw_numbers(draw, op, dtype):
    a = draw.input(dtype, draw.many, 16, span=80)
    b = draw.input(dtype, draw.many, 16, span=80, like=a)
    if op.startswith("FLOOR"):
        b.fed[(b.fed == 0) | (b.fed == -1)] = 3
    return single(op, a, b)


@cases(["float32", "int32"])
def power(draw, dtype):
    return single("POW", *(draw.input(dtype, draw.many, 8, low=0) for _ in range(2)))


@cases("EQUAL GREATER LESS_EQUAL", ["float32", "int8", "int16"])
@cases("NOT_EQUAL LESS GREATER_EQUAL", ["int64", "uint8", "int16"])
def comparison(draw, op, dtype):
    return single(op, *_pair(draw, dtype), out=Tensor("bool"))


@cases("SELECT SELECT_V2", ["float32", "int8"])
def selection(draw, op, dtype):
    a = draw.input(dtype, 4, 4)
    return single(op, draw.input("bool", 4), a, draw.input(dtype, 4, 4, like=a), out=a.like())


@cases(REAL + QUANTIZED, QUANTIZED)
@cases(["int32"], SIGNED)
@cases(["int16"], ["int32"])
def quantize(draw, source, target):
    if (source, target) == ("int16", "uint8"):
        source = "uint8"
    x, y = draw.input(source, draw.many, 32), draw.scaled(target)
    if source == "float32":  # Half of them are ties.
        x.fed[:, ::2] = (np.floor(x.fed[:, ::2] / y.scale) + 0.5) * y.scale
    if source == "int32":
        x = fed(draw.input("int32", draw.many, 32, span=2**20).fed, scale=2**-17 * 0.9)
    return single("QUANTIZE", x, out=y if y.scale else y.like(scale=x.scale / 100))


@cases([*QUANTIZED, "float16"])
def dequantize(draw, dtype):
    return single(
        "DEQUANTIZE", draw.input(dtype, draw.many, 16), out=Tensor("float32"), tolerance=0
    )


@cases("QUANTIZE", "int4 uint4")
@cases("CAST", "int4 uint4 int2")
def packed(draw, op, dtype):
    graph, x = Graph(), draw.input("float32", draw.many, 15, span=40)
    scale = {"scale": 1.3, "zero": draw.number(0, 7)} if op == "QUANTIZE" else {}
    y = graph.add(op, x, out=Tensor(dtype, **scale))
    graph.add("DEQUANTIZE" if scale else "CAST", y, out=x.like())
    return graph


@cases()
def quantize_by_channel(draw):
    y = Tensor("int8", (3, 8), scale=[0.01, 0.02, 0.03], zero=[-5, 0, 90])
    graph = single("QUANTIZE", draw.input("float32", 3, 8), out=y, tolerance=0)
    return graph.returning(y, graph.add("DEQUANTIZE", y, out=Tensor("float32")))


@cases()
def fake_quant(draw):
    x = draw.input("float32", draw.many, 16)
    return single("FAKE_QUANT", x, min=-1.3, max=3.1, bits=draw.pick(4, 8), tolerance=0)


@cases(["float32"], ["int32", "bool", "float16"])
@cases(["int64", "uint8", "bool"], ["float32", "int16"])
def cast(draw, source, target):
    return single("CAST", draw.input(source, 16, span=60), out=Tensor(target))


@cases("float16 float32 float64", "int8 uint8 int16 uint16 int32 uint32 int64")
def cast_beyond(draw, source, target):
    limits = np.iinfo(target)
    edges = [
        limits.min,
        limits.max,
        limits.min - 1.5,
        limits.max + 1.0,
        -0.9,
        np.inf,
        -np.inf,
        np.nan,
    ]
    spread = draw.rng.uniform(-1, 1, 4 * draw.many) * 2.0 ** draw.rng.integers(0, 70, 4 * draw.many)
    with np.errstate(over="ignore"):
        return single("CAST", fed(np.array([*edges, *spread]).astype(source)), out=Tensor(target))


@cases(["float32"], ["int32", "uint8"])
@cases(["int32", "uint8"], ["float32", "int16"])
def bitcast(draw, source, target):
    x = draw.input(source, draw.many, 4 if target == "float32" else 2, span=2**30)
    if source == "float32":
        x.fed[0], x.fed[1] = [-0.0, 1e-42], [-np.inf, 2**-126]
    return single("BITCAST", x, out=Tensor(target), tolerance=0)


@cases(REAL + QUANTIZED, [False])
@cases(BYTES, [True])
def softmax(draw, dtype, widens):
    x = draw.input(dtype, 2, draw.many, draw.pick(1, 2, 10, 40), span=draw.pick(2, 12, 90))
    scale, zero = {"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}.get(
        dtype, (None, 0)
    )
    y = Tensor("int16", scale=2**-16, zero=-32768) if widens else x.like(scale=scale, zero=zero)
    return single("SOFTMAX", x, out=y, beta=draw.pick(1.0, 1.0, 0.6))


@cases("LOG_SOFTMAX L2_NORMALIZATION", REAL + BYTES)
def normalization(draw, op, dtype):
    x = draw.input(dtype, 2, draw.many, draw.pick(1, 3, 10, 40), span=draw.pick(2, 12, 90))
    if dtype == "float32":
        return single(op, x)
    scale, zero = (1 / 16, 127) if op == "LOG_SOFTMAX" else (1 / 128, 0)
    return single(op, x, out=x.like(scale=scale, zero=zero + 128 * (dtype == "uint8")))


@cases()
def local_response(draw):
    x = draw.input("float32", 2, 2, 3, 7)
    options = {"radius": draw.number(0, 5), "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    return single("LOCAL_RESPONSE_NORMALIZATION", x, **options)


@cases("MEAN REDUCE_MAX", [*REAL, *QUANTIZED, "int32"])
@cases("SUM", ["float32", "uint8", "int32", "int8", "int16"])
@cases("REDUCE_MIN", ["float32", "int8"])
@cases("REDUCE_PROD", ["float32", "int32", *SIGNED])
@cases("REDUCE_ANY REDUCE_ALL", ["bool"])
def reduction(draw, op, dtype):
    span = 8 if "PROD" not in op else 1 if dtype == "int16" else 3  # No product may overflow.
    axes = draw.pick([1, 2], [-1], [1], [2, 1, -2])
    x = draw.input(dtype, draw.many, 3, 2, draw.number(1, 5), span=span)
    keeps_scale = op in ("REDUCE_MAX", "REDUCE_MIN") or (op == "MEAN" and draw.flag())
    y = x.like() if keeps_scale else draw.scaled(dtype)
    return single(op, x, axes, out=y, keep_dims=draw.flag())


@cases("ARG_MAX ARG_MIN", ["float32", "uint8", "bool"])
def position(draw, op, dtype):
    index = draw.pick("int32", "int64")
    x = draw.input(dtype, 4, 30, 5)
    return single(op, x, draw.pick(1, -1), out=Tensor(index), output_type=TYPES[index])


@cases(["float32", "int8", "int32"])
def top_k(draw, dtype):
    x = draw.input(dtype, 3, 40)
    return single("TOPK_V2", x, draw.number(1, 9), out=[x.like(), Tensor("int32")])


@cases(["float32", "int32"])
def cumsum(draw, dtype):
    x = draw.input(dtype, 3, 5)
    return single("CUMSUM", x, draw.pick(0, -1), exclusive=draw.flag(), reverse=draw.flag())


@cases(["float32", "int32"])
def bucketize(draw, dtype):
    x = draw.input(dtype, 20)
    return single("BUCKETIZE", x, out=Tensor("int32"), boundaries=[-2, 0, 0.5, 3])
