"""Asking an x86 processor, as the code runs, whether it has what other code was compiled for."""

from collections.abc import Iterator
from functools import cache
from typing import Final

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.functions import assembly
from onnx_ferry.ops.compiler.processor import Processor
from onnx_ferry.ops.compiler.types import u32
from onnx_ferry.ops.compiler.values import Value, constant, select, variable

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED: Final = 0x80000000
_XGETBV_BIT: Final = 27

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


def features_present(processor: Processor) -> Iterator[tuple[str, Value]]:
    """Each feature of `processor`, and whether the one that runs this code has it too."""
    if not processor.is_x86:
        return

    @cache
    def cpuid(leaf: int, subleaf: int) -> list[Value]:
        inputs = constant(leaf, u32), constant(subleaf, u32)
        return assembly("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", [u32] * 4, *inputs)

    states = variable(0, u32)
    with when(cpuid(1, 0)[_ECX] >> _XGETBV_BIT & 1 != 0):
        states.set(assembly("xgetbv", "={ax},={dx},{cx}", [u32] * 2, constant(0, u32))[0])
    for (leaf, subleaf, register), entries in _FEATURE_BITS.items():
        last_leaf = cpuid(leaf & _EXTENDED, 0)[_EAX]
        bits = select(last_leaf >= leaf, cpuid(leaf, subleaf)[register], 0)
        for feature, bit in (entry.split("=") for entry in entries.split()):
            if processor.has(feature):
                state = _REGISTER_STATES.get(feature, 0)
                yield feature, (bits >> int(bit) & 1 != 0) & (states & state == state)
