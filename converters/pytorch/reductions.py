"""Reductions. PyTorch's keep every NaN, and take scalars and empty tensors."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from onnx_ferry.converters.common.operands import distinct_axes
from onnx_ferry.converters.common.reductions import Reduction, arg_extreme, reduce
from onnx_ferry.converters.pytorch.elementwise import widened
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.graphs.building.idioms import flatten, product
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    """None and an empty list mean all. A scalar takes 0 and -1, and has no axis."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return distinct_axes(dims, x.ndim) if x.ndim else []


def _count(x: Value, axes: Sequence[int]) -> Value:
    return product(x.builder.op.Gather(x.builder.op.Shape(x), axes)).astype(x.dtype)


def _nan(x: Value) -> dict[str, Any]:
    return {"nan": "propagate"} if x.dtype in FLOATS else {}


def _total(kind: Reduction) -> Lowering:
    def rule(context: Context, x: Value, *, dim: Dims = None, keepdim: bool = False) -> Value:
        x = widened(x.astype(context.output_dtype()))
        return reduce(x.astype(np.int64) if x.dtype == bool else x, kind, _axes(x, dim), keepdim)

    return rule


def _truth(kind: Reduction) -> Lowering:
    def rule(x: Value, *, dim: Dims = None, keepdim: bool = False) -> Value:
        return reduce(x, kind, [] if dim == [] else _axes(x, dim), keepdim)

    return rule


def _extreme(kind: Reduction) -> Lowering:
    def rule(x: Value, *, dim: Dims = None, keepdim: bool = False) -> Value:
        return reduce(x, kind, _axes(x, dim), keepdim, **_nan(x))

    return rule


def _position(kind: Literal["Max", "Min"]) -> Lowering:
    def rule(x: Value, *, dim: int | None, keepdim: bool) -> Value:
        x = x.astype(np.uint8) if x.dtype == bool else x
        if dim is not None and x.ndim:
            return arg_extreme(x, kind, dim, keepdim, **_nan(x))
        return arg_extreme(flatten(x), kind, 0, **_nan(x)).reshape([1] * x.ndim * keepdim)

    return rule


def _with_position(kind: Literal["Max", "Min"]) -> Lowering:
    def rule(x: Value, *, dim: int, keepdim: bool) -> Any:
        return [part(kind)(x, dim=dim, keepdim=keepdim) for part in (_extreme, _position)]

    return rule


RULES = RuleTable(
    {
        "sum.default sum.dim_IntList": _total("Sum"),
        "prod.default prod.dim_int": _total("Prod"),
        "all.default all.dim all.dims": _truth("All"),
        "any.default any.dim any.dims": _truth("Any"),
        "amax max.default": _extreme("Max"),
        "amin min.default": _extreme("Min"),
        "argmax": _position("Max"),
        "argmin": _position("Min"),
        "max.dim": _with_position("Max"),
        "min.dim": _with_position("Min"),
        "prims.sum": lambda x, *, dims: reduce(x, "Sum", dims),
        "prims.prod": lambda x, *, dims: reduce(x, "Prod", dims),
        "prims.amax": lambda x, *, dims: reduce(x, "Max", dims, **_nan(x)),
        "prims.amin": lambda x, *, dims: reduce(x, "Min", dims, **_nan(x)),
    }
)


@RULES.add("mean.default", "mean.dim")
def mean(context: Context, x: Value, *, dim: Dims = None, keepdim: bool = False) -> Value:
    x = widened(x.astype(context.output_dtype()))
    return mean_over(x, _axes(x, dim), keepdim)


def mean_over(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    """Of no numbers it is NaN, where onnxruntime's is 0."""
    if all(static([x.shape[axis] for axis in axes]) or [not axes]):
        return reduce(x, "Mean", axes, keepdim)
    return reduce(x, "Sum", axes, keepdim) / _count(x, axes)


@RULES.add("var.correction")
def variance(x: Value, *, dim: Dims, correction: float | None, keepdim: bool) -> Value:
    x, axes = widened(x), _axes(x, dim)
    deviations = x - mean_over(x, axes, keepdim=True)
    if correction == 0:
        return mean_over(deviations * deviations, axes, keepdim)
    freedom = x.builder.op.Max(_count(x, axes) - (1 if correction is None else correction), 0)
    return reduce(deviations * deviations, "Sum", axes, keepdim) / freedom


@RULES.add("prims.var")
def primitive_variance(x: Value, *, dims: Dims, correction: float | None) -> Value:
    return variance(x, dim=dims, correction=correction, keepdim=False)


@RULES.add("logsumexp.default")
def log_sum_exp(context: Context, x: Value, *, dim: Dims, keepdim: bool) -> Value:
    op, x, axes = context.op, widened(x.astype(context.output_dtype())), _axes(x, dim)
    peak = reduce(x, "Max", axes, True)
    peak = op.Where(abs(peak) < np.inf, peak, 0)
    y = op.Log(reduce(op.Exp(x - peak), "Sum", axes, True)) + peak
    return y if keepdim or not axes else op.Squeeze(y, axes)


@RULES.add("cumsum.default")
def running_sum(context: Context, x: Value, *, dim: int) -> Value:
    x = x.astype(context.output_dtype())
    return context.op.CumSum(x, dim) if x.ndim else x


@RULES.add("linalg_vector_norm")
def vector_norm(context: Context, x: Value, *, ord: float, dim: Dims, keepdim: bool) -> Value:
    x, axes = widened(x.astype(context.output_dtype())), _axes(x, dim)
    if ord == 0:
        return reduce((x != 0).astype(x.dtype), "Sum", axes, keepdim)
    if ord in (1, 2):
        return reduce(x, "L1" if ord == 1 else "L2", axes, keepdim)
    if abs(ord) == np.inf:
        return reduce(abs(x), "Max" if ord > 0 else "Min", axes, keepdim, **_nan(x))
    return reduce(abs(x) ** float(ord), "Sum", axes, keepdim) ** (1 / ord)
