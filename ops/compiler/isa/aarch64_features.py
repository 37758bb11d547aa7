"""Which of Arm's optional features our code uses, and how the system says that they are there.

A core's name doesn't tell: a hypervisor hides features, and one chip may have two kinds of core.
The system reports those that every core has.
"""

import ctypes
import sys
from collections.abc import Iterator
from typing import Final, NamedTuple

from onnx_ferry.ops.compiler.functions import call_c, external
from onnx_ferry.ops.compiler.isa import generic
from onnx_ferry.ops.compiler.memory import stack, string
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Value

_AT_HWCAP: Final = 16
_AT_HWCAP2: Final = 26


class _Report(NamedTuple):
    entry: int
    """In Linux's auxiliary vector."""
    bit: int
    sysctl: str
    """macOS's name."""


_USED: Final = {
    "dotprod": _Report(_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": _Report(_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM"),
    "fullfp16": _Report(_AT_HWCAP, 10, "hw.optional.arm.FEAT_FP16"),
    "rdm": _Report(_AT_HWCAP, 12, "hw.optional.arm.FEAT_RDM"),
    "lse": _Report(_AT_HWCAP, 8, "hw.optional.arm.FEAT_LSE"),
}
_UNUSED: Final = (
    "aes bf16 cmpbr complxnum cssc faminmax flagm fp16fml fprcvt fptoint hbc lse128 lse2 lsfe lut "
    "mops rcpc sha2 sme sve"
)
"""The others that LLVM may use unasked. Kernels gain nothing by them, and would run on less."""


class Features(generic.InstructionSet):
    required_flags = ",".join(f"-{feature}" for feature in _UNUSED.split())
    common_processor = "cortex-a53"

    @staticmethod
    def host_flags() -> str:
        return ",".join("-+"[_host_has(report)] + feature for feature, report in _USED.items())

    def features_present(self) -> Iterator[tuple[str, Value]]:
        return ((name, _is_present(report)) for name, report in _USED.items() if self._has(name))


def _host_has(report: _Report) -> bool:
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(report.entry)) >> report.bit & 1)
    answer, size = ctypes.c_int32(0), ctypes.c_size_t(4)
    if sys.platform == "darwin":
        places = ctypes.byref(answer), ctypes.byref(size)
        ctypes.CDLL(None).sysctlbyname(report.sysctl.encode(), *places, None, ctypes.c_size_t(0))
    return bool(answer.value)


def _is_present(report: _Report) -> Value:
    """`_host_has`, staged."""
    if target().object_format == "ELF":
        return call_c(external("getauxval"), report.entry) >> report.bit & 1 != 0
    answer, size = stack(i32, 1), stack(i64, 1)
    answer[0], size[0] = 0, 4
    call_c(external("sysctlbyname"), string(report.sysctl), answer, size, 0, 0, result=i32)
    return answer[0] != 0
