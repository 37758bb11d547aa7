"""Rules that reduce, accumulate or rank along axes."""

from typing import Any

import numpy as np

from onnx_ferry.converters.common.operands import entries, integer, integers, size_of, sizes_of
from onnx_ferry.converters.common.recurrence import scan
from onnx_ferry.converters.common.reductions import reduce, top_k
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import FLOAT32, INT32, as_float, as_number
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.permutations import inverse, to_front
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
def reduction(
    context: Context, x: Value, axes: Value, *, keep_dims: bool = False, as_tensorflow: bool = False
) -> Value:
    kind: Any = context.node.op
    semantics = {}
    if kind == "Mean" and as_tensorflow and x.dtype.kind != "f":
        raise FerryError(f"the mean of integers is not converted, got {x.type}")
    if kind == "Mean":  # TensorFlow.js divides first.
        x, semantics = as_float(x), {"overflow": "avoid"}
    elif kind in ("Prod", "Sum") and (x := as_number(x)).dtype == INT32:
        semantics = {"overflow": "wrap"}
    elif kind in ("Max", "Min") and x.dtype.kind == "f":
        semantics = {"nan": "propagate"}
    elif kind == "Prod" and x.dtype == FLOAT32:  # A partial product soon leaves float32's range.
        return reduce(x.astype(np.float64), kind, integers(axes, "axes"), keep_dims).astype(FLOAT32)
    return reduce(x, kind, integers(axes, "axes"), keep_dims, **semantics)


@RULES.add("EuclideanNorm")
def norm(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return reduce(as_float(x), "L2", integers(axes, "axes"), keep_dims)


@RULES.add("Cumprod")
def running_product(
    context: Context, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    op, along = context.op, normalize_axis(integer(axis, "axis"), x.ndim)
    order = to_front(x.ndim, [along])
    steps = op.Transpose(as_number(x), perm=order)
    ones = op.Expand(np.ones((), steps.dtype), op.Shape(steps, start=1))
    if exclusive:
        parts = [steps[1:], ones[None]] if reverse else [ones[None], steps[:-1]]
        steps = op.Concat(*parts, axis=0)[: size_of(x, along)]
    products = scan(lambda step, so_far: [so_far * step], steps, [ones], reverse)[0]
    return op.Transpose(products, perm=inverse(tuple(order))).reshape(sizes_of(x))


@RULES.add("TopKV2")
def largest(x: Value, k: Value) -> tuple[Value, Value]:
    """Always sorted, which is one of the orders that `sorted=false` allows."""
    return top_k(x, entries(k, "k", 1)[0])
