"""What a kernel that has products hands to its callee, `tiles`."""

from typing import Final

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import call_void
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, constant, select
from onnx_ferry.ops.kernels.abi import words
from onnx_ferry.ops.kernels.host import Tensor
from onnx_ferry.ops.kernels.layers.tiling import TASK_STEPS
from onnx_ferry.ops.kernels.layers.variants import MOST_PATCH_PIXELS, MOST_ROWS

_ENOUGH_JOBS: Final = 8

JOB: Final = words(
    "output",  # An OUTPUT.
    "runs",  # The stretches of units that make up a window: their offsets in it, in bytes.
    "run_count",
    "run_units",
    "pixels",
    "sources",  # Where each pixel's window starts in the patch, in bytes,
    "targets",  # and which pixel of the output it is.
    "patch",
    "panel",  # A block's initial sums, then its weights.
    "panel_bytes",  # The next block's follows it.
    "channel",  # Its first.
)


def panels_in(weights: Tensor) -> tuple[Pointer, Value]:
    """The first panel, and the bytes of each, whether or not they are lent."""
    is_lent = weights.rank == 1
    first = select(is_lent, weights.data.view(i64)[0], weights.data.word)
    sizes = select(is_lent, weights.data.word, weights.shape.word)
    return Pointer.at(first), Pointer.at(sizes, i64)[1]


def share_jobs(blocks: Value, patches: Value, steps: Value) -> tuple[Value, Value]:
    """How many blocks a job takes, and how many jobs a task. `steps` is a patch's for one block.

    A job takes all blocks, unless there are too few patches to keep threads busy.
    """
    parts = minimum(ceil_div(_ENOUGH_JOBS, patches), steps * blocks // (4 * TASK_STEPS))
    blocks_per_job = ceil_div(blocks, maximum(parts, 1))
    return blocks_per_job, ceil_div(TASK_STEPS, steps * blocks_per_job)


class Job:
    """One task's `JOB`. Each list repeats its last pixel, for a tile that reaches beyond it."""

    def __init__(
        self, callee: Pointer, output: Record, runs: Pointer, count: Index, units: Value
    ) -> None:
        room = MOST_PATCH_PIXELS + 2 * MOST_ROWS
        self._lists = {name: stack(i64, room) for name in ("sources", "targets")}
        self._callee, self._record = callee, Record.on_stack(JOB).update(**self._lists)
        self._record.update(output=output.start, runs=runs, run_count=count, run_units=units)

    def list_pixels(
        self, name: str, size: tuple[Index, Value], first: Index, down: Index, across: Index
    ) -> None:
        """Fill "sources" or "targets" for a rectangle."""
        (rows, columns), numbers = size, self._lists[name]
        ramp = constant(range(MOST_ROWS), i64) * across
        for row in loop(rows):
            for column in loop(0, columns, MOST_ROWS):
                start = first + row * down + column * across
                (numbers + (row * columns + column)).store(ramp + start)
        last = first + (rows - 1) * down + (columns - 1) * across
        (numbers + rows * columns).store(as_value(last, i64 * MOST_ROWS))
        self._record["pixels"] = rows * columns

    def run_block(self, patch: Pointer, panel: Pointer, channel: Value, size: Index = 0) -> None:
        self._record.update(patch=patch, panel=panel, channel=channel, panel_bytes=size)
        call_void(self._callee, self._record.start)
