"""Copying the pixels that some windows cover into the cache, padded and ready to multiply."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import clamp, minimum
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.compiler.values import Value, as_value, select, shuffle
from onnx_ferry.ops.kernels.layers.variants import UNIT_BYTES, Tile, byte_offset


@dataclass(frozen=True)
class Image:
    data: Pointer
    height: Value
    width: Value
    channels: Value
    fill: Value


@dataclass(frozen=True)
class Patch:
    """A rectangle that may reach beyond the image, and the memory for it."""

    memory: Pointer
    pitch: Value
    top: Value
    left: Value
    rows: Value
    row_step: Value
    columns: Value

    def inside(self, image: Image) -> tuple[Value, Value]:
        """The first column that lies on the image, and the end of those."""
        first = clamp(-self.left, 0, self.columns)
        return first, clamp(image.width - self.left, first, self.columns)


def copy_group(patch: Patch, image: Image, channels: Value) -> None:
    """Each pixel's first `channels` factors. The patch needs a vector of slack."""
    (first, end), factor = patch.inside(image), patch.memory.element
    lanes = target().isa.vector_bytes // factor.size
    as_factors = partial(_as_factors, factor)
    fill = as_value(as_factors(image.fill), factor * lanes)
    whole = channels == image.channels
    pieces = select(whole, minimum(end - first, 1), end - first)
    length = select(whole, (end - first) * channels, channels)
    for row in loop(patch.rows):
        y, line = patch.top + row * patch.row_step, patch.memory + row * patch.pitch
        on_image = (y >= 0) & (y < image.height)
        for place in loop(0, select(on_image, first, end) * channels, lanes):
            (line + place).store(fill)
        with when(on_image):
            source = image.data + (y * image.width + patch.left + first) * image.channels
            for piece in loop(pieces):
                place = (first + piece) * channels
                convert(line + place, source + piece * image.channels, length, as_factors)
        for place in loop(end * channels, patch.columns * channels, lanes):
            (line + place).store(fill)


def copy_block(patch: Patch, image: Image, tile: Tile, pair_step: Value) -> None:
    """A tile's width of channels, a unit each. That of integers reaches down some rows."""
    factor, (first, end) = patch.memory.element, patch.inside(image)
    lanes, terms = tile.vectors * tile.lanes, UNIT_BYTES // factor.size
    padding = stack(image.data.element, lanes)
    padding.store(as_value(image.fill, padding.element * lanes))
    fill = as_value(_as_factors(factor, image.fill), factor * (terms * tile.lanes))
    for row in loop(patch.rows):
        line = (patch.memory + row * patch.pitch).view(fill.type * tile.vectors)
        sources = []
        for term in range(terms):
            y = patch.top + row * patch.row_step + term * pair_step
            on_image = (y >= 0) & (y < image.height)
            start = image.data + (y * image.width + patch.left + first) * image.channels
            start = Pointer(select(on_image, start.address, padding.address), padding.element)
            sources.append((start, select(on_image, image.channels, 0)))
        for vector in loop(first * tile.vectors):
            line.view(fill.type)[vector] = fill
        for column in loop(end - first):
            pixels = [(start + column * step).load(tile.width) for start, step in sources]
            if factor.size == 1:  # Afterwards, the store could no longer do the interleaving.
                pixels = [_as_factors(factor, x) for x in pixels]
            line[first + column] = interleaved(pixels, tile).to(factor)
        for vector in loop(end * tile.vectors, patch.columns * tile.vectors):
            line.view(fill.type)[vector] = fill


def interleaved(terms: Sequence[Value], tile: Tile) -> Value:
    """A unit for each of the tile's lanes, from a vector of channels for each term."""
    order = [*itertools.product(range(tile.vectors * tile.lanes), range(len(terms)))]
    if dot := target().isa.dot_product(UNIT_BYTES // len(terms), tile.lanes):
        order = dot.order(tile.vectors)
    return shuffle(terms, [term * tile.width + min(lane, tile.width - 1) for lane, term in order])


def _as_factors(factor: Type, x: Value) -> Value:
    offset = byte_offset(x.type.element, factor)
    return x.to(factor) ^ offset if offset else x.to(factor)


def convert(
    line: Pointer, source: Pointer, length: Value, conversion: Callable[[Value], Value]
) -> None:
    """The last vector overlaps the one before, so nothing beyond the source is read."""

    def move(place: Value, lanes: int) -> None:
        (line + place).store(conversion((source + place).load(lanes)))

    lanes = target().isa.vector_bytes // line.element.size
    with when(length >= lanes):
        for place in loop(0, length - lanes, lanes):
            move(place, lanes)
        move(length - lanes, lanes)
    with otherwise():
        for place in loop(length):
            move(place, 1)
