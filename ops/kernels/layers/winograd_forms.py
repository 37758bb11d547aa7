"""Winograd's 3x3 convolutions: a square of results from one product for each pixel under it.

Both factors are transformed before that, and the sums after it, along each axis in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from onnx_ferry.ops.compiler.types import Type, f32, i32
from onnx_ferry.ops.kernels.abi import words
from onnx_ferry.ops.kernels.layers.variants import IMAGE

Transform: TypeAlias = Callable[..., list[Any]]

WINOGRAD: Final = words(*IMAGE, "outputs", "fill", "job_squares", "tile_rows", "width", "units")
SQUARE: Final = words("corner", "last_row", "last_column")
"""Its first pixel of the output, and how far the output reaches. The address of each pixel under it
follows."""
SUMS: Final = words(
    "output",  # An OUTPUT.
    "pitch",  # Its width.
    "channel",  # A block's first.
    "squares",
    "count",
    "sums",  # [square, point and one to spare, channel].
    "bias",
    "panel",  # The block's weights at the first point,
    "point_bytes",  # and how far on those at the next are.
    "inputs",
)


class Form(NamedTuple):
    size: int
    """Of a square of results."""
    weights: Transform
    pixels: Transform
    sums: Transform

    @property
    def points(self) -> int:
        return (self.size + 2) ** 2


def on_both_axes(transform: Transform, square: Sequence[Any]) -> list[Any]:
    """A square is a list of its rows' elements."""
    size = round(len(square) ** 0.5)
    columns = [transform(*square[x::size]) for x in range(size)]
    return [item for row in zip(*columns, strict=True) for item in transform(*row)]


def _six_weights(a: Any, b: Any, c: Any) -> list[Any]:
    ends, steep = a + c, a + c * 4
    return [a * 6, (ends + b) * -4, (ends - b) * -4, steep + b * 2, steep - b * 2, c * 6]


def _six_pixels(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> list[Any]:
    even, odd, near, far = e - c * 4, d - b * 4, e - c, (d - b) * 2
    return [(a - c) * 4 + near, even + odd, even - odd, near + far, near - far, f - d - far * 2]


def _four_sums(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> list[Any]:
    even, odd, far_even, far_odd = b + c, b - c, d + e, (d - e) * 2
    return [a + even + far_even, odd + far_odd, even + far_even * 4, odd + (far_odd + f) * 4]


FORMS: Final[dict[Type, Form]] = {
    # No larger form keeps each result from the pixels outside its window, or rounds as little.
    f32: Form(
        2,
        lambda a, b, c: [a, (a + c + b) / 2, (a + c - b) / 2, c],
        lambda a, b, c, d: [a - c, b + c, c - b, b - d],
        lambda a, b, c, d: [a + b + c, b - c - d],
    ),
    i32: Form(4, _six_weights, _six_pixels, _four_sums),
}
"""By the type of the sums."""

GAIN_BITS, ODD_GAIN = 6, 9
"""Integers come out 576 times too large. An odd factor can be undone though they wrap around."""
