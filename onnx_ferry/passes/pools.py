"""A MaxPool that states what it makes of NaN is saved as a node of ours, so it stays whole."""

from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.legal.nans import skipping_nan
from onnx_ferry.graphs.legal.windows import whole_windows
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.nan_max_pool import NanMaxPool

NAN_POOLS: Final = Rewrites()
NAN_POOLS.add(like.MaxPool("x", nan="propagate", windows="whole"))(whole_windows)


@NAN_POOLS.add(like.MaxPool("x", nan="propagate"), like.MaxPool("x", nan="ignore"))
def max_pool(node: Node, x: Value) -> Value | None:
    if (operator := nan_max_pool_like(node)) is None or x.dtype.itemsize > 4:
        return None

    def pool(x: Value) -> Value:
        return node.builder.apply(operator, [x])[0]

    wide = x.astype(np.float32)
    y = skipping_nan(wide, -np.inf, pool) if node.attributes["nan"] == "ignore" else pool(wide)
    return y.astype(x.dtype)


def nan_max_pool_like(node: Node) -> NanMaxPool | None:
    """The operator with the windows of a standard pool or convolution, if it can have those."""
    given = node.attributes
    if given["auto_pad"] != "NOTSET" or given.get("ceil_mode") or len(node.outputs) > 1:
        return None
    if max(given.get("dilations") or [1]) > 1:
        return None
    names = given.keys() & {"kernel_shape", "pads", "strides"}
    window: dict[str, Any] = {name: tuple(given[name]) for name in names}
    operator = NanMaxPool(**window)
    try:
        operator.shape_rule([node.operands[0].type])
    except FerryError:
        return None
    return operator
