"""The packings in which a file may hold a constant."""

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType

_CUT_SHORT = "the compressed data is cut short"


class _Bits:
    """Reads fixed-width unsigned numbers off a stream of bits."""

    def __init__(self, data: Array, *, low_bit_first: bool = False) -> None:
        self._bits = np.unpackbits(data, bitorder="little" if low_bit_first else "big")
        self._low_bit_first = low_bit_first

    def take(self, count: int, width: int) -> Array:
        if count * width > len(self._bits) or width > 32:
            raise FerryError(_CUT_SHORT)
        rows, self._bits = np.split(self._bits, [count * width])
        columns = rows.reshape(count, width).T
        numbers = np.zeros(count, np.int64)
        for column in columns[::-1] if self._low_bit_first else columns:
            numbers = numbers << 1 | column
        return numbers

    def take_signed(self, count: int, width: int) -> Array:
        return self.take(count, width) - (1 << width - 1)

    def take_from_palette(self, count: int, width: int) -> Array:
        """A palette of `width`-bit numbers, and then `count` positions in it."""
        palette = self.take_signed(self.take(1, width).item() or 1 << width, width)
        return look_up(palette, self.take(count, (len(palette) - 1).bit_length()))


def look_up(palette: Array, positions: Array) -> Array:
    if positions.max(initial=0) >= len(palette):
        raise FerryError(f"the compressed data points past its {len(palette)} values")
    return palette.take(positions)


def unpack_bits(data: Array, count: int, width: int) -> Array:
    return _Bits(data, low_bit_first=True).take_signed(count, width)


def decode_indexed(data: Array, count: int, width: int) -> Array:
    return _Bits(data).take_from_palette(count, width)


def decode_sparse(data: Array, count: int, width: int, zero_points: Array) -> Array:
    """Listed values, each after a gap that holds its channel's zero point."""
    bits = _Bits(data)
    gap_width, listed = bits.take(1, 8).item(), bits.take(1, 32).item()
    if listed > count or count % len(zero_points):
        raise FerryError(f"the sparse data does not fit {count} elements")
    values = bits.take_from_palette(listed, width)
    positions = np.cumsum(bits.take(listed, gap_width) + 1) - 1
    if positions.max(initial=0) >= count:
        raise FerryError(f"the sparse data does not fit {count} elements")
    elements = zero_points.repeat(count // len(zero_points))
    elements[positions] = values
    return elements


def decode_fse(data: Array, count: int, value_type: DType) -> Array:
    """Finite state entropy: a header, frequencies, values, and 64-bit words to read backwards."""

    def take(dtype: DType | str, length: int) -> Array:
        nonlocal data
        size = length * np.dtype(dtype).itemsize
        if not 0 <= size <= len(data):
            raise FerryError(_CUT_SHORT)
        items, data = data[:size].view(dtype), data[-(-size // 8) * 8 :]
        return items

    symbol_count, table_log, word_count = take("<u2,<u2,<u4", 1).item()
    frequencies, values = take("<u4", symbol_count), take(value_type, symbol_count)
    words, last_bits = take("<u8", word_count).tolist(), take("u1", 1).item()
    if not words or last_bits > 64 or table_log > 16 or frequencies.sum() != 1 << table_log:
        raise FerryError("the FSE header is damaged")
    symbols, widths, successors = _fse_states(frequencies.astype(np.int64), table_log)

    states = np.empty(count, np.uint16)
    slots = states.data
    buffer, available = words.pop() >> 64 - last_bits, last_bits
    width, base = table_log, 0
    for position in reversed(range(count)):
        if available < width:
            if not words:
                raise FerryError(_CUT_SHORT)
            buffer |= words.pop() << available
            available += 64
        slots[position] = state = base + (buffer & (1 << width) - 1)
        buffer >>= width
        available -= width
        width, base = widths[state], successors[state]
    return values.take(symbols).take(states)


def _fse_states(frequencies: Array, table_log: int) -> tuple[Array, list[int], list[int]]:
    """For each state: its symbol, how many bits to read, and the state to which they are added."""
    size = 1 << table_log
    order = np.arange(size)
    places = order * (size // 2 + size // 8 + 3) % size
    symbols = np.zeros(size, np.int64)
    symbols[places] = np.arange(len(frequencies)).repeat(frequencies)
    if not np.array_equal(np.bincount(symbols, minlength=len(frequencies)), frequencies):
        raise FerryError("the FSE header is damaged")
    # The states of a symbol with frequency f are numbered f, f + 1, ... 2f - 1.
    numbers = np.empty(size, np.int64)
    firsts = np.cumsum(frequencies) - frequencies
    numbers[np.argsort(symbols, kind="stable")] = order + (frequencies - firsts).repeat(frequencies)
    widths = table_log + 1 - np.frexp(numbers)[1]
    return symbols, widths.tolist(), ((numbers << widths) - size).tolist()
