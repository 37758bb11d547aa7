"""Copying runs of bytes whose length is known only at run time, without a call for short ones."""

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, memcpy, prefetch, stream_line
from onnx_ferry.ops.compiler.values import Index, Value

STREAMING_BYTES = 12 << 20
"""An output this large won't stay in the cache, so its lines are better written unread."""


def copy(target: Pointer, source: Pointer, size: Value) -> None:
    """Moves of a constant width, of which the last may overlap the one before."""
    with when(size > 64):
        for offset in loop(0, size - 64, 64):
            memcpy(target + offset, source + offset, 64)
        memcpy(target + (size - 64), source + (size - 64), 64)
    for width in (32, 16, 8, 4, 2):
        with otherwise(size >= width):
            memcpy(target, source, width)
            memcpy(target + (size - width), source + (size - width), width)
    with otherwise(size == 1):
        memcpy(target, source, 1)


def store(target: Pointer, source: Pointer, size: Value, streaming: Value) -> None:
    """`copy`; if `streaming`, whole cache lines bypass the cache, and the task must `fence`."""
    with when(streaming & (size >= 2 * CACHE_LINE)):
        _stream(target, source, size)
    with otherwise():
        copy(target, source, size)


def prefetch_run(source: Pointer, size: Index) -> None:
    for line in loop(source.word & -CACHE_LINE, source.word + size, CACHE_LINE):
        prefetch(Pointer.at(line))


def _stream(target: Pointer, source: Pointer, size: Value) -> None:
    head = -target.word & (CACHE_LINE - 1)
    tail = head + ((size - head) & -CACHE_LINE)
    with when(head != 0):
        _copy_edge(target, source, head)
    for offset in loop(head, tail, CACHE_LINE):
        stream_line(target + offset, source + offset)
    with when(tail != size):
        _copy_edge(target + tail, source + tail, size - tail)


_copy_edge = subroutine(copy)
