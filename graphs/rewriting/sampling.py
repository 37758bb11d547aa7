"""Where a Resize node of fixed shapes samples its input."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array

_ROUNDINGS: Final[dict[str, Callable[[Array], Any]]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


@dataclass(frozen=True)
class Sampling:
    """Along one axis of `size` pixels, output pixel `i` of `count` lies at `start + i * step`."""

    size: int
    count: int
    scale: Fraction
    start: Fraction
    step: Fraction
    positions: Array
    """The same in float32, as a runtime works them out, which decides what is nearest."""

    @property
    def unit(self) -> int:
        """Every position is a whole number of such parts of a pixel."""
        return math.lcm(self.start.denominator, self.step.denominator)

    def nearest(self, rounding: str) -> Array:
        picks: Array = _ROUNDINGS[rounding](self.positions.astype(np.float64))
        return picks.clip(0, self.size - 1).astype(np.int64)

    def taps(self, attributes: Mapping[str, Any]) -> tuple[Array, Array]:
        """For each output pixel, the pixels that it interpolates and their weights."""
        is_cubic, a = attributes["mode"] == "cubic", attributes["cubic_coeff_a"]
        width = max(1 / float(self.scale), 1) if attributes["antialias"] else 1
        reach = math.ceil(width * (1 + is_cubic))
        centres = float(self.start) + float(self.step) * np.arange(self.count)[:, None]
        pixels = np.floor(centres).astype(np.int64) + np.arange(1 - reach, 1 + reach)
        d = np.abs(pixels - centres) / width
        weights = np.maximum(1 - d, 0)
        if is_cubic:
            far = np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0)
            weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
        if attributes["exclude_outside"]:
            weights *= (pixels >= 0) & (pixels < self.size)
        return pixels.clip(0, self.size - 1), weights / weights.sum(1, keepdims=True)


def samplings(node: Node) -> dict[int, Sampling]:
    """By axis, for those that change."""
    x, _, scales, *_ = (*node.inputs, None, None)
    assert x is not None
    settings, sizes, counts = node.attributes, x.static_shape, node.output.static_shape
    if settings["keep_aspect_ratio_policy"] != "stretch":
        raise FerryError("keep_aspect_ratio_policy must be stretch")
    ratios = [Fraction(count, size) for count, size in zip(counts, sizes, strict=True)]
    if scales is not None and scales.constant is not None:
        for axis, scale in zip(
            settings.get("axes") or range(x.ndim), scales.constant, strict=False
        ):
            short = Fraction(float(scale)).limit_denominator(1024)  # 0.4 is meant to be 2 / 5.
            ratios[axis] = short if np.float32(short) == scale else Fraction(float(scale))
    mode = settings["coordinate_transformation_mode"]
    return {
        axis: _sampling(mode, size, count, scale)
        for axis, (size, count, scale) in enumerate(zip(sizes, counts, ratios, strict=True))
        if scale != 1
    }


def _sampling(mode: str, size: int, count: int, scale: Fraction) -> Sampling:
    def position(i: Any, scale: Any, half: Any) -> Any:
        if count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
            return i * 0
        match mode:
            case "asymmetric":
                return i / scale
            case "align_corners":
                return i * (size - 1) / (count - 1)
            case "half_pixel" | "pytorch_half_pixel":
                return (i + half) / scale - half
            case "half_pixel_symmetric":
                return (size - count / scale) / 2 + (i + half) / scale - half
        raise FerryError(f"the coordinate_transformation_mode {mode!r} is not supported")

    start, second = (position(Fraction(i), scale, Fraction(1, 2)) for i in (0, 1))
    positions = position(np.arange(count, dtype=np.float32), np.float32(scale), 0.5)
    return Sampling(size, count, scale, start, second - start, positions)
