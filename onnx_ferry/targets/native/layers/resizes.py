"""Which nodes resize an image in a way that our kernel can."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.sampling import Sampling, samplings
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_resize import tables_to_keep
from onnx_ferry.ops.kernels.layers.launches import Repeat, Resize, Taps
from onnx_ferry.targets.native.layers.images import image_type
from onnx_ferry.targets.native.layers.products import Selection, Selector

_LONGEST_AXIS: Final = 1 << 16
"""The kernel has a table entry for each new row and column."""
_REPEATING: Final = (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))

BY_AXIS: Final = Rewrites()


@BY_AXIS.add("IntegerResize")
def columns_first(node: Node) -> Sequence[Value] | None:
    """Where many rows come from few, two passes of two neighbours beat one of four."""
    (x, *tables), y = node.operands, node.output
    if (
        x.dtype != np.int32
        or x.type.shape is None
        or not (sizes := static((x.shape[1], *y.shape[1:3])))
    ):
        return None
    old_height, height, width = sizes
    if not 0 < 4 * old_height <= height <= _LONGEST_AXIS or width > _LONGEST_AXIS:
        return None
    (wide,) = node.again(x, *tables_to_keep(old_height), *tables[2:])
    return node.again(wide, *tables[:2], *tables_to_keep(width))


def _resize(node: Node) -> Selection | None:
    x, settings = image_type(node.operands[0]), node.attributes
    if x is None or node.output.ndim != 4 or settings["antialias"]:
        return None
    layer: Repeat | Resize | None = None
    if settings["mode"] == "linear" and not settings["exclude_outside"] and x.dtype == np.float32:
        if axes := _samplings(node):
            rows, columns = (Taps.between(axis.positions, axis.size) for axis in axes)
            layer = Resize(x, (rows, columns))
    elif settings["mode"] == "nearest":
        how = settings["coordinate_transformation_mode"], settings["nearest_mode"]
        down, across = _factors(node) if how in _REPEATING else (0, 0)
        if all(size == int(size) > 0 for size in (down, across)) and down * across > 1:
            layer = Repeat(x, (int(down), int(across))) if down * across <= _LONGEST_AXIS else None
    return Selection(node, layer, channels_first=True) if layer else None


def _samplings(node: Node) -> list[Sampling]:
    """Down and across, if the image is fixed, and nothing else changes."""
    old, new = static(node.operands[0].shape[2:]), static(node.output.shape[2:])
    if not old or not new or max(new) > _LONGEST_AXIS:
        return []
    coordinates = node.attributes["coordinate_transformation_mode"]
    try:
        changed = samplings(node)
        axes = [
            changed.get(axis) or Sampling.of_onnx(coordinates, size, size, Fraction(1))
            for axis, size in enumerate(old, start=2)
        ]
    except FerryError:
        return []
    return axes if changed and changed.keys() <= {2, 3} else []


def _factors(node: Node) -> Sequence[float | Fraction]:
    scales = node.constant(2)
    if scales is not None and "axes" not in node.attributes and scales[:-2].tolist() == [1, 1]:
        return np.nan_to_num(scales[2:]).tolist()  # type: ignore[no-any-return]
    return [axis.scale for axis in _samplings(node)] or (0, 0)


def _integer_resize(node: Node) -> Selection | None:
    x, *tables = node.operands
    arrays = [table.constant for table in tables if table.constant is not None]
    sizes = static(x.shape[1:])
    if x.dtype.itemsize != 4 or len(arrays) < len(tables) or not sizes or 0 in sizes:
        return None
    rows, columns = (
        Taps.copying(pixels[:, 0]) if (shares == (1, 0)).all() else Taps(pixels, shares)
        for pixels, shares in (arrays[:2], arrays[2:])
    )
    for pixels, size in ((rows.neighbours, sizes[0]), (columns.neighbours, sizes[1])):
        if not pixels.size or not 0 <= pixels.min() <= pixels.max() < size:
            return None
    return Selection(node, Resize(x.type, (rows, columns)))


SELECTORS: Final[dict[str | None, Selector]] = {"IntegerResize": _integer_resize, "Resize": _resize}
