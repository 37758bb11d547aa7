"""Seeded functions on arrays, as text, and holding a user's operator to what NumPy makes of one."""

import logging
import math
import warnings
from collections import namedtuple
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import numpy as np

import onnx_ferry as ferry

DTYPES = [np.dtype(code) for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()]
Outcome = namedtuple("Outcome", "refusal stops")
"""Why it was not compiled, if so; and for how many inputs the kernel gave way to Python."""

_LITERALS = "0 1 2 3 -1 7 31 65 200 -129 2**31 2**63 0.5 0.1 -0.0 2.0 1e30 True".split()
_SIGNS = "+ - * / // % ** & | ^ << >> < <= == != > >=".split()
_UNARY = """-{} ~{} +{} abs({}) np.sign({}) np.sqrt({}) np.square({}) np.floor({}) np.ceil({})
np.trunc({}) np.rint({}) np.isnan({}) np.isinf({}) np.isfinite({}) np.logical_not({}) np.exp({})
np.log({}) np.tanh({}) np.sin({}) np.arctan({}) np.log1p({}) np.cbrt({}) np.round({},1) np.fabs({})
np.round({}) np.reciprocal({}) {}.astype(np.TYPE) np.TYPE({}) {}**2 {}**0.5 {}**-1 {}**3""".split()
_BINARY = """np.maximum({},{}) np.minimum({},{}) np.logical_and({},{}) np.logical_xor({},{})
np.arctan2({},{}) np.hypot({},{}) np.power({},{}) np.where({},{},{}) np.clip({},{},{})""".split()
_ON_NUMBERS = """int({}) float({}) bool({}) round({}) {}.item() max({},{}) min({},{}) (not({}))
math.floor({}) math.sqrt({}) math.exp({}) math.log({}) math.atan2({},{}) math.isnan({})
divmod({},{})[1] ({}if{}else{}) ({}and{}) ({}or{}) ({}in(1,3)) {}.view(np.TYPE) int({}) float({})
""".split()
_ON_ARRAYS = """{}.REDUCE() np.REDUCE({},axis=AXIS) {}.REDUCE(AXIS,keepdims=True) {}.REDUCE((0,1))
{}.REDUCE(axis=(0,-1)) {}.cumsum() np.cumsum({},AXIS) {}.cumprod(AXIS) {}.T {}[PART] {}[PART,PART]
{}[PART] {}[PART,PART] {}[PART,PART,PART] {}.copy() {}.reshape(-1) {}.reshape((1,-1,2)) {}.ravel()
{}.flatten() np.take({},i,axis=AXIS) {}.take(i) np.concatenate(({},{}),AXIS) np.stack([{},{}],AXIS)
np.flatnonzero({}) np.zeros_like({}) np.full_like({},LITERAL) np.array({},np.TYPE) {}.flat[n]
np.argsort({}.flatten(),kind='stable') np.argsort({}.flatten()) np.expand_dims({},AXIS) {}[y>0]
{}.transpose(1,0) {}.var(ddof=1) np.arange(n,LITERAL%9,-1) np.ones((2,n),np.TYPE) max({}) {}.size
np.array([x[0,0],n,LITERAL]) {}.view(np.TYPE) {}@{}.T np.linalg.norm({},axis=AXIS)""".split()
_CHOICES = {
    "TYPE": [x.type.__name__ for x in DTYPES],
    "REDUCE": "sum sum prod mean var std max min argmax argmin any all".split(),
    "AXIS": ["0", "1", "-1"],
    "PART": "0 -1 n : : 1: :-1 ::2 ::-1 n: :n -9:9 n::-2 None ... i i[:,None] z[0]>0".split(),
    "LITERAL": _LITERALS,
    "SIGN": _SIGNS[:12],
}
_STATEMENTS = [
    "w[PART] = {}",
    "w[PART, PART] = {}",
    "w[PART, PART] SIGN= {}",
    "w SIGN= {}",
    "w[1:] SIGN= w[:-1]",
    "w[PART] = w[PART]",
    "v = w[PART]; v SIGN= {}",
    "w[0], w[1] = w[1] + {}, w[0] * {}",
]
_LOOPS = [
    "for k in range(len(y)):\n        a = {}\n        b SIGN= y[k]",
    "for k, e in enumerate(x[0]):\n        if {}:\n            continue\n        a, b = {}, a + e",
    "for a, k in zip(reversed(y), range(n, 99, 2)):\n        b = {}\n        if k > 4: break",
    "k = 0\n    while k < 3 and {}:\n        k += 1\n        b SIGN= {}",
    "if {}:\n        a = LITERAL\n    else:\n        b = {}",
    "for k in range(len(y)):\n        w[0, k] = {}",
    "w[n, 0] SIGN= {}",
    "a = a + (a := {})",
    "for k in range(3):\n        a = b = w[0, 0] = {}\n        a, b, n = b + 1, a, n",
    "for k in range(2):\n        a, b = (b, a) if {} else ({}, (a := b))",
]
_FAMILIES = {
    "numbers": ("x[0,0] x[1,n] y[0] y[-1] z[0,1] n a b", _UNARY + _BINARY + _ON_NUMBERS, _LOOPS),
    "elements": ("x y z y[::-1] x[:,:1] y[0] w", _UNARY + _BINARY, _STATEMENTS),
    "arrays": ("x x z w x[:,:,None]*y", _ON_ARRAYS * 4 + _UNARY, _STATEMENTS),
}
FAMILIES = list(_FAMILIES)


def numbers(random, dtype, shape, wild):
    """Small ones, or with `wild` the whole range and its ends."""
    if dtype.kind == "b":
        return random.random(shape) < 0.6
    if dtype.kind == "f":
        tame = (random.standard_normal(shape) * 3 + 2).astype(dtype)
        ends = [0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, np.finfo(dtype).max, 1e-40]
    else:
        tame, limits = random.integers(1, 9, shape).astype(dtype), np.iinfo(dtype)
        ends = [0, 1, limits.min, limits.max, limits.max if dtype.kind == "u" else -1, limits.bits]
    if not wild:
        return tame
    bits = np.frombuffer(random.bytes(tame.nbytes), dtype).reshape(shape)
    bits = np.where(bits == bits, bits, tame)
    return np.choose(
        random.integers(3, size=shape), [tame, bits, random.choice(np.array(ends, dtype), shape)]
    )


def generated(family, dtype, seed, count=6):
    """The text of a function that NumPy can run on the first of several inputs; and those."""
    random = np.random.default_rng([seed, dtype.num, FAMILIES.index(family)])
    leaves, forms, statements = _FAMILIES[family]
    other = DTYPES[random.integers(len(DTYPES))]
    inputs = [
        [
            numbers(random, dtype, (rows, columns), wild),
            numbers(random, other, (columns,), wild),
            numbers(random, dtype, (1, columns), wild),
            random.integers(-2, 2 + 2 * (rows == 3), 2),
        ]
        for rows, columns, wild in [(4, 4, 0), (4, 4, 1), (2, 2, 1), (3, 2, 1), (19, 150, 0)]
        + [(4, 4, 1)] * 6
        + [(4, 0, 0), (2, 1, 0)]
    ]

    def pick(choices):
        return choices[random.integers(len(choices))]

    def filled(form, depth):
        for word, choices in _CHOICES.items():
            while word in form:
                form = form.replace(word, pick(choices), 1)
        return form.format(*(f"({expression(depth)})" for _ in range(form.count("{}"))))

    def expression(depth):
        if not depth or random.random() < 0.2:
            return pick(
                leaves.split() if random.random() < 0.8 else _LITERALS[:10] + _LITERALS[12:]
            )
        signs = 0.15 if family == "arrays" else 0.5
        form = f"{{}} {pick(_SIGNS)} {{}}" if random.random() < signs else pick(forms)
        return filled(form, depth - 1)

    def text(lines, results):
        head = ["def generated(x, y, z, i):", "n, a, b, w = int(i[0]), 0, 0.5, x.copy()"]
        return "\n    ".join([*head, *lines, f"return {', '.join(results)},"])

    lines, results = [], ["w"]
    while len(results) <= count:
        more = [filled(pick(statements), 1)] if len(lines) < 1 + seed % 2 else []
        result = [] if more else [expression(2)]
        tried = text(lines + more, results + result)
        if _is_valid(tried, inputs[0]):
            lines, results = lines + more, results + result
    return text(lines, results), inputs


def _is_valid(text, arrays):
    if any(f"{sign} (2**" in text for sign in ("<<", "**")):
        return False
    try:
        return all(x.dtype in DTYPES for x in _results(defined(text), arrays))
    except Exception:
        return False


def defined(text):
    scope = {"np": np, "math": math}
    with warnings.catch_warnings(action="ignore"):
        exec(text, scope)
    return scope["generated"]


def _results(function, arrays):
    views = [x.view() for x in arrays]
    for view in views:
        view.flags.writeable = False
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in function(*views)]


@contextmanager
def _logged():
    logger, handler = logging.getLogger("onnx_ferry"), BufferingHandler(10**6)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def only_kernels():
    """Assert that Python stands in for none."""
    with _logged() as records:
        yield
    assert not [x for x in records if "Python" in x.getMessage()]


def compare(function, inputs):
    """Assert NumPy's types and bits, but for a NaN's, or else its exception, for all `inputs`."""
    operators, stops, rule = {}, 0, ((np.float32, ()),)
    with _logged() as records, warnings.catch_warnings(action="ignore"):
        for arrays in inputs:
            try:
                want = _results(function, arrays)
            except Exception as error:
                want = error
            else:
                if any(x.dtype not in DTYPES for x in want):
                    continue
                rule = tuple((x.dtype, (None,) * x.ndim) for x in want)
            if rule not in operators:
                define = ferry.operator(domain="test.numpy", shape=lambda *_, x=rule: list(x))
                operators[rule] = define(function)
            before = len(records)
            try:
                got = operators[rule](*arrays)
            except Exception as error:
                got = error
            if isinstance(want, Exception) or isinstance(got, Exception):
                assert repr(got) == repr(want), arrays
                continue
            stops += any("kernel stopped" in x.getMessage() for x in records[before:])
            for index, (a, b) in enumerate(zip(got, want, strict=True)):
                message = f"result {index} for {arrays}"
                np.testing.assert_array_equal(a, b, message, strict=True)
                np.testing.assert_array_equal(
                    np.signbit(a) & (a == a), np.signbit(b) & (b == b), message
                )
    refusals = [x.getMessage() for x in records if x.levelno == logging.WARNING]
    return Outcome(next(iter(refusals), None), stops)
