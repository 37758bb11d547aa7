"""The standard DFT and STFT as operators of ours."""

from typing import Final

import numpy as np

from onnx_ferry.graphs.legal.spectra import axis_of, length_of, scalar
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.families import RESHAPES, SELECTIONS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import WIDE_FLOATS
from onnx_ferry.ops.spectral.fourier import Fourier
from onnx_ferry.ops.spectral.short_time_fourier import ShortTimeFourier

_MOVES: Final = {*RESHAPES, *SELECTIONS, "Cast", "Concat", "Transpose"}
_SIGN_TESTS: Final = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign")


def gives_phases(node: Node) -> bool:
    """Whether the model divides by a part of the result, or tests its sign.

    The phase of an empty bin is rounding noise. A model may count on onnxruntime's: an exact zero
    would make it a NaN, or move it by a whole turn.
    """
    parts = [node.output]
    for part in parts:
        for reader in node.readers(part):
            divides = reader.op_type == "Div" and reader.operands[1] is part
            if divides or reader.op_type in _SIGN_TESTS:
                return True
            if reader.op_type in _MOVES:
                parts += [y for y in reader.outputs if all(y is not seen for seen in parts)]
    return False


def as_ours(node: Node) -> tuple[Fourier | ShortTimeFourier, list[Value]] | None:
    """The operator and its inputs. An axis or a hop that isn't constant comes as a third."""
    x, onesided = node.operands[0], int(node.attributes["onesided"] != 0)
    if not node.is_typed or x.dtype not in WIDE_FLOATS or x.type.shape is None:
        return None
    if node.op_type == "DFT":
        axis, inverse = axis_of(node), int(node.attributes["inverse"] != 0)
        fixed = -2 if axis.constant is None else int(axis.constant)
        operator = Fourier(axis=fixed, inverse=inverse, onesided=onesided)
        return operator, [x, length_of(node), *[axis] * (axis.constant is None)]
    hop, window, length = scalar(node.operands[1]), node.input(2), length_of(node)
    x = node.op.Unsqueeze(x, [2]) if x.ndim == 2 else x
    if window is None:
        window = node.op.Expand(np.ones((), x.dtype), node.builder.vector(length))
    elif node.input(3) is not None:  # This fails unless the two agree.
        window = window.reshape([node.op.Max(length, 0)])
    fixed = 1 if hop.constant is None else int(hop.constant)
    framed = ShortTimeFourier(hop=fixed, onesided=onesided)
    return framed, [x, window, *[hop] * (hop.constant is None)]
