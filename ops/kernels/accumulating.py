"""Combining rows into the rows that their ids name, always in the order in which they come.

Each task owns a range of target rows, so no two threads meet, and no sum depends on their number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, minimum, wrapped
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, prefetch, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, i64, u64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call

Combine = Callable[[Value, Value], Value]
"""The new target from the old one and an update."""

_BLOCK = 1024
"""Ids are skipped or taken in blocks of this many."""
_ID_COST = 24
"""What passing over an id costs a task, in bytes combined."""
_AHEAD = 8
_AHEAD_BYTES = 4096


@dataclass(frozen=True)
class Rows:
    """`batches` times: `length` ids, with a row of `source` each, for `count` rows of `target`."""

    target: Pointer
    source: Pointer
    ids: Pointer
    batches: Value
    length: Value
    count: Value
    width: Value
    stride: Value
    """From one row of `source` to the next."""
    wrap: Value
    """What is added to a negative id."""
    tallies: Pointer | None = None
    """For each row of `target`, how many went into it."""

    def id_at(self, place: Value) -> Value:
        return wrapped(self.ids[place], self.wrap)


def pieces(width: Index, element: Type) -> Iterator[tuple[Value, int]]:
    """The start and lanes of vectors that cover a row. A masked store would stall the next load."""
    if isinstance(width, int):
        yield as_value(0), width
        return
    lanes = target().isa.vector_bytes // element.size
    for start in loop(0, width & -lanes, lanes):
        yield start, lanes
    while lanes := lanes // 2:
        with when(width & lanes != 0):
            yield width & -2 * lanes, lanes


def accumulate(
    call: Call,
    rows: Rows,
    combine: Combine,
    begin: Callable[[Value, Value], None],
    finish: Callable[[Value, Value], None] = lambda first, end: None,
) -> None:
    """`begin` and `finish` get each range of target rows, before and after it is combined into."""
    blocks = ceil_div(rows.length, _BLOCK)
    least, largest = _bounds(call, rows, blocks)
    share = _share(rows, least, largest, blocks)
    parts = ceil_div(rows.count, share)
    cost = (rows.length + rows.count) * rows.width * rows.source.element.size + 1
    step = ceil_div(TASK_BYTES // 2 * parts + 1, cost)
    for first_task, end_task in call.parallel_ranges(rows.batches * parts, step):
        for task in loop(first_task, end_task):
            batch, part = divmod(task, parts)
            low, high = part * share, minimum((part + 1) * share, rows.count)
            begin(batch * rows.count + low, batch * rows.count + high)
            for block in loop(blocks):
                lowest, highest = least[batch * blocks + block], largest[batch * blocks + block]
                with when((highest >= low) & (lowest < high)):
                    _take_block(rows, combine, batch, block, (low, high), (lowest, highest))
            finish(batch * rows.count + low, batch * rows.count + high)


def _bounds(call: Call, rows: Rows, blocks: Value) -> tuple[Pointer, Pointer]:
    """The least and largest id of each block, or an error for one that is out of range."""
    total = rows.batches * blocks
    least, largest = call.scratch(i64, total), call.scratch(i64, total)
    for first, end in call.parallel_ranges(total, TASK_BYTES // 4 // _BLOCK):
        for number in loop(first, end):
            batch, block = divmod(number, blocks)
            low, high = variable(i64.limits[1]), variable(i64.limits[0])
            for place in loop(*_span(rows, batch, block), widen=True):
                low.set(minimum(low, rows.id_at(place)))
                high.set(maximum(high, rows.id_at(place)))
            least[number], largest[number] = low, high
    for number in loop(total):
        with when((least[number] < 0) | (largest[number] >= rows.count)):
            for place in loop(*_span(rows, *divmod(number, blocks))):
                call.require_index(rows.ids[place], rows.wrap, rows.count, place)
    return least, largest


def _span(rows: Rows, batch: Value, block: Value) -> tuple[Value, Value]:
    start = batch * rows.length
    return start + block * _BLOCK, start + minimum((block + 1) * _BLOCK, rows.length)


def _share(rows: Rows, least: Pointer, largest: Pointer, blocks: Value) -> Value:
    """The target rows for one task. Every task passes over all the ids that aren't in order."""
    spanned = variable(0)
    for number in loop(rows.batches * blocks):
        spanned += largest[number] - least[number]
    row_bytes = rows.width * rows.source.element.size
    combined, filled = rows.length * (row_bytes + _ID_COST), rows.count * row_bytes
    is_ordered = spanned <= 2 * rows.count * rows.batches
    # Otherwise a second task pays only for rows of a cache line, or where filling is the work.
    # More pay only for rows of about a page, since each task then skips most of the memory.
    scattered = select(row_bytes < CACHE_LINE, 1, minimum(2 + row_bytes // 2048 * 2, 8))
    scattered = select(rows.batches > 1, 1, maximum(scattered, filled // (8 * combined + 1)))
    most = select(is_ordered, 64, scattered)
    tasks = clamp((combined + filled) // (2 * TASK_BYTES), 1, most)
    return maximum(ceil_div(rows.count, tasks), 1)


@subroutine
def _take_block(
    rows: Rows,
    combine: Combine,
    batch: Value,
    block: Value,
    owned: tuple[Value, Value],
    bounds: tuple[Value, Value],
) -> None:
    """Combine the rows of one block whose ids, which have these `bounds`, are `owned`."""
    (low, high), (lowest, highest) = owned, bounds
    start, end = _span(rows, batch, block)
    base, element = batch * rows.count, rows.source.element

    def take(place: Value, width: Index, coming: Value | None = None) -> None:
        number = base + rows.id_at(place)
        into, update = rows.target + number * width, rows.source + place * rows.stride
        for offset, lanes in pieces(width, element):
            if coming is not None:  # A task skips rows, which the processor can't foresee.
                prefetch(rows.source + (coming * rows.stride + offset))
            old, new = (into + offset).load(lanes), (update + offset).load(lanes)
            (into + offset).store(combine(old, new))
        if rows.tallies is not None:
            rows.tallies[number] += 1

    places, found = stack(i64, _BLOCK + _AHEAD), variable(0)
    row_bytes = rows.width * element.size
    rows_ahead = clamp(_AHEAD_BYTES // (row_bytes + 1), 1, _AHEAD)
    is_direct = (lowest >= low) & (highest < high) & (row_bytes <= CACHE_LINE)
    with when(~is_direct):
        for place in loop(start, end):  # A branch here would be a coin toss.
            places[found] = place
            found += ((rows.id_at(place) - low).to(u64) < (high - low).to(u64)).to(i64)
        for extra in range(_AHEAD):
            places[found + extra] = start

    def take_all(width: Index) -> None:
        with when(is_direct):
            for place in loop(start, end):
                take(place, width)
        with otherwise():
            for index in loop(found):
                ahead = places[index + _AHEAD]
                line = CACHE_LINE // element.size
                for offset in loop(0, minimum(width, 4 * line), line):
                    prefetch(rows.source + (ahead * rows.stride + offset))
                    prefetch(rows.target + ((base + rows.id_at(ahead)) * width + offset))
                coming = None if isinstance(width, int) else places[index + rows_ahead]
                take(places[index], width, coming)

    for width in cases(rows.width, (1, 2, 3, 4, 8, 16)):
        with when(lowest == highest):  # Through memory, each row would wait for the one before.
            into = rows.target + (base + lowest) * width
            total = variable(into.load(width))
            for place in loop(start, end):
                total.set(combine(total.get(), (rows.source + place * rows.stride).load(width)))
            into.store(total.get())
            if rows.tallies is not None:
                rows.tallies[base + lowest] += end - start
        with otherwise():
            take_all(width)
    with otherwise():
        take_all(rows.width)
