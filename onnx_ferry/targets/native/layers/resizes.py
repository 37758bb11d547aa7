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
from onnx_ferry.ops.kernels.layers.launches import Resize, Taps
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
    x, settings = image_type(node), node.attributes
    old, new = static(node.operands[0].shape[2:]), static(node.output.shape[2:])
    if x is None or not old or not new or len(new) != 2 or max(new) > _LONGEST_AXIS:
        return None
    coordinates = settings["coordinate_transformation_mode"]
    try:
        changed = samplings(node)
        axes = [
            changed.get(axis) or Sampling.of_onnx(coordinates, size, size, Fraction(1))
            for axis, size in enumerate(old, start=2)
        ]
    except FerryError:
        return None
    if not changed or changed.keys() - {2, 3} or settings["antialias"]:
        return None
    if settings["mode"] == "linear" and not settings["exclude_outside"]:
        rows, columns = (Taps.between(axis.positions, axis.size) for axis in axes)
    elif settings["mode"] == "nearest" and (coordinates, settings["nearest_mode"]) in _REPEATING:
        if any(axis.scale.denominator > 1 for axis in axes):
            return None
        rows, columns = (Taps.copying(axis.nearest(settings["nearest_mode"])) for axis in axes)
    else:
        return None
    return Selection(node, Resize(x, (rows, columns)), channels_first=True)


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
