"""The layers that have kernels, as they are known at bind time."""

import math
from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, TensorType, static
from onnx_ferry.ops.compiler.types import Type, f32, i16, i32
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.geometry import Geometry, Pair, likely_shape
from onnx_ferry.ops.kernels.layers.tiling import (
    MOST_PATCH_BYTES,
    WIDEST_BLOCK,
    block_width,
    choose_patch,
    choose_tile,
)
from onnx_ferry.ops.kernels.layers.variants import (
    COLUMN,
    POOLING,
    PRODUCT,
    RESIZING,
    UNIT_BYTES,
    Arithmetic,
    Epilogue,
    Pooling,
    needs_parts,
    parameters,
    with_tiles,
)

MOST_TERMS: Final = MOST_PATCH_BYTES // (4 * WIDEST_BLOCK)
"""Of a `Product`, which packs a block of its second factor as a patch."""
_MANY_ROWS: Final = 256


@dataclass(frozen=True)
class Pool:
    x: TensorType
    reduction: Literal["max", "mean"]
    window: Geometry
    keeps_axes: bool = True
    input_zero: int = 0
    output_zero: int = 0
    counts_padding: bool = False
    takes_small_images: bool = False
    """Whether, as in onnxruntime, an image smaller than the window gives one result or none."""

    @property
    def held_as(self) -> Type:
        return Type.of(self.x.dtype)

    @property
    def work(self) -> int:
        return math.prod(likely_shape(self.x))

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        shape = likely_shape(self.x)
        lane_bytes = self.x.dtype.itemsize if self.reduction == "max" else UNIT_BYTES
        image = static(self.x.shape and self.x.shape[1:-1])
        area = math.prod(self.window.kernel) or (math.prod(image) if image else math.inf)
        in_parts = self.reduction == "mean" and needs_parts(self.held_as, area)
        width = block_width(shape[-1], lane_bytes)
        variant = Pooling(self.held_as, self.reduction, width, in_parts, epilogue)
        settings = parameters(
            POOLING,
            epilogue,
            **self.window.settings(),
            rank=len(shape),
            channels=shape[-1],
            keeps_axes=self.keeps_axes,
            counts_padding=self.counts_padding,
            takes_small_images=self.takes_small_images,
            input_zero=self.input_zero,
            output_zero=self.output_zero,
        )
        return launch("layers.pool", (variant,), *settings), []


@dataclass(frozen=True)
class Taps:
    """For each new pixel of an axis, one old pixel to copy or two to blend."""

    neighbours: Array
    shares: Array

    @staticmethod
    def copying(pixels: Array) -> "Taps":
        return Taps(pixels[:, None], np.ones((len(pixels), 1), np.int32))

    @staticmethod
    def between(positions: Array, size: int) -> "Taps":
        inside = np.clip(positions, 0, size - 1)
        near = inside.astype(np.int64)
        far, share = np.minimum(near + 1, size - 1), (inside - near).astype(np.float32)
        share[near == far] = 0.5  # As in onnxruntime, so an infinity at the edge stays one.
        return Taps(np.stack([near, far], 1), np.stack([1 - share, share], 1))


@dataclass(frozen=True)
class Resize:
    x: TensorType
    """Of float32 or int32, with a fixed image."""
    axes: tuple[Taps, Taps]

    @property
    def held_as(self) -> Type:
        return Type.of(self.x.dtype)

    @property
    def work(self) -> int:
        batch, *_, channels = likely_shape(self.x)
        return batch * channels * math.prod(len(taps.shares) for taps in self.axes)

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        _, height, width, channels = likely_shape(self.x)
        counts = tuple(taps.shares.shape[1] for taps in self.axes)
        variant = self.held_as, counts, block_width(channels, UNIT_BYTES), epilogue
        settings = parameters(RESIZING, epilogue, height=height, width=width, channels=channels)
        tables = [
            table
            for taps in self.axes
            for table in (taps.neighbours.astype(np.int64), taps.shares.astype(self.x.dtype))
        ]
        return launch("layers.resize", variant, *settings), tables


@dataclass(frozen=True)
class Repeat:
    """A nearest resize by whole factors, of an image of any size."""

    x: TensorType
    factors: Pair

    @property
    def held_as(self) -> Type:
        return Type.of(self.x.dtype)

    @property
    def work(self) -> int:
        return math.prod((*likely_shape(self.x), *self.factors))

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        channels, (height, width) = likely_shape(self.x)[-1], self.factors
        variant = self.held_as, block_width(channels, self.held_as.size), epilogue
        settings = parameters(RESIZING, epilogue, height=height, width=width, channels=channels)
        return launch("layers.upsample", variant, *settings), []


@dataclass(frozen=True)
class Product:
    """`(a - a_zero) @ (b - b_zero)`, of one rank. Floats have fixed sizes, and bytes any."""

    a: TensorType
    b: TensorType
    a_zero: int = 0
    b_zero: int = 0

    @property
    def held_as(self) -> Type:
        return f32 if self.a.dtype.kind == "f" else i32

    @property
    def work(self) -> int:
        return math.prod(likely_shape(self.a)) * likely_shape(self.b)[-1]

    def launch(self, epilogue: Epilogue) -> tuple[Launch, list[Array]]:
        (rows, terms), columns = likely_shape(self.a)[-2:], likely_shape(self.b)[-1]
        is_open = [
            not isinstance((x.shape or ())[axis], int) for x, axis in ((self.a, -2), (self.b, -1))
        ]
        rows, factor = _MANY_ROWS if is_open[0] else rows, f32 if self.held_as == f32 else i16
        tile = choose_tile(columns, rows, factor == f32)
        _, job_rows = choose_patch((1, rows), (1, 1), (1, 1), terms * factor.size, tile.rows, 0)
        settings = parameters(
            PRODUCT,
            epilogue,
            columns=-1 if is_open[1] else columns,
            a_zero=self.a_zero,
            b_zero=self.b_zero,
            job_rows=job_rows,
        )
        variant = Type.of(self.a.dtype), Type.of(self.b.dtype), factor, tile
        arithmetics = [
            Arithmetic(factor, factor, self.held_as, x, in_parts=needs_parts(factor, terms))
            for x in [tile, COLUMN][: 1 + is_open[1]]
        ]
        return with_tiles(launch("layers.multiply", variant, *settings), arithmetics, epilogue), []


AnyLayer: TypeAlias = Convolution | Pool | Resize | Repeat | Product
"""Each has the type that its results are `held_as`, its likely `work` in products or elements, and
a `launch` with the constants that follow its tensors."""
