"""Rules that resize images."""

from onnx_ferry.converters.common import nhwc_resize
from onnx_ferry.converters.common.operands import entries
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.element_types import FLOAT32
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("ResizeBilinear", "ResizeNearestNeighbor")
def resize(
    context: Context,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    if align_corners and half_pixel_centers:
        raise FerryError("align_corners and half_pixel_centers exclude each other")
    coordinates: nhwc_resize.Coordinates = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    sizes = entries(size, "size", 2)
    if context.node.op == "ResizeBilinear":
        return nhwc_resize.resize_linear(x.astype(FLOAT32), sizes, coordinates)
    return nhwc_resize.resize_nearest(x, sizes, nhwc_resize.tensorflow_picker(coordinates))
