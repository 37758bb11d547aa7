"""64-bit Arm, with NEON."""

from onnx_ferry.ops.compiler.isa import aarch64_features


class InstructionSet(aarch64_features.Features):
    pass
