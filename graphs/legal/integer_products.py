"""Repairs for a caller's quantized layers. They need no types, and suit any opset and vendor.

On x86 without VNNI, onnxruntime's products of uint8 and int8 saturate in pairs, and those of two
uint8 don't. Nor do those of two int8. So beside uint8, an int8 factor becomes the uint8 that is
128 higher, as does its zero point. On Arm without dotprod, pairs of -128 * -128 overflow instead,
and uint8 may be multiplied as int8. So there, both factors become uint8 if the second may be -128.
"""

from collections.abc import Callable
from functools import partial
from typing import Final, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.families import PRODUCTS, RESHAPES
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value

_MICROSOFT: Final = "com.microsoft"
_FACTORS: Final = {
    ("", "ConvInteger"): [(1, 3)],
    ("", "MatMulInteger"): [(1, 3)],
    ("", "QLinearConv"): [(3, 5)],
    ("", "QLinearMatMul"): [(3, 5)],
    (_MICROSOFT, "DynamicQuantizeLSTM"): [(1, 9), (2, 11)],
    (_MICROSOFT, "DynamicQuantizeMatMul"): [(1, 3)],
    (_MICROSOFT, "MatMulIntegerToFloat"): [(1, 5)],
    (_MICROSOFT, "QAttention"): [(1, 7)],
    (_MICROSOFT, "QGemm"): [(3, 5)],
    (_MICROSOFT, "QLinearConv"): [(3, 5)],
}
"""The inputs that are second factors, and their zero points."""
_FIRST_ZEROS: Final = {
    "DynamicQuantizeLSTM": 0,
    "DynamicQuantizeMatMul": 0,
    "MatMulIntegerToFloat": 4,
    "QAttention": 6,
}
"""Where the first factor's zero point isn't input 2. A float has none, and stands for it."""
_RESULT_ZEROS: Final = {"QGemm": 8, "QLinearConv": 7, "QLinearMatMul": 7}
"""These results have the type of the first factor."""
OPERATORS: Final = {*PRODUCTS, "AveragePool", *(op_type for _, op_type in _FACTORS)}
_SEEN_THROUGH: Final = RESHAPES | {*"Cast Dropout Expand MaxPool Pad Slice Tile Transpose".split()}
"""onnxruntime moves a DequantizeLinear past these, or removes them where they do nothing."""
_MAY_BE_IDLE: Final = ("Add", "Div", "Mul", "Sub")
_LARGEST_SAFE: Final = 2**15 // (2 * 255)

_Places: TypeAlias = list[tuple[int, int]]
"""Inputs that are factors, with their zero points."""


def _unsign_factors(at_risk: Callable[[Node], _Places], safe: range, scope: Scope) -> bool:
    changed = False
    for node in scope.nodes():
        places = at_risk(node)
        is_layer = not node.ir.domain and node.ir.op_type in PRODUCTS
        if is_layer and _dequantizer(node, 0) and (source := _dequantizer(node, 1)):
            node, places = source, [(0, 2)]
        if any(_may_leave(safe, *map(node.input, pair)) for pair in places):
            assert node.ir.graph is not None  # Weights may be dequantized in a graph around this.
            with scope.editor.before(
                node.ir, scope.graphs[: scope.graphs.index(node.ir.graph) + 1]
            ):
                is_signed = node.ir.op_type != "DequantizeLinear" and _is_first_signed(node)
                for index, zero in dict.fromkeys(places + [_first_factor(node)] * is_signed):
                    _unsign(node, zero)
                    _unsign(node, index)
                if is_signed and node.ir.op_type in _RESULT_ZEROS:
                    _unsign_result(node, _RESULT_ZEROS[node.ir.op_type])
            changed = True
    return changed


def _first_factor(node: Node) -> tuple[int, int]:
    return 0, _FIRST_ZEROS.get(node.ir.op_type, 2)


def _is_first_signed(node: Node) -> bool:
    return _is_signed(*map(node.input, _first_factor(node)))


def _second_factors(node: Node) -> _Places:
    return _FACTORS.get((node.ir.domain, node.ir.op_type), [])


def _mixed_factors(node: Node) -> _Places:
    """Those of an integer operator that may be int8 beside uint8."""
    if not (seconds := _second_factors(node)) or not _is_first_signed(node):
        return seconds
    is_swapped = node.ir.op_type == "ConvInteger"  # Its kernel takes the weights first.
    is_mixed = is_swapped and not _is_signed(*map(node.input, seconds[0]))
    return [_first_factor(node)] * is_mixed


def _is_signed(*factor: Value | None) -> bool:
    return any(x is not None and x.is_tensor and x.dtype == np.int8 for x in factor)


def _unsign(node: Node, index: int) -> None:
    """An input that is left out is a zero point."""
    if (x := node.input(index)) is not None:
        unsigned = _unsigned(node, x)
    elif node.ir.op_type != "DequantizeLinear":
        unsigned = node.builder.constant(np.uint8(128))
    elif _has_size(scale := node.operands[1]):
        unsigned = node.builder.constant(np.full(scale.static_shape, 128, np.uint8))
    else:
        unsigned = node.op.Expand(np.uint8(128), node.op.Shape(_as_tensor(scale, np.float32)))
    node.ir.resize_inputs(max(len(node.ir.inputs), index + 1))
    node.builder.replace_input(node, index, unsigned)


def _unsign_result(node: Node, zero: int) -> None:
    """A twin of `node` gives uint8, from which its readers get their int8."""
    if node.input(zero) is None:  # The result is a float.
        return
    _unsign(node, zero)
    editor, old = node.builder, node.ir
    result = ir.Value(name=editor.fresh_name("unsigned"))
    attributes = old.attributes.values()
    editor.place(ir.Node(old.domain, old.op_type, old.inputs, attributes, outputs=[result]))
    unsigned = _as_tensor(editor.lookup(result), np.uint8)
    real = node.op.DequantizeLinear(unsigned, np.float32(1), np.uint8(128))
    editor.replace(node.output, node.op.QuantizeLinear(real, np.float32(1), np.int8(0)))
    editor.remove_unread([])


def _keep_floats(scope: Scope) -> bool:
    """Hides a DequantizeLinear from the layers whose integer forms would mean something else."""
    harmed = [node for node in scope.nodes() if _dequantizer(node, 0) and _is_harmed(node)]
    for node in harmed:
        index = int(_dequantizer(node, 1) is not None)
        with scope.before(node):  # Unlike an Identity, this stays.
            scope.editor.replace_input(node, index, node.op.Sum(node.operands[index]))
    return bool(harmed)


def _is_harmed(node: Node) -> bool:
    if node.op_type == "AveragePool":  # That kernel lacks dilation, and counts what ceil_mode adds.
        settings = node.attributes
        overhangs = settings.get("ceil_mode") and settings["count_include_pad"]
        return bool(overhangs) or max(settings.get("dilations", [1])) > 1
    if node.op_type not in PRODUCTS:
        return False
    biases = [(node, 2)]
    if node.op_type == "MatMul":  # With an Add, it becomes a Gemm.
        sums = [x for x in node.readers(node.output) if x.op_type == "Add"]
        biases = [(x, int(x.operands[0] is node.output)) for x in sums]
    if not _dequantizer(node, 1):  # Its weights would be quantized.
        return bool(biases)
    scales = [source.constant(1) for index in (0, 1) if (source := _dequantizer(node, index))]
    if scales[0] is None or scales[1] is None or scales[0].size > 1:
        return False
    step = scales[0].ravel().astype(np.float64) * scales[1].ravel()
    return not all(_counts_steps(*bias, step) for bias in biases)


def _counts_steps(node: Node, index: int, step: Array) -> bool:
    """An integer layer takes its bias for an int32 count of the products' steps."""
    if source := _dequantizer(node, index):
        scale, zero = source.constant(1), source.constant(2)
        if scale is None or len({1, scale.size, step.size}) > 2:
            return True
        is_centred = zero is None or not zero.any()
        return is_centred and np.allclose(scale.ravel(), step, rtol=1e-4, atol=0)
    if (bias := node.constant(index)) is None or not bias.size:
        return True
    return bool(np.abs(bias).max() < 2**30 * np.abs(step).min())


def _dequantizer(node: Node, index: int) -> Node | None:
    """The one that may come to stand right before this input."""
    while (x := node.input(index)) is not None and (source := node.producer(x)):
        node, index = source, 0
        if source.ir.op_type in _MAY_BE_IDLE:
            numbers = [y is not None and y.size == 1 for y in map(source.constant, (0, 1))]
            if not any(numbers):
                return None
            index = int(numbers[0])
        elif source.ir.op_type not in _SEEN_THROUGH:
            return source if source.ir.op_type == "DequantizeLinear" else None
    return None


def _may_leave(safe: range, x: Value | None, zero: Value | None) -> bool:
    if x is None or not _is_signed(x, zero):
        return False
    if x.constant is None or not x.constant.size:
        return x.constant is None
    return int(x.constant.min()) not in safe or int(x.constant.max()) not in safe


def _has_size(x: Value) -> bool:
    return x.is_tensor and x.type.size is not None


def _unsigned(reader: Node, x: Value) -> Value:
    builder, source = reader.builder, reader.producer(x)
    if x.constant is not None:
        return builder.constant(x.constant.view(np.uint8) ^ 128)
    is_quantizer = source and source.op_type == "QuantizeLinear" and source.is_typed
    if source and is_quantizer and source.inputs[2:] and not source.attributes.get("output_dtype"):
        return source.again(*source.operands[:2], _unsigned(source, source.operands[2]))[0]
    # Casts would be folded from the model's own weights, even where the options replace those.
    real = builder.op.DequantizeLinear(_as_tensor(x, np.int8), np.float32(1))
    return builder.op.QuantizeLinear(real, np.float32(1), np.uint8(128))


def _as_tensor(x: Value, dtype: type[np.generic]) -> Value:
    if not x.is_tensor:
        x.value_type = TensorType(np.dtype(dtype), None)
        set_type(x.ir, x.value_type)
    return x


UNSIGNED_FACTORS: Final = EachGraph(
    partial(_unsign_factors, _mixed_factors, range(-_LARGEST_SAFE, _LARGEST_SAFE + 1))
)
UNSIGNED_EXTREMES: Final = EachGraph(partial(_unsign_factors, _second_factors, range(-127, 128)))
KEPT_FLOATS: Final = EachGraph(_keep_floats)
