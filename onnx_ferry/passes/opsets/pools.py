"""The pools for which shape inference, onnxruntime's too, can give other sizes than a run does."""

from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.inspection import standard_type

POOLS: Final = ("AveragePool", "LpPool", "MaxPool")
LAST_WINDOW_OPSET: Final = 22
"""Before this, inference counts a last window that starts in the padding, and no runtime does."""


def is_misjudged_pool(node: ir.Node, opset: int) -> bool:
    if standard_type(node) not in POOLS:
        return False
    dilations = node.attributes.get_ints("dilations", ())
    if _pads_itself(node) and set(dilations) - {1}:  # onnxruntime pads as if it weren't dilated.
        return True
    return opset < LAST_WINDOW_OPSET and may_start_in_padding(node)


def may_start_in_padding(pool: ir.Node) -> bool:
    """Whether the last window may, for some size of the input."""
    if not pool.attributes.get_int("ceil_mode"):
        return False
    kernel = pool.attributes.get_ints("kernel_shape", ())
    strides = pool.attributes.get_ints("strides", [1] * len(kernel))
    pads = pool.attributes.get_ints("pads", [0] * 2 * len(kernel))[len(kernel) :]
    windows = zip(kernel, strides, pads, strict=False)
    return _pads_itself(pool) or any(stride + pad > size for size, stride, pad in windows)


def _pads_itself(pool: ir.Node) -> bool:
    return pool.attributes.get_string("auto_pad", "NOTSET") != "NOTSET"
