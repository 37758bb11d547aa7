"""Kernels on arrays that touch a page which nothing may read or write."""

import ctypes
import mmap

import numpy as np

from onnx_ferry.ops.kernels import arrays
from onnx_ferry.ops.kernels.abi import CALL, TENSOR

_PROT_NONE = 0


def guarded(size, at_end):
    """Bytes that end, or else begin, at such a page."""
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + pages):
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), _PROT_NONE) == 0
    start = mmap.PAGESIZE + (pages - size if at_end else 0)
    return memory[start:][:size] if size else memory[start : start + 1]


def guard_kernels(monkeypatch, at_end):
    """From now on, calls on arrays give kernels guarded inputs, outputs and scratch memory."""
    callback = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)

    def run(address):
        def call_guarded(call_address):
            call, blocks = _view(call_address, CALL, 1), []
            count = int(call["input_count"][0] + call["output_count"][0])
            tensors = _view(int(call["inputs"][0]), TENSOR, count)
            originals = [_view(int(x), np.uint8, sizes[int(x)]) for x in tensors["data"]]
            copies = [guarded(x.size, at_end) for x in originals]
            for copy, original in zip(copies, originals, strict=True):
                copy[: original.size] = original
            tensors["data"] = [copy.ctypes.data for copy in copies]

            @callback
            def reallocate(_, old, size):
                blocks.append(guarded(size, at_end))
                return blocks[-1].ctypes.data

            call["reallocate"] = ctypes.cast(reallocate, ctypes.c_void_p).value
            entry(address)(call_address)
            for index in range(int(call["input_count"][0]), count):
                originals[index][:] = copies[index][: originals[index].size]

        return call_guarded

    def run_kernel(launch, inputs, outputs):
        inputs = [np.array(x, order="C") for x in inputs]
        sizes.update({x.ctypes.data: x.nbytes for x in (*inputs, *outputs)})
        run_unguarded(launch, inputs, outputs)

    sizes, entry, run_unguarded = {}, arrays.Entry, arrays.run_kernel
    monkeypatch.setattr(arrays, "Entry", run)
    monkeypatch.setattr(arrays, "run_kernel", run_kernel)


def _view(address, dtype, count):
    size = np.dtype(dtype).itemsize * count
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)
