"""Sizes that the caller names in `input_shapes`, in a file that was made for one size."""

import math
from collections.abc import Sequence
from typing import Final

from onnx_ferry.converters.common.operands import Int, size_of
from onnx_ferry.converters.rules import Context
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value

_MAY_DROP_ANY: Final = ("ARGMAX", "COND_IF", "REDUCE_", "WHILE_LOOP")
_MAY_DROP_INNER: Final = ("GATHER", "MATMUL", "SCATTER", "SLICE")


def check_free_sizes(op: str, inputs: Sequence[Value], results: Sequence[Value]) -> None:
    """Refuse a node that would work for only one value of a named size."""
    if op.startswith(_MAY_DROP_ANY) or len(results) != 1 or results[0].type.size is None:
        return
    axes = slice(1 if op in _MAY_DROP_INNER else None)
    for x in inputs:
        if names := [size for size in (x.type.shape or ())[axes] if isinstance(size, str)]:
            raise FerryError(
                f"the file makes {results[0].type} of {x.type}, which fixes the size "
                f"{names[0]!r}; give a number for it, or export the model anew"
            )


def reshape_target(x: Value, sizes: Sequence[int]) -> list[Int]:
    """`sizes`, with a free batch in front if each of its items is reshaped on its own."""
    item = static(x.shape[1:])
    if (
        x.type.size is None
        and sizes
        and item is not None
        and math.prod(item) == math.prod(sizes[1:])
    ):
        return [size_of(x, 0), *sizes[1:]]
    return list(sizes)


def slice_sizes(context: Context, x: Value, sizes: Sequence[int]) -> list[int]:
    """`sizes`, with -1 for a named size where the file takes the whole axis."""
    declared = context.declared_input().shape or [None] * x.ndim
    return [
        -1 if isinstance(now, str) and size == whole else size
        for size, now, whole in zip(sizes, x.shape, declared, strict=True)
    ]
