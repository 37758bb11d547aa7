"""SortedSlice. Variant: the element type. Parameters: the axis, and whether to descend.

Each row becomes keys. Histograms of them drop what lies outside the wanted places, and what is
left is sorted: a few keys by counting the smaller ones, more by radix.
"""

from onnx_ferry.ops.compiler.control import break_, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.intrinsics import bit_length, ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, i32, i64, signed
from onnx_ferry.ops.compiler.values import Index, Value, constant, select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.keys import key_of, key_type
from onnx_ferry.ops.kernels.sorting import Items, pending_words, sort_items

_MAX_LENGTH = 2**31 - 1
_TASK_ITEMS = 1 << 13
_DIGIT_BITS = 10
_COUNTED_VECTORS = 12
"""Up to here, comparing every pair of keys beats the radix sort."""
_FEW = 40
"""And up to so many keys, it beats another histogram."""


@entry_point
def main(call: Call, element: Type) -> None:
    x, *scalars = map(call.input, range(3))
    call.require((scalars[0].rank == 0) & (scalars[1].rank == 0), "start and count must be scalars")
    start, count = (scalar.data.view(i64)[0] for scalar in scalars)
    axis, word = call.axis(call.parameters[0], x.rank), key_type(element)
    length, inner = x.shape[axis], x.size(axis + 1)
    call.require(length <= _MAX_LENGTH, "sorts at most {} elements, got {}", _MAX_LENGTH, length)
    inside = (start >= 0) & (count >= 0) & (count <= length - start)
    call.require(inside, "{} places from {} on are out of range for {}", count, start, length)
    shape = x.resized(axis, count)
    values, indices = (call.output(i, shape, x.rank).view(t) for i, t in enumerate((element, i64)))
    rows = select(count > 0, x.size(0, axis) * inner, 0)
    flip = (-call.parameters[1]).to(word)

    for first, end in call.parallel_ranges(rows, ceil_div(_TASK_ITEMS, maximum(length, 1))):
        room = length + _lanes(word)
        *parts, memory = call.local(*[room * word.size, room * 4] * 2, pending_words(length) * 8)
        items, spare = (Items(parts[i].view(word), parts[i + 1].view(i32)) for i in (0, 2))
        for row in loop(first, end):
            outer, offset = divmod(row, inner)
            source = x.data.view(element) + (outer * length * inner + offset)

            def load(stride: Index) -> None:
                for index in loop(length, widen=isinstance(stride, int)):
                    items.keys[index] = key_of(source[index * stride]) ^ flip
                    items.numbers[index] = index.to(i32)

            with when(inner == 1):
                load(1)
            with otherwise():
                load(inner)
            chosen = _select(items, spare, memory.view(i64), length, start, count)
            for place in loop(count):
                index, goal = chosen[place].to(i64), (outer * count + place) * inner + offset
                values[goal], indices[goal] = source[index * inner], index


def _select(
    items: Items, spare: Items, memory: Pointer, length: Value, start: Value, count: Value
) -> Pointer:
    """The numbers of the `count` items from place `start` on."""
    left, skipped = variable(length), variable(start)
    with while_(lambda: (left > _FEW) & (left > 2 * count)):
        before = left.get()
        _narrow(items, left, skipped, count)
        with when(left > before - before // 8):
            break_()
    is_short = left <= _COUNTED_VECTORS * _lanes(items.keys.element)
    with when(is_short):
        _sort_by_counting(items, spare.numbers, left)
    with otherwise():
        sort_items(items, spare, memory, left)
    return Pointer(select(is_short, spare.numbers.address, items.numbers.address), i32) + skipped


def _narrow(items: Items, left: Value, skipped: Value, count: Value) -> None:
    """Keep, in their order, the items of the buckets that hold the wanted places."""
    keys, word, sizes = items.keys, items.keys.element, stack(i32, 1 << _DIGIT_BITS)
    least, largest = variable(keys[0]), variable(keys[0])
    for index in loop(left, widen=True):
        least.set(minimum(least, keys[index]))
        largest.set(maximum(largest, keys[index]))
    width = minimum(bit_length(left) - 1, _DIGIT_BITS)
    shift = maximum(bit_length(largest - least).to(i64) - width, 0).to(word)

    def digit_at(index: Value) -> Value:
        return ((keys[index] - least) >> shift).to(i64)

    clear(sizes, 1 << width)
    for index in loop(left):
        sizes[digit_at(index)] += 1
    low = variable(0)
    with while_(lambda: sizes[low].to(i64) <= skipped):
        skipped -= sizes[low].to(i64)
        low += 1
    high, covered = variable(low), variable(0)
    with while_(lambda: covered < skipped + count):
        covered += sizes[high].to(i64)
        high += 1
    kept, span = variable(0), (high - low).to(word)
    for index in loop(left):
        is_kept = (digit_at(index) - low).to(word) < span
        items.put(kept, items, index)
        kept += is_kept.to(i64)
    left.set(kept)


def _sort_by_counting(items: Items, ordered: Pointer, count: Value) -> None:
    """An item's place is the number of those that come before it."""
    word = signed(items.keys.element.size)  # Vectors compare signed integers faster.
    keys, lanes, sign = items.keys.view(word), _lanes(word), word.limits[0]
    places = stack(word, lanes)
    for first in loop(0, count, lanes):
        own, own_numbers = (keys + first).load(lanes) ^ sign, constant(range(lanes), word)
        before = variable(0, word * lanes)
        end = minimum(first + lanes, count)
        for other in loop(first):
            before += (keys[other] ^ sign <= own).to(word)
        for other in loop(first, end):
            key, is_earlier = keys[other] ^ sign, (other - first).to(word) < own_numbers
            before += ((key < own) | ((key == own) & is_earlier)).to(word)
        for other in loop(end, count):
            before += (keys[other] ^ sign < own).to(word)
        places.store(before)
        for index in loop(first, end):
            ordered[places[index - first]] = items.numbers[index]


def _lanes(word: Type) -> int:
    return target().isa.vector_bytes // word.size
