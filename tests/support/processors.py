"""Running on this processor the kernels that are made for another."""

import platform
from dataclasses import dataclass, replace
from functools import cache

from onnx_ferry.ops.compiler.code import Compiled
from onnx_ferry.ops.compiler.codegen import compile_module, stage_entry
from onnx_ferry.ops.compiler.processor import Processor, default_processor
from onnx_ferry.ops.compiler.types import i8, i16, i32, u8

IS_X86 = platform.machine() in ("x86_64", "AMD64")
_FEATURES = ("avx2", "avxvnni", "avx512bw", "avx512vl", "avx512vnni")


@dataclass(frozen=True)
class Pretended(Processor):
    """Has the features of its name, so it gets that one's tiles and packing; but the code is for
    this processor. With the name "generic", it is no x86 at all."""

    @property
    def is_x86(self):
        return self.name != "generic"

    def has(self, feature):
        return self.is_x86 and Processor.named(self.name).has(feature)

    def checked(self):
        return self

    def machine(self):
        return default_processor().machine()


def runnable(name):
    """The processor itself if this one has all its instructions, or else a pretence of it."""
    if name != "generic":
        named = Processor.named(name)
        if all(default_processor().has(x) for x in _FEATURES if named.has(x)):
            return named
    return Pretended(default_processor().triple, name)


def by_definition(name, result, *operands):
    """In place of `intrinsic`: a product of units, as Intel's manual defines it."""
    *start, x, y = operands
    left, right = (u8, i8) if "vpdpbusd" in name else (i16, i16)
    terms = 4 // left.size
    x, y = x.view(left * (terms * result.lanes)), y.view(right * (terms * result.lanes))
    return sum((x[term::terms].to(i32) * y[term::terms].to(i32) for term in range(terms)), *start)


def compiled_for(launch, processor):
    if processor == default_processor():
        return launch
    kernel, *callees = (_compile(code, processor) for code in launch.codes)
    return replace(launch, kernel=kernel, callees=tuple(callees))


@cache
def _compile(code, processor):
    """Under a symbol of its own, since the loader knows code by that."""
    object_code = compile_module(lambda: stage_entry(_Renamed(code, processor)), processor)
    return Compiled(_Renamed(code, processor).symbol, object_code)


class _Renamed:
    def __init__(self, code, processor):
        self.module, self.variant = code.module, code.variant
        self.symbol = f"{code.symbol}_{processor.name.replace('-', '_')}"
