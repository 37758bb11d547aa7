"""Copying runs of bytes whose length is known only at run time, without a call for short ones."""

from onnx_ferry.ops.kernels.host import CACHE_LINE
from onnx_ferry.ops.kernels.machine import inlined, memcpy, prefetch, stream_line

STREAMING_BYTES = 12 << 20
"""An output this large won't stay in the cache, so its lines are better written unread."""


@inlined
def copy_ends(target: int, source: int, size: int, width: int) -> None:
    """Copy `width` to `2 * width` bytes as two moves of the constant `width`, which may overlap."""
    memcpy(target, source, width)
    memcpy(target + size - width, source + size - width, width)


@inlined
def copy(target: int, source: int, size: int) -> None:
    if size > 64:
        for offset in range(0, size - 64, 64):
            memcpy(target + offset, source + offset, 64)
        memcpy(target + size - 64, source + size - 64, 64)
    elif size >= 32:
        copy_ends(target, source, size, 32)
    elif size >= 16:
        copy_ends(target, source, size, 16)
    elif size >= 8:
        copy_ends(target, source, size, 8)
    elif size >= 4:
        copy_ends(target, source, size, 4)
    elif size >= 2:
        copy_ends(target, source, size, 2)
    elif size:
        memcpy(target, source, 1)


@inlined
def store(target: int, source: int, size: int, streaming: bool) -> None:
    """`copy`; if `streaming`, whole cache lines bypass the cache, and the task must `fence`."""
    if not streaming or size < 2 * CACHE_LINE:
        copy(target, source, size)
        return
    head = -target & (CACHE_LINE - 1)
    tail = head + ((size - head) & -CACHE_LINE)
    copy(target, source, head)
    for offset in range(head, tail, CACHE_LINE):
        stream_line(target + offset, source + offset)
    copy(target + tail, source + tail, size - tail)


@inlined
def prefetch_run(source: int, size: int) -> None:
    for line in range(source & -CACHE_LINE, source + size, CACHE_LINE):
        prefetch(line)
