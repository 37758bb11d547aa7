"""Encoders for the packings of a `.ms` file's constants. Bits are text, for clarity."""

import struct

import numpy as np


def _bits(numbers, width):
    return "".join(f"{number:0{width}b}" for number in np.ravel(numbers).tolist()) if width else ""


def _bytes(bits, order="big"):
    return np.packbits([bit == "1" for bit in bits], bitorder=order).tobytes()


def pack_bits(q, width):
    fields = [_bits(number + 2 ** (width - 1), width)[::-1] for number in q.ravel().tolist()]
    data = _bytes("".join(fields), "little")
    return data + bytes(-len(data) % q.itemsize)


def _with_palette(q, width):
    palette, positions = np.unique(q.astype(int), return_inverse=True)
    header = _bits([len(palette) % 2**width, *(palette + 2 ** (width - 1))], width)
    return header + _bits(positions, (len(palette) - 1).bit_length())


def pack_indexed(q, width):
    return _bytes(_with_palette(q, width))


def pack_sparse(q, width, gap_width=6):
    (places,) = np.nonzero(q.ravel())
    header = _bits(gap_width, 8) + _bits(len(places), 32)
    gaps = _bits(np.diff(places, prepend=-1) - 1, gap_width)
    return _bytes(header + _with_palette(q.ravel()[places], width) + gaps)


def pack_fse(array, table_log=9):
    size = 2**table_log
    values, symbols, counts = np.unique(array.ravel(), return_inverse=True, return_counts=True)
    frequencies = counts * (size - len(values)) // counts.sum() + 1
    frequencies[0] += size - frequencies.sum()
    states = [[] for _ in values]
    for turn, symbol in enumerate(np.arange(len(values)).repeat(frequencies)):
        states[symbol].append(turn * (size // 2 + size // 8 + 3) % size)
    state, bits = size, ""
    for symbol in symbols:
        width = 0
        while state >> width >= 2 * frequencies[symbol]:
            width += 1
        bits += _bits(state % 2**width, width)
        state = size + sorted(states[symbol])[(state >> width) - frequencies[symbol]]
    bits += _bits(state - size, table_log)
    words = [int(bits[at : at + 64].ljust(64, "0"), 2) for at in range(0, len(bits), 64)]
    padding = bytes(4 * (len(values) % 2))
    header = struct.pack("<HHI", len(values), table_log, len(words))
    tables = frequencies.astype("<u4").tobytes() + padding + values.tobytes() + padding
    return header + tables + struct.pack(f"<{len(words)}QB", *words, (len(bits) - 1) % 64 + 1)
