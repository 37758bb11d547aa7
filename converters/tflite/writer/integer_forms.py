"""For a model that is to have no floats: the layers that no quantized kernel computes well."""

import math
from functools import partial
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.common.quantization import standard_node
from onnx_ferry.converters.tflite.writer.grids import grid_of, widened, within
from onnx_ferry.converters.tflite.writer.instructions import builtin
from onnx_ferry.converters.tflite.writer.resize import drifts
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.sampling import listed_samplings
from onnx_ferry.graphs.types.permutations import inverse, with_last
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.pairs import MOVES, grid_behind

_DOUBLINGS: Final = (1 / 2, 1 / 4, 1 / 8)
_LONGEST_ON_A_CPU: Final = 64
"""Of an axis that a dense layer interpolates."""
_CLAMPS: Final = {"Clip", "QuantizeLinear", "Relu"}
_LONGEST_ROW: Final = 1024
"""The variance that is left in a longer one may be lost in the rounding."""


def put_in_integer_forms(model: ir.Model, for_npu: bool) -> None:
    """They are slower than floats on a CPU, so a model that keeps other floats goes without."""
    if for_npu or all(map(_is_quantized, map(Editor(model).node, model.graph.all_nodes()))):
        rules = Lowerings()
        rules.add("LayerNormalization")(_by_layer)
        rules.add("Resize")(partial(_by_matrices, for_npu=for_npu))
        run_passes(model, [rules])


def _is_quantized(node: Node) -> bool:
    if node.op_type in (*MOVES, "DequantizeLinear") or not node.output.is_tensor:
        return True
    readers = {reader.op_type for reader in node.readers(node.output)}
    return node.output.dtype not in FLOATS or (bool(readers) and readers <= _CLAMPS)


def _by_layer(
    node: Node, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> Value | None:
    """The variances of two rows may differ by more than 16 bits hold, and the kernel for a root is
    a coarse table. So each row is first divided by its spread, roughly, which normalizing undoes.
    """
    op, grid, sizes = node.op, grid_behind(node, x), static(x.shape[axis:])
    if grid is None or grid.dtype.itemsize > 1 or sizes is None or len(node.outputs) > 1:
        return None
    if (count := math.prod(sizes)) > _LONGEST_ROW:
        return None
    rows, floor = x.reshape([-1, count]), 2 * math.sqrt(epsilon)
    step = grid.step + floor / 255
    spread = _rounded(
        op.ReduceMax(rows, [1]) - op.ReduceMin(rows, [1]), grid_of(np.int8, grid.step, -128)
    )
    spread = _rounded(spread + floor, grid_of(np.int8, step, -128))
    root = _rounded(builtin("RSQRT", spread), grid_of(np.int8, step**-0.5 / 255, -128))
    gain = _held(root * root, 1 / step)

    fine = widened(grid)
    centred = _rounded(rows - _rounded(op.ReduceMean(rows, [1]), fine), fine)
    y, padding = _held(centred * gain, 1.5), _held(gain * math.sqrt(epsilon), 1)
    variance = _held(op.ReduceMean(_held(y * y, 1.25), [1]), 0.5)
    variance = _held(variance + _held(padding * padding, 0.5), 0.5)
    most = 2 * math.sqrt(count)
    factor = _held(builtin("RSQRT", variance), most)
    for _ in range(2):  # Newton's steps.
        near_one = _held(_held(variance * factor, 1) * factor, 3)
        factor = _held(factor * _held(3 - near_one, 3) * 0.5, most)
    y = _held(y * factor, math.sqrt(count)).reshape(op.Shape(x)) * scale
    return y if bias is None else y + bias


def _by_matrices(node: Node, x: Value, *_: Value | None, for_npu: bool) -> Value | None:
    """Each axis that it interpolates is a dense layer. Only doubling has a kernel on every NPU."""
    settings, grid = node.attributes, grid_behind(node, x)
    if grid is None or settings["mode"] != "linear" or static(node.output.shape[1:]) is None:
        return None
    if grid.dtype.itemsize > 1:  # Weights of 8 bits are too rough for it.
        return None
    axes = listed_samplings(node)
    if for_npu and all(item.step in _DOUBLINGS for item in axes.values()):
        return None
    is_short = all(item.size <= _LONGEST_ON_A_CPU for item in axes.values())
    if not (for_npu or (is_short and any(drifts(item.step, item.count) for item in axes.values()))):
        return None
    try:
        spend(x, "matrices", entries=sum(item.size * item.count for item in axes.values()))
    except FerryError:
        return None
    fine = widened(grid)
    for axis, item in axes.items():
        matrix, (pixels, shares) = np.zeros((item.size, item.count)), item.taps(settings)
        np.add.at(matrix, (pixels, np.arange(item.count)[:, None]), shares)
        steps = _closest_steps(abs(matrix).max(0), shares)
        levels = np.diff(np.rint(matrix.cumsum(0) / steps), axis=0, prepend=0).clip(-127, 127)
        scales = (matrix.sum(0) / levels.sum(0)).astype(np.float32)  # So the shares still add up.
        weights, order = (
            node.op.DequantizeLinear(levels.astype(np.int8), scales),
            with_last(axis, x.ndim),
        )
        x = transposed(
            _rounded(node.op.MatMul(transposed(x, order), weights), fine), inverse(order)
        )
    return x


def _closest_steps(largest: Array, shares: Array) -> Array:
    """Shares are mostly simple fractions, which some step a little coarser than the least holds."""
    steps = largest[:, None] / np.arange(127, 63, -1)
    errors = sum(abs(np.rint(x[:, None] / steps) * steps - x[:, None]) for x in shares.T)
    closest: Array = steps[np.arange(len(steps)), np.argmin(errors, 1)]
    return closest


def _held(x: Value, magnitude: float) -> Value:
    return _rounded(x, within(magnitude, math.inf))


def _rounded(x: Value, grid: Quantization) -> Value:
    return standard_node("DequantizeLinear", standard_node("QuantizeLinear", x, grid), grid)
