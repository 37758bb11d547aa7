"""onnxruntime's own quantized operators, as the standard nodes that they stand for.

No type is known yet. A node stays as it is if it leaves out what the standard ones would need.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, TypeAlias

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import all_nodes, constant_tensor

_DOMAIN: Final = "com.microsoft"
_Input: TypeAlias = ir.Value | None
_Add: TypeAlias = Callable[..., ir.Value]
"""From an operator's name, inputs and attributes to its first output."""
_Expansion: TypeAlias = Callable[[_Add, Sequence[_Input], dict[str, Any]], ir.Value | None]


def expand_quantized_operators(model: ir.Model) -> None:
    editor = Editor(model)
    for node in all_nodes(model.graph):
        if node.domain == _DOMAIN and node.op_type in _EXPANSIONS and len(node.outputs) == 1:
            _expand(editor, node)


def _expand(editor: Editor, node: ir.Node) -> None:
    added: list[ir.Node] = []

    def add(op_type: str, *inputs: _Input, outputs: int = 1, **attributes: Any) -> ir.Value:
        name = editor.fresh_name(f"{node.name or node.op_type}/{op_type}")
        added.append(ir.node(op_type, inputs, attributes, num_outputs=outputs, name=name))
        for index, value in enumerate(added[-1].outputs):
            value.name = f"{name}:{index}"
        return added[-1].outputs[0]

    attributes = {name: item.value for name, item in node.attributes.items()}
    inputs = [*node.inputs, *[None] * (9 - len(node.inputs))]
    if (y := _EXPANSIONS[node.op_type](add, inputs, attributes)) and node.graph is not None:
        ir.convenience.replace_nodes_and_values(node.graph, node, [node], added, node.outputs, [y])


def _between(
    op_type: str, count: int, add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]
) -> ir.Value | None:
    """Each of `count` tensors has a scale and a zero point, and so has the result."""
    grid = inputs[3 * count : 3 * count + 2]
    if None in grid or attributes.pop("channels_last", 0):
        return None
    if attributes.pop("opset", 13) < 13 and attributes.get("axis", -1) != -1:
        return None
    reals = [add("DequantizeLinear", *inputs[i : i + 3]) for i in range(0, 3 * count, 3)]
    return add("QuantizeLinear", add(op_type, *reals, **attributes), *grid)


def _concat(add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]) -> ir.Value | None:
    parts = [x for x in inputs[2:] if x is not None]
    return _between("Concat", len(parts) // 3, add, [*parts, *inputs[:2]], attributes)


def _where(add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]) -> ir.Value | None:
    if None in inputs:
        return None
    reals = [add("DequantizeLinear", *inputs[i : i + 3]) for i in (1, 4)]
    return add("QuantizeLinear", add("Where", inputs[0], *reals), *inputs[7:])


def _gemm(add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]) -> ir.Value | None:
    (bias, *grid), scales = inputs[6:], [constant_tensor(inputs[i]) for i in (1, 4)]
    if None in inputs[:6] or grid.count(None) == 1 or attributes.get("alpha", 1) != 1:
        return None
    assert inputs[5] is not None
    if (zero := constant_tensor(inputs[5])) is None or not scales[1] or zero.size != scales[1].size:
        return None
    reals = [
        add("DequantizeLinear", *inputs[:3]),
        add("DequantizeLinear", *inputs[3:6], axis=1 - attributes.get("transB", 0)),
    ]
    if bias is not None:
        reals.append(add("Mul", add("Cast", bias, to=1), add("Mul", inputs[1], inputs[4])))
    y = add("Gemm", *reals, **attributes)
    return y if None in grid else add("QuantizeLinear", y, *grid)


def _to_float(add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]) -> ir.Value | None:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = inputs[:7]
    if not _is_float32(b_scale):
        return None
    sums = add("Cast", add("MatMulInteger", a, b, a_zero, b_zero), to=1)
    y = add("Mul", sums, add("Mul", a_scale, b_scale))
    return y if bias is None else add("Add", y, bias)


def _dynamic(add: _Add, inputs: Sequence[_Input], attributes: dict[str, Any]) -> ir.Value | None:
    x, b, b_scale, b_zero, bias = inputs[:5]
    if not _is_float32(b_scale):
        return None
    quantizer = add("DynamicQuantizeLinear", x, outputs=3).producer()
    assert quantizer is not None
    a, a_scale, a_zero = quantizer.outputs
    return _to_float(add, [a, b, a_scale, b_scale, a_zero, b_zero, bias], attributes)


def _is_float32(scale: _Input) -> bool:
    return (tensor := constant_tensor(scale)) is not None and tensor.dtype == ir.DataType.FLOAT


_EXPANSIONS: Final[dict[str, _Expansion]] = {
    **{f"QLinear{name}": partial(_between, name, 2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(_between, name, 1)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "DynamicQuantizeMatMul": _dynamic,
    "MatMulIntegerToFloat": _to_float,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
}
