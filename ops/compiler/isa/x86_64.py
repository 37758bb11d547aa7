"""x86-64, from SSE2 to AVX-512."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Final

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.intrinsics import declared_intrinsic
from onnx_ferry.ops.compiler.isa import generic
from onnx_ferry.ops.compiler.isa.generic import DotProduct, PairProduct
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.module import current_function, current_module
from onnx_ferry.ops.compiler.types import Type, i8, i16, i32, i64, u8, u32, u64
from onnx_ferry.ops.compiler.values import (
    Value,
    as_value,
    concatenate,
    constant,
    select,
    shuffle,
    variable,
)

_PMADDWD: Final = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW: Final = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
"""By lanes."""

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED: Final = 0x80000000
_XGETBV_BIT: Final = 27
_OPCODES: Final = {"cpuid": "0fa2", "xgetbv": "0f01d0"}
_FRAME: Final = "53 8b07 8b4f08 {} 8907 895f04 894f08 89570c 5b c3"
"""Saves rbx, loads eax and ecx from the four words at rdi, and stores eax to edx there."""

# By CPUID's leaf, subleaf and register: the bit of each feature that LLVM uses unasked, or that
# has arithmetic for a kernel to ask for.
_FEATURE_BITS: Final = {
    (1, 0, _ECX): "sse3=0 pclmul=1 ssse3=9 fma=12 sse4.1=19 sse4.2=20 crc32=20 movbe=22 popcnt=23 "
    "avx=28 f16c=29",
    (7, 0, _EBX): "bmi=3 avx2=5 bmi2=8 avx512f=16 avx512dq=17 adx=19 avx512ifma=21 avx512cd=28 "
    "avx512bw=30 avx512vl=31",
    (7, 0, _ECX): "avx512vbmi=1 avx512vbmi2=6 gfni=8 vpclmulqdq=10 avx512vnni=11 avx512bitalg=12 "
    "avx512vpopcntdq=14",
    (7, 0, _EDX): "avx512fp16=23",
    (7, 1, _EAX): "avxvnni=4 avx512bf16=5 avxifma=23",
    (7, 1, _EDX): "avxvnniint8=4 avxneconvert=5 avxvnniint16=10 avx10.1=19 egpr=21 ndd=21",
    (0x24, 0, _EBX): "avx10.2=1",
    (_EXTENDED + 1, 0, _ECX): "lzcnt=5 sse4a=6 xop=11 fma4=16 tbm=21",
}
# The bits of XCR0 by which the operating system says that it saves a feature's registers.
_REGISTER_STATES: Final = {"avx": 0b110, "avx512f": 0b1110_0000, "egpr": 1 << 19}


class InstructionSet(generic.InstructionSet):
    required_flags = "+64bit"  # Else LLVM aborts.
    common_processor = "x86-64-v2"

    def __init__(self, has: Callable[[str], bool]) -> None:
        super().__init__(has)
        self.vector_bytes = 64 if has("avx512bw") else 32 if has("avx2") else 16
        self.vector_registers = 32 if has("avx512f") else 16
        self.shuffles_bytes, self.converts_float16 = has("ssse3"), has("f16c")
        vnni_lanes = 16 if has("avx512vnni") and has("avx512vl") else 8 if has("avxvnni") else 0
        self.saturates_onnxruntime = not vnni_lanes
        self.dot_products = [
            *(_vnni("vpdpbusd", u8, i8, n) for n in _PMADDWD if n <= vnni_lanes),
            *(_vnni("vpdpwssd", i16, i16, n) for n in _PMADDWD if n <= vnni_lanes),
            *(DotProduct(i16, i16, n, _add_pairs) for n in _PMADDWD if 4 * n <= self.vector_bytes),
        ]
        most = 0 if vnni_lanes or not has("ssse3") else self.vector_bytes // 4
        self.pair_products = [_pairs_of_bytes(n) for n in _PMADDUBSW if n <= most]

    def multiply_shift(self, x: Value, multiplier: Value, nudge: Value, places: Value) -> Value:
        """Widening multiplies take every other lane."""
        lanes = max(value.type.lanes for value in (x, multiplier, nudge, places))
        if lanes % 2:
            return super().multiply_shift(x, multiplier, nudge, places)
        width = min(lanes, self.vector_bytes // 4)
        width = width if lanes % width == 0 else lanes
        parts = []
        for start in range(0, lanes, width):
            (a, b), (m, n), (c, d), (down, up) = (
                _alternate(as_value(value, i32 * lanes)[start : start + width], signed)
                for value, signed in (
                    (x, True),
                    (multiplier, True),
                    (nudge, False),
                    (places, False),
                )
            )
            even, odd = (a * m + c).to(u64) >> down.to(u64), (b * n + d) << (32 - up)
            halves = [half.view(i32 * width) for half in (even, odd)]
            parts.append(shuffle(halves, [i + i % 2 * width for i in range(width)]))
        return concatenate(parts)

    def truncate(self, x: Value, type: Type) -> Value:
        return select(abs(x) < -float(type.limits[0]), x.to(type), type.limits[0])

    def look_up(self, table: Pointer, index: Value) -> Value:
        lanes, of_bytes = index.type.lanes, table.element.size == index.type.element.size == 1
        if not (of_bytes and lanes % 16 == 0 and self.shuffles_bytes):
            return super().look_up(table, index)
        width = 32 if lanes % 32 == 0 and self.vector_bytes >= 32 else 16
        parts = [_shuffled(table, index[i : i + width]) for i in range(0, lanes, width)]
        return concatenate(parts).view(table.element * lanes)

    def features_present(self) -> Iterator[tuple[str, Value]]:
        cpuid = cache(partial(_execute, "cpuid"))
        states = variable(0, u32)
        with when(cpuid(1, 0)[_ECX] >> _XGETBV_BIT & 1 != 0):
            states.set(_execute("xgetbv", 0, 0)[_EAX])
        for (leaf, subleaf, register), entries in _FEATURE_BITS.items():
            last_leaf = cpuid(leaf & _EXTENDED, 0)[_EAX]
            bits = select(last_leaf >= leaf, cpuid(leaf, subleaf)[register], 0)
            for feature, bit in (entry.split("=") for entry in entries.split()):
                if self._has(feature):
                    state = _REGISTER_STATES.get(feature, 0)
                    yield feature, (bits >> int(bit) & 1 != 0) & (states & state == state)


def _execute(name: str, eax: int, ecx: int) -> list[Value]:
    """eax to edx after an instruction. llvmlite assembles only for its own machine, so this calls
    a function that is given as bytes."""
    code = bytes.fromhex(_FRAME.format(_OPCODES[name]))
    data = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
    current_module().declarations[name] = (
        f"define internal x86_64_sysvcc void @{name}(ptr %p) naked noinline nounwind optnone "
        f"prologue {data} {{ unreachable }}"
    )
    registers = stack(u32, 4)
    (registers + _EAX).store(constant(eax, u32))
    (registers + _ECX).store(constant(ecx, u32))
    current_function().emit(f"call x86_64_sysvcc void @{name}({registers.address.typed})")
    return [registers[index] for index in range(4)]


def _vnni(name: str, factor: Type, weight: Type, lanes: int) -> DotProduct:
    def add(sums: Value, x: Value, weights: Value) -> Value:
        return declared_intrinsic(f"x86.avx512.{name}.{32 * lanes}", sums.type, sums, x, weights)

    return DotProduct(factor, weight, lanes, add)


def _pairs_of_bytes(lanes: int) -> PairProduct:
    pairs = i16 * (2 * lanes)

    def multiply(x: Value, weights: Value) -> Value:
        factors = (y.view(i8 * (4 * lanes)) for y in (x, weights))
        return declared_intrinsic(f"x86.{_PMADDUBSW[lanes]}", pairs, *factors)

    return PairProduct(lanes, multiply, lambda sums, x: _add_pairs(sums, x, constant(1, pairs)))


def _add_pairs(sums: Value, x: Value, weights: Value) -> Value:
    halves = (y.view(i16 * (2 * sums.type.lanes)) for y in (x, weights))
    return sums + declared_intrinsic(f"x86.{_PMADDWD[sums.type.lanes]}", sums.type, *halves)


def _alternate(vector: Value, signed: bool) -> list[Value]:
    """The even lanes and the odd ones, widened."""
    lanes = vector.type.lanes
    odd = shuffle([vector], [lane | 1 for lane in range(lanes)])
    words = [x.view(i64 * (lanes // 2)) for x in (vector, odd)]
    return [(x << 32) >> 32 if signed else x & 0xFFFFFFFF for x in words]


def _shuffled(table: Pointer, index: Value) -> Value:
    """A byte shuffle looks up 16 entries, and gives zero where the index's top bit is set."""
    type = i8 * index.type.lanes
    name = "x86.avx2.pshuf.b" if type.lanes == 32 else "x86.ssse3.pshuf.b.128"
    bits = index.view(type)

    def entries(row: int, picks: Value) -> Value:
        sixteen = (table.view(i8) + 16 * row).load(16)
        return declared_intrinsic(name, type, concatenate([sixteen] * (type.lanes // 16)), picks)

    upper = bits ^ -128
    choices = [entries(row, bits) | entries(row + 8, upper) for row in range(8)]
    for bit in (4, 5, 6):
        is_set = (bits << 7 - bit) < 0
        choices = [select(is_set, b, a) for a, b in zip(choices[::2], choices[1::2], strict=True)]
    return choices[0]
