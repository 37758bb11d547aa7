"""The one step that differs between processors: adding the products of two vectors of units."""

from typing import Final

from onnx_ferry.ops.compiler.intrinsics import fma, intrinsic
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f32, i8, i16, i32, u8
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.kernels.layers.tiling import has_vnni

_PAIRWISE: Final = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def add_products(sums: Value, x: Value, weights: Value, factor: Type) -> Value:
    """Each lane of `x` and `weights` is a unit. No step saturates, so all ways agree."""
    if factor == f32:
        return fma(x, weights, sums)
    lanes = sums.type.lanes
    if has_vnni(lanes):
        name = "vpdpbusd" if factor == u8 else "vpdpwssd"
        return intrinsic(f"x86.avx512.{name}.{32 * lanes}", sums.type, sums, x, weights)
    terms = 32 // factor.bits
    x = x.view(factor * (terms * lanes))
    weights = weights.view((i8 if factor == u8 else i16) * (terms * lanes))
    if factor == i16 and target().is_x86 and sums.type.size <= target().vector_bytes:
        return sums + intrinsic(f"x86.{_PAIRWISE[lanes]}", sums.type, x, weights)
    products = x.to(i32) * weights.to(i32)
    return sum((products[term::terms] for term in range(terms)), sums)
