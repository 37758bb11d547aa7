"""Expressions that are computed on arrays by NumPy, and on graph values in one model."""

import warnings

import numpy as np

import onnx_ferry as ferry
from tests.support.running import open_session

ROUNDINGS = 8


def evaluate(expression, names):
    """Its results, as a list."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = eval(expression, {"np": np, **names})
    return list(result) if isinstance(result, (list, tuple)) else [result]


def lines(text):
    return [x.strip() for line in text.splitlines() for x in line.split(";") if x.strip()]


def inputs(g, arrays, symbolic):
    """The sizes of `a` have names, and the others' have none."""

    def shape(name, x):
        return [f"a{i}" if name == "a" else None for i in range(x.ndim)] if symbolic else x.shape

    return {name: g.input(name, x.dtype, shape(name, x)) for name, x in arrays.items()}


def difference(got, want, is_exact):
    """An inexact result may be a few roundings off, of itself or, in a sum, of 1."""
    want = np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    is_right = got == want
    if want.dtype.kind == "f":
        is_right &= (np.signbit(got) == np.signbit(want)) | (is_exact == "sum")
        is_right |= np.isnan(got) & np.isnan(want)
        if is_exact is not True:
            limits = np.finfo(want.dtype)
            least = 8 if is_exact == "sum" else limits.tiny * 2.0 ** min(limits.bits - 16, 16)
            scale = np.maximum(abs(want), least).astype("f8")
            with np.errstate(all="ignore"):
                is_near = abs(got - want) < ROUNDINGS * float(limits.eps) * scale
            is_right |= is_near & (got != want)
    wrong = ~np.asarray(is_right)
    return (
        f"{got[wrong][:4]} for {want[wrong][:4]} at {np.argwhere(wrong)[0]}"
        if wrong.any()
        else None
    )


def faults(expressions, arrays, *, symbolic=True, routes=("portable",)):
    """What differs. `~` before an expression allows rounding, and `+` that of a sum.

    Where NumPy has no loop for the types, the graph must refuse too.
    """
    g, wanted, found = ferry.Graph(), [], []
    values = inputs(g, arrays, symbolic)
    for marked in expressions:
        is_exact = {"~ ": False, "+ ": "sum"}.get(marked[:2], True)
        expression, refusal = marked if is_exact is True else marked[2:], None
        try:
            results = evaluate(expression, values)
        except ferry.FerryError as error:
            refusal = error
        try:
            wants = evaluate(expression, arrays)
        except (TypeError, OverflowError):
            found += [] if refusal else [f"{expression}: NumPy refuses it"]
            continue
        except (ValueError, IndexError, ZeroDivisionError):  # It may fail only as it runs.
            continue
        if refusal:
            found.append(f"{expression}: {refusal}")
            continue
        for y, want in zip(results, wants, strict=True):
            g.output(f"y{len(wanted)}", y)
            wanted.append((expression, want, is_exact))
    if not wanted:
        return found
    model = g.model()
    for route in routes:
        outputs = open_session(model, route).run(None, arrays)
        for got, info, (expression, want, is_exact) in zip(
            outputs, model.graph.output, wanted, strict=True
        ):
            stated = info.type.tensor_type.shape.dim
            if len(stated) != got.ndim or any(
                dim.HasField("dim_value") and dim.dim_value != size
                for dim, size in zip(stated, got.shape, strict=True)
            ):
                found.append(f"{expression}: the model states another shape than {got.shape}")
            if fault := difference(got, want, is_exact):
                found.append(f"{expression} on {route}: {fault}")
    return found
