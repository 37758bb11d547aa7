"""Symbolic sizes followed from `Shape` through the nodes that rearrange them.

Exporters compute a reshape's target from other shapes. ONNX's rules see only a vector of unknown
numbers there, and lose every dimension; with the vector's entries in hand, none is lost.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_ferry.graphs.types.permutations import broadcast
from onnx_ferry.graphs.types.tensor_type import Array, Dim, Shape, TensorType, static
from onnx_ferry.graphs.value import Value

_MAX_ENTRIES = 64
_SHAPED_BY_LAST = ("ConstantOfShape", "Expand", "Reshape", "Resize")
_SIZE_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


def contents(
    op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], result: TensorType
) -> Array | None:
    """A node's first output as an object array of `Dim`, where its inputs give that."""
    shape = static(result.shape)
    is_sizes = result.dtype in _SIZE_TYPES or op_type == "Equal"
    if shape is None or not is_sizes or math.prod(shape) > _MAX_ENTRIES:
        return None
    operands = [x for x in inputs if x is not None]
    if op_type == "Shape" and operands[0].type.shape is not None:
        return np.array(operands[0].shape[attributes.get("start") : attributes.get("end")], object)
    if op_type == "Size" and operands[0].type.shape is not None:
        return np.array(_product(operands[0].shape), object)
    has_numbers = op_type == "Concat" and any(x.constant is not None for x in operands)
    if not (has_numbers or any(x.dims is not None for x in operands)) or len(operands) < len(
        inputs
    ):
        return None
    entries = [known for x in operands if (known := _entries(x)) is not None]
    if len(entries) < len(operands):
        return None
    try:
        return np.asarray(_rearrange(op_type, entries, attributes), object).reshape(shape)
    except (LookupError, TypeError, ValueError):  # Another operator, or a symbolic index.
        return None


def shape(
    op_type: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> Shape | None:
    """The output shape of a node that takes it as an input."""
    if op_type == "Range":
        return _counted(*(None if x is None else _entries(x) for x in inputs))
    data, target = (inputs[0], inputs[-1]) if op_type in _SHAPED_BY_LAST else (None, None)
    if data is None or target is None or "axes" in attributes:
        return None
    entries = _entries(target)
    if entries is None or entries.ndim != 1:
        return None
    wanted: Shape = tuple(entries)
    if op_type == "Expand":
        return None if data.type.shape is None else _expanded(data.shape, wanted)
    if op_type == "Reshape":
        if not attributes.get("allowzero"):
            wanted = _with_copies(data.type.shape, wanted)
        return tuple(_rest(data.type.shape, wanted) if dim == -1 else dim for dim in wanted)
    return wanted if attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch" else None


def _counted(*bounds: Array | None) -> Shape | None:
    numbers = [None if x is None or x.size != 1 else x.item() for x in bounds]
    return (numbers[1],) if numbers[::2] == [0, 1] and isinstance(numbers[1], str) else None


def _with_copies(source: Shape | None, target: Shape) -> Shape:
    """An entry of zero copies a size, and a symbol may be zero, unless there is none to copy."""
    pairs = zip((None,) * len(target) if source is None else source, target, strict=False)
    copied = tuple(
        old if new in (0, old) else new if isinstance(new, int) else None for old, new in pairs
    )
    return copied + tuple(size or None for size in target[len(copied) :])


def _entries(value: Value) -> Array | None:
    if value.dims is not None:
        return value.dims
    is_sizes = value.dtype in _SIZE_TYPES or (value.dtype == bool and value.constant is not None)
    if not is_sizes or (value.type.size or 0) > _MAX_ENTRIES:
        return None
    if value.constant is not None:
        return value.constant.astype(object)
    sizes = static(value.type.shape)
    return None if sizes is None else np.full(sizes, None, object)


def _rearrange(op_type: str, entries: Sequence[Array], attributes: Mapping[str, Any]) -> Any:
    first, axis = entries[0], attributes.get("axis", 0)
    match op_type:
        case "Cast" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return first
        case "Concat":
            return np.concatenate(entries, axis)
        case "Gather":
            return first.take(entries[1].astype(np.int64), axis)
        case "Slice" if first.ndim == 1:
            step = entries[4].item() if len(entries) > 4 else 1
            return first[int(entries[1].item()) : int(entries[2].item()) : int(step)]
        case "Mul":
            return np.frompyfunc(lambda *pair: _product(pair), 2, 1)(*entries)
        case "Equal":  # PyTorch's `expand` replaces each -1 so.
            return np.frompyfunc(_equal, 2, 1)(*entries)
        case "Where" if None not in first:
            return np.where(first.astype(bool), *entries[1:])
    raise LookupError(op_type)


def _equal(a: Dim, b: Dim) -> int:
    numbers = [x for x in (a, b) if isinstance(x, int)]
    if None in (a, b) or (a != b and len(numbers) < 2 and min(numbers, default=0) >= 0):
        raise ValueError("known only at run time")
    return int(a == b)


def _product(dims: Sequence[Dim]) -> Dim:
    factors = [dim for dim in dims if dim != 1]
    if (sizes := static(factors)) is not None:
        return math.prod(sizes)
    return factors[0] if len(factors) == 1 else None


def _rest(source: Shape | None, target: Shape) -> Dim:
    """What the -1 in `target` stands for, where the other sizes cancel against `source`."""
    if source is None or None in source or None in target:
        return None
    names = Counter(dim for dim in source if isinstance(dim, str))
    names.subtract(dim for dim in target if isinstance(dim, str))
    total = math.prod(dim for dim in source if isinstance(dim, int))
    taken = math.prod(dim for dim in target if isinstance(dim, int) and dim != -1)
    if taken <= 0 or total % taken or -names:
        return None
    return _product([total // taken, *names.elements()])


def _expanded(source: Shape, target: Shape) -> Shape:
    rank = max(len(source), len(target))
    pairs = zip(broadcast(source, rank), broadcast(target, rank), strict=True)
    return tuple(b if a in (1, b) else a if b == 1 else None for a, b in pairs)
