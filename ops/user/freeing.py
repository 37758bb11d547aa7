"""The `free` of the C library that kernels call, which Python has no portable way to name."""

from onnx_ferry.ops.compiler.functions import call_void, external
from onnx_ferry.ops.compiler.memory import Pointer


def main(argument: Pointer) -> None:
    call_void(external("free"), argument)
