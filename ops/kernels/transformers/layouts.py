"""The parameters of the kernels of sequence models, which planners write and kernels read."""

from typing import Final

from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f32
from onnx_ferry.ops.kernels.abi import words

ATTENTION: Final = words(
    "rank",  # Of the result. Each input is viewed with as many axes.
    "factor",  # The bits of a float32, which scales the products.
    "scores",  # Their place among the callee's tensors. The masks fill the others, in order.
    "scalars",  # The place of the callee's among these parameters.
)
"""There follow the result's axes in the order of the output, and a `VIEW` of each input."""
VIEW: Final = words("element_size", "rank")
"""A `SOURCE_AXIS` follows for each axis of the input, and a `VIEW_AXIS` for each of the view."""
SOURCE_AXIS: Final = words("size", "start")
VIEW_AXIS: Final = words("source", "step", "size", "repeats")
"""It moves `step` along an axis of the input, after every `repeats` of its own entries."""
ANY_SIZE: Final = -1
"""Whatever size the input's axis has."""

RECURRENCE: Final = words("hidden", "directions", "is_reversed")


def panel_width(element: Type = f32) -> int:
    """A packed matrix is *panels* of so many columns, each with its rows end to end."""
    return 2 * target().isa.vector_bytes // element.size
