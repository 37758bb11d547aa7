"""Resizing images, and sampling them at given points."""

from typing import Any, Final

import numpy as np

from onnx_ferry.converters.common.operands import Int, dim_of, known, size_of, sizes_of
from onnx_ferry.converters.pytorch.elementwise import widened
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_SCALES: Final = ("scales", "scales_d", "scales_h", "scales_w")


def _extent(context: Context, x: Value) -> tuple[list[Int], list[float | None]]:
    """The result's sizes, and the scales that positions follow from, if any are given."""
    given = context.node.attributes
    scales = given.get("scale_factors") or [given[name] for name in _SCALES if name in given]
    if given["output_size"]:
        return given["output_size"], scales or [None] * (x.ndim - 2)
    sizes = (context.builder.value(size).astype(np.float64) for size in sizes_of(x)[2:])
    return [known((n * s).astype(np.int64)) for n, s in zip(sizes, scales, strict=True)], scales


@RULES.add(
    *(f"{name}{n}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for n in "123")
)
def nearest(context: Context, x: Value) -> Value:
    """Resize would round a position otherwise than PyTorch, unless the factor is whole."""
    op, factors, is_exact = context.op, [1] * x.ndim, "exact" in context.node.op
    for axis, (count, scale) in enumerate(zip(*_extent(context, x), strict=True), 2):
        size = size_of(x, axis)
        factor = scale or (count / size if isinstance(count, int) and isinstance(size, int) else 0)
        if factor in (1, 2, 3, 4, 8, 16):  # The rounded inverse of each is not too small.
            factors[axis] = int(factor)
            continue
        size, count = (context.builder.value(n).astype(np.int64) for n in (size, count))
        step = (
            np.float32(1 / scale) if scale else size.astype(np.float32) / count.astype(np.float32)
        )
        turns = op.Range(0, count, 1)
        places = op.Min(
            ((turns.astype(np.float32) + 0.5 * is_exact) * step).astype(np.int64), size - 1
        )
        if not is_exact and x.ndim == 4:  # Whatever the scale, PyTorch then copies or doubles.
            places = op.Where(count == size, turns, op.Where(count == size * 2, turns / 2, places))
        x = op.Gather(x, places, axis=axis)
    if max(factors) == 1:
        return x
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op.Resize(x, None, np.array(factors, np.float32), outputs=1, **rounding)[0]


@RULES.add(
    *(f"upsample_{kind}d" for kind in ("linear1", "bilinear2", "trilinear3", "bicubic2")),
    *(f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic")),
)
def interpolate(context: Context, x: Value, *, align_corners: bool) -> Value:
    op, builder, name = context.op, context.builder, context.node.op
    options: dict[str, Any] = {
        "mode": "cubic" if "cubic" in name else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if "_aa" in name:
        if align_corners:
            raise FerryError("ONNX's antialiasing aligns corners otherwise")
        options |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    output_size, scales = _extent(context, x)
    if align_corners or not all(scales):
        sizes = builder.vector(*sizes_of(x)[:2], *output_size)
        y = op.Resize(widened(x), None, None, sizes, outputs=1, **options)[0]
        return builder.refine(y, (*x.shape[:2], *map(dim_of, output_size)))
    # Resize finds its sizes in float32, so the scales are rounded up and any excess is cut off.
    factors = np.array([1, 1, *scales], np.float32)
    is_exact = factors[2:].tolist() == scales
    factors[2:] = factors[2:] if is_exact else np.nextafter(factors[2:], np.inf)
    y = op.Resize(widened(x), None, factors, outputs=1, **options)[0]
    return y if is_exact else y[(..., *(slice(count) for count in output_size))]


@RULES.add("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    x: Value, grid: Value, *, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    op, grid = x.builder.op, widened(grid)
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    if mode == "nearest" and padding == "reflection" and not align_corners:
        # onnxruntime would round before it reflects, which breaks ties the other way.
        grid, padding = op.Where(abs(grid) > 1, abs((grid - 1) % 4 - 2) - 1, grid), "border"
    return op.GridSample(
        widened(x), grid, mode=mode, padding_mode=padding, align_corners=int(align_corners)
    )
