"""What a layer's kernel is compiled for, and what it is told as it runs.

A kernel's parameters are its record of settings, then its epilogue's scalars. Its inputs are its
own, then its epilogue's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal

import numpy as np

from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch, words
from onnx_ferry.ops.kernels.programs import Operand, Program, Step

UNIT_BYTES: Final = 4
"""A lane of sums takes one *unit* of each factor at a step: a float, two int16 or four bytes."""
MOST_PATCH_PIXELS: Final = 512
MOST_ROWS: Final = 8
PART_TERMS: Final = 256
"""A long sum of floats is made in parts of about so many terms, so as to lose fewer digits."""

_EPILOGUE: Final = ("tensors", "narrow")
"""How many "tensor" operands it has, and a bit for each that is narrow."""
IMAGE: Final = (
    *_EPILOGUE,
    "rank",  # 0 for a matrix product, whose pixels are all the axes but the last.
    "channels",
    "same_padding",
    *(f"{name}_{axis}" for axis in "yx" for name in ("span", "stride", "before", "after")),
)
"""A span of 0 is the whole axis."""

CONVOLUTION: Final = words(
    *IMAGE,
    "outputs",
    "fill",  # The input's zero point.
    "patch_height",  # In pixels of the output.
    "patch_width",
    "patch_channels",
    "row_step",  # How many rows of the image lie between those of a patch,
    "pair_step",  # and between the terms of a depthwise unit.
    "window_rows",  # How many rows of a patch a window spans.
    "run_units",
    "tile_rows",
    "pixel_steps",  # The cost of one block of a pixel.
)
BLOCK: Final = words(
    "input",  # Its first channels.
    "output",
    "row",  # With a spread: where its weights start in a window,
    "column",
    "y",  # and which pixel of the spread it gives.
    "x",
)
POOLING: Final = words(
    *IMAGE, "keeps_axes", "counts_padding", "takes_small_images", "input_zero", "output_zero"
)
RESIZING: Final = words(*_EPILOGUE, "height", "width", "channels")
"""The first two are the input's sizes, or how often each pixel is repeated."""
PRODUCT: Final = words(*_EPILOGUE, "columns", "a_zero", "b_zero", "job_rows")
"""-1 columns are any number."""


@dataclass(frozen=True)
class Epilogue:
    """What becomes of a layer's results before they are stored."""

    program: Program
    narrow: tuple[int, ...] = ()
    """The "tensor" operands that have fewer channels than the layer. Zeros stand for the rest."""

    @property
    def inputs(self) -> list[int]:
        """The operands that are inputs of the kernel, in their order there."""
        return self._of_kind("tensor") + self._of_kind("channel", "row", "single", "table")

    def settings(self) -> dict[str, int]:
        tensors = self._of_kind("tensor")
        return {"tensors": len(tensors), "narrow": sum(1 << tensors.index(x) for x in self.narrow)}

    def _of_kind(self, *kinds: str) -> list[int]:
        return [i for i, operand in enumerate(self.program.operands) if operand.kind in kinds]


def unchanged(type: Type) -> Epilogue:
    return Epilogue(Program((Operand("source", type),), (Step("operand", type, ()),), (0,)))


def parameters(layout: np.dtype[np.void], epilogue: Epilogue, **settings: int) -> list[int]:
    settings |= epilogue.settings()
    return [settings[name] for name in layout.names or ()]


@dataclass(frozen=True)
class Tile:
    """The sums that are held in registers: `vectors` of `lanes` channels, for `rows` pixels."""

    rows: int
    vectors: int
    lanes: int
    width: int
    """How many of those channels there are. Fewer than a vector's, if the layer has no more."""


COLUMN: Final = Tile(MOST_ROWS, 1, 4, 1)


@dataclass(frozen=True)
class Arithmetic:
    factor: Type
    """What a patch holds: `f32`, `i16`, or bytes."""
    weight: Type
    """As packed. Bytes are widened as they are loaded, if the factors are wider."""
    sums: Type
    """With `i64`, the lanes are emptied after each run."""
    tile: Tile
    depthwise: bool = False
    """Whether each lane has a unit of its own, or else all share one."""
    in_parts: bool = False
    """Whether the lanes are emptied after `PART_TERMS`."""
    pair_units: int = 0
    """With a `PairProduct`, how many units a step adds up in int16."""
    prefetches: bool = False
    """Whether a block fetches the next one's weights."""
    has_short_tiles: bool = False
    """Whether the last pixels get a tile of fewer rows."""
    has_outliers: bool = False
    """Whether some weights are too large for their type."""
    lane_units: int = 0
    """How many units of a pixel a step loads together, to multiply by lane."""
    side: int = 1
    """That of its `DotProduct`."""

    @property
    def has_extra_steps(self) -> bool:
        """Whether steps with large weights are cut into shares. See `packing.panels`."""
        return self.has_outliers or self.pair_units > 0

    @property
    def step_units(self) -> int:
        return self.pair_units or self.lane_units or 1

    @property
    def loaded_units(self) -> int:
        """A power of two, so a step may read a unit beyond its run."""
        return 1 << (self.step_units - 1).bit_length()

    @property
    def step_terms(self) -> int:
        return self.step_units * UNIT_BYTES // self.factor.size


@dataclass(frozen=True)
class Patching:
    source: Type
    factor: Type
    depthwise: Tile | None
    """Its tile, whose channels are then all that a patch holds."""
    in_place: bool
    spread: tuple[int, int]
    is_fill_fed: bool


@dataclass(frozen=True)
class Pooling:
    source: Type
    reduction: Literal["max", "mean"]
    width: int
    in_parts: bool
    epilogue: Epilogue


def needs_parts(sums: Type, terms: float) -> bool:
    return sums.kind == "f" and terms >= 2 * PART_TERMS


def byte_offset(source: Type, factor: Type) -> int:
    """What is added to bytes of one sign, for a dot product that wants the other."""
    return factor.limits[0] - source.limits[0] if factor.size == 1 else 0


def with_tiles(kernel: Launch, arithmetics: Sequence[Arithmetic], epilogue: Epilogue) -> Launch:
    callees = (launch("layers.tiles", (x, epilogue)).kernel for x in arithmetics)
    return replace(kernel, callees=(*callees, *kernel.callees))
