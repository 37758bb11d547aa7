"""Where a resize samples its input, for every reader and every target."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Final, Literal, Self

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.allowance import spend, unrolled
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

_TIE: Final = 1e-6  # onnxruntime takes a position this near to a half for one.
_ROUNDINGS: Final[dict[str, Callable[[Array], Any]]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + (0.5 + _TIE)),
    "round_prefer_floor": lambda x: np.ceil(x - (0.5 + _TIE)),
}


def spans(old: Any, new: Any, aligned: bool) -> tuple[Any, Any]:
    """The lengths that are laid over each other: between the corner pixels, if `aligned`."""
    if not aligned:
        return old, new
    corner = (new > 1).astype(new.dtype) if isinstance(new, Value) else int(new > 1)
    return old - corner, new - corner


def position(
    index: Any,
    old: Any,
    new: Any,
    *,
    aligned: bool = False,
    centred: bool = False,
    first: Literal["step", "scale", "product"] = "step",
) -> Any:
    """Where new pixel `index` lies among the old, in fractions, arrays or values of one type.

    Runtimes differ in what they work out `first`, whose rounding may decide which is nearest.
    """
    old, new = spans(old, new, aligned)
    half = Fraction(1, 2) if isinstance(index, Fraction) else 0.5
    index = index + half if centred else index
    if first == "product":
        place = index * old / new
    else:
        place = index * (old / new) if first == "step" else index / (new / old)
    return place - half if centred else place


def tap_weight(d: Any, attributes: Mapping[str, Any], where: Callable[..., Any]) -> Any:
    """Of a pixel at the distance `d`, in arrays or values."""
    if attributes["mode"] != "cubic":
        return where(d < 1, 1 - d, 0)
    a = attributes["cubic_coeff_a"]
    far = where(d < 2, a * (d - 1) * ((d - 2) * (d - 2)), 0)
    return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


@dataclass(frozen=True)
class Sampling:
    """Along one axis of `size` pixels, output pixel `i` of `count` lies at `start + i * step`."""

    size: int
    count: int
    start: Fraction
    step: Fraction
    scale: Fraction = Fraction(1)
    """That of an ONNX node, which sets the width of its antialiasing."""
    in_float32: Callable[[Array], Array] | None = None
    """The positions of float32 indices, if the runtime doesn't work them out exactly."""

    @classmethod
    def of_onnx(cls, coordinates: str, size: int, count: int, scale: Fraction) -> Self:
        locate = functools.partial(_onnx_position, coordinates, size, count)
        start, second = (locate(scale, Fraction(i)) for i in (0, 1))
        in_float32 = functools.partial(locate, np.float32(scale))
        return cls(size, count, start, second - start, scale, in_float32)

    @property
    def unit(self) -> int:
        """Every position is a whole number of such parts of a pixel."""
        return math.lcm(self.start.denominator, self.step.denominator)

    def in_parts(self, unit: int) -> Array:
        """The exact positions times a multiple of `unit`."""
        return np.arange(self.count) * int(self.step * unit) + int(self.start * unit)

    @property
    def positions(self) -> Array:
        """As the runtime has them."""
        if self.in_float32 is None:
            return self.in_parts(self.unit) / self.unit
        return self.in_float32(np.arange(self.count, dtype=np.float32))

    def nearest(self, rounding: str) -> Array:
        if rounding not in _ROUNDINGS:
            raise FerryError(f"the nearest_mode {rounding!r} is not supported")
        picks: Array = _ROUNDINGS[rounding](self.positions.astype(np.float64))
        return picks.clip(0, self.size - 1).astype(np.int64)

    def tap_count(self, attributes: Mapping[str, Any]) -> int:
        return 2 * math.ceil(self._width(attributes) * (2 if attributes["mode"] == "cubic" else 1))

    def taps(self, attributes: Mapping[str, Any]) -> tuple[Array, Array]:
        """For each output pixel, the pixels that it interpolates and their weights."""
        reach = self.tap_count(attributes) // 2
        centres = self.positions.astype(np.float64)[:, None]
        pixels = np.floor(centres).astype(np.int64) + np.arange(1 - reach, 1 + reach)
        weights = tap_weight(abs(pixels - centres) / self._width(attributes), attributes, np.where)
        if attributes["exclude_outside"]:
            weights *= (pixels >= 0) & (pixels < self.size)
        return pixels.clip(0, self.size - 1), weights / weights.sum(1, keepdims=True)

    def _width(self, attributes: Mapping[str, Any]) -> float:
        return max(1 / float(self.scale), 1) if attributes["antialias"] else 1


def samplings(node: Node) -> dict[int, Sampling]:
    """Those of a Resize, by axis, for the axes that change. Only they need fixed sizes."""
    x, scales = node.operands[0], node.input(2)
    settings, stated = node.attributes, dict[int, Fraction]()
    if settings["keep_aspect_ratio_policy"] != "stretch":
        raise FerryError("keep_aspect_ratio_policy must be stretch")
    if scales is not None and scales.type.size != 0:
        if scales.constant is None:
            raise FerryError("scales must be constant")
        axes = [axis % x.ndim for axis in settings.get("axes") or range(x.ndim)]
        stated = dict(zip(axes, map(_as_meant, scales.constant), strict=True))
    coordinates, found = settings["coordinate_transformation_mode"], {}
    for axis, (size, count) in enumerate(zip(x.shape, node.output.shape, strict=True)):
        if stated.get(axis) == 1 or (axis not in stated and size is not None and size == count):
            continue
        if not (isinstance(size, int) and isinstance(count, int) and size and count):
            raise FerryError(f"needs fixed sizes, but turns {x.type} into {node.output.type}")
        scale = stated.get(axis, Fraction(count, size))
        found[axis] = Sampling.of_onnx(coordinates, size, count, scale)
    # Whatever the scales, onnxruntime copies an image that keeps its size; antialiased, an axis.
    resized = {axis: item for axis, item in found.items() if item.size != item.count}
    return found if resized and not settings["antialias"] else resized


def listed_samplings(node: Node) -> dict[int, Sampling]:
    """For a lowering that may list every tap."""
    axes = samplings(node)
    is_nearest = node.attributes["mode"] == "nearest"
    for item in axes.values():
        taps = 1 if is_nearest else item.tap_count(node.attributes)
        unrolled(node.output, taps, "taps", nodes=3)
        spend(node.output, f"{item.count} pixels", entries=item.count * taps)
    return axes


def _as_meant(scale: np.float32) -> Fraction:
    """0.4 is meant to be 2 / 5."""
    short = Fraction(float(scale)).limit_denominator(1024)
    return short if np.float32(short) == scale else Fraction(float(scale))


def _onnx_position(coordinates: str, size: int, count: int, scale: Any, index: Any) -> Any:
    match coordinates:
        case "align_corners":
            return position(index, size, count, aligned=True, first="product")
        case "pytorch_half_pixel" if count == 1:
            return index * 0
        case "asymmetric" | "half_pixel" | "pytorch_half_pixel":
            return position(index, 1, scale, centred=coordinates != "asymmetric", first="scale")
        case "half_pixel_symmetric" if isinstance(index, Fraction):
            return (size - count / scale) / 2 + position(index, 1, scale, centred=True)
        case "half_pixel_symmetric":  # onnxruntime adds this one up in doubles.
            margin = np.float32(size / 2) * (1 - np.float32(count) / (scale * np.float32(size)))
            place = position(index.astype(np.float64), 1, float(scale), centred=True, first="scale")
            return (place + float(margin)).astype(np.float32)
    raise FerryError(f"the coordinate_transformation_mode {coordinates!r} is not supported")
