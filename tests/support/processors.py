"""Running on this processor the kernels that are made for another."""

import copy
import platform
from dataclasses import dataclass, replace
from functools import cache, cached_property

from onnx_ferry.ops.compiler.code import Compiled
from onnx_ferry.ops.compiler.codegen import compile_module, stage_entry
from onnx_ferry.ops.compiler.intrinsics import clamp
from onnx_ferry.ops.compiler.isa import generic
from onnx_ferry.ops.compiler.processor import Processor, default_processor
from onnx_ferry.ops.compiler.types import i8, i16, i32, u8
from onnx_ferry.ops.compiler.values import shuffle

IS_X86 = platform.machine() in ("x86_64", "AMD64")


@dataclass(frozen=True)
class Pretended(Processor):
    """Has the instruction set of its name, so it gets that one's tiles and packing; but the code is
    for this processor. "generic" has no file in `isa`."""

    @cached_property
    def isa(self):
        if self.name == "generic":
            isa = generic.InstructionSet(lambda _: False)
        else:
            isa = copy.copy(Processor.named(self.name).isa)
        isa.dot_products = [replace(x, add=_by_definition(x)) for x in isa.dot_products]
        isa.pair_products = [replace(x, multiply=_pairs, add=_add) for x in isa.pair_products]
        return isa

    def checked(self):
        return self

    def machine(self):
        return Processor.named("host").machine()


def runnable(name):
    """The processor itself if this one has all its instructions, or else a pretence of it."""
    here = default_processor()
    if name != "generic" and (named := Processor.named(name)).triple == here.triple:
        if named.isa.vector_bytes <= here.isa.vector_bytes and not named.isa.dot_product(1, 4):
            return named
        if _products(named) == _products(here):
            return here
    return Pretended(here.triple, name)


def _products(processor):
    return [(x.factor, x.lanes, x.side) for x in processor.isa.dot_products]


def _by_definition(product):
    lanes, side, terms = product.lanes, product.side, 4 // product.factor.size

    def places(lane, term):
        """Of the two factors."""
        if product.is_planar:
            return [term * lanes + lane] * 2
        return [x * side * terms + term for x in (divmod(lane, side) if side > 1 else [lane] * 2)]

    def add(sums, x, y):
        x, y = x.view(product.factor * (terms * lanes)), y.view(product.weight * (terms * lanes))
        for term in range(side * terms):
            left, right = zip(*(places(lane, term) for lane in range(lanes)), strict=True)
            sums = sums + shuffle([x], left).to(i32) * shuffle([y], right).to(i32)
        return sums

    return add


def _pairs(x, y):
    x, y = (z.view(type * z.type.size).to(i32) for z, type in ((x, u8), (y, i8)))
    return clamp(x[::2] * y[::2] + x[1::2] * y[1::2], *i16.limits).to(i16)


def _add(sums, pairs):
    return sums + pairs[::2].to(i32) + pairs[1::2].to(i32)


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
