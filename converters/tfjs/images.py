"""Rules that resize images."""

from onnx_ferry.converters.common import nhwc_resize
from onnx_ferry.converters.common.operands import entries
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.element_types import FLOAT32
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
    coordinates = nhwc_resize.tensorflow_coordinates(align_corners, half_pixel_centers)
    sizes = entries(size, "size", 2)
    if context.node.op == "ResizeBilinear":
        return nhwc_resize.resize_linear(x.astype(FLOAT32), sizes, coordinates)
    return nhwc_resize.resize_nearest(x, sizes, nhwc_resize.tensorflow_picker(coordinates))
