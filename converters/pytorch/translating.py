"""From an exported program to ONNX nodes, by PyTorch's translations and by our rules.

PyTorch's exporter writes a placeholder for each call that we have a rule for. Once it is done, the
rule replaces that node.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import version_converter
from torch.onnx._internal.exporter import _core, _dispatching, _errors, _tensors

from onnx_ferry.converters.pytorch import expanding
from onnx_ferry.converters.pytorch.calls import Call, is_complex
from onnx_ferry.converters.pytorch.decomposing import call_nodes, decomposed, exporters_registry
from onnx_ferry.converters.rules import Rule
from onnx_ferry.errors import FerryError

_MAKING_COMPLEX: Final = [
    f"aten.{name}.default" for name in ("complex", "polar", "view_as_complex", "_fft_r2c")
]
_ADVICE: Final = (
    "You can define an operator with ferry.operator, and call it in the module or name it in "
    "custom_translation_table; see docs/pytorch.md"
)


def translate(
    program: Any, opset: int, custom: Mapping[Any, Callable[..., Any]], *, optimize: bool
) -> Any:
    """An `ONNXProgram` at `opset`, which is ours or a later one. `custom` goes before our rules."""
    registry = exporters_registry(opset, custom)
    registry.register_op(_placeholder, _placeholder)
    registry.register_op(_placeholder, _placeholder, is_complex=True)
    program = decomposed(program, registry)
    calls = _hold_places(program, registry, custom)
    try:
        result = _core._exported_program_to_onnx_program(program, registry=registry)
    except _errors.ConversionError as error:
        nodes = (x for x in call_nodes(program) if x.format_node() in str(error))
        failed = (calls[x.args[1]] if x.target is _placeholder else Call(x) for x in nodes)
        cause = getattr(error.__cause__, "__cause__", None) or error.__cause__
        raise _refusal("PyTorch's exporter fails", [f"{next(failed, error)}: {cause!r}"]) from error
    expanding.restore_doubles(result.model)
    version_converter.convert_version(result.model, opset)
    common.InlinePass()(result.model)
    if optimize:
        expanding.fold(result.model)
    if reasons := expanding.expand(result.model, calls):
        raise _refusal("these calls can't be translated", reasons)
    expanding.finish(result.model, optimize=optimize)
    return result


def _hold_places(
    program: Any, registry: Any, custom: Mapping[Any, Callable[..., Any]]
) -> list[Call]:
    """Make the calls that we translate call `_placeholder`. Refuse those that no one translates."""
    calls: list[Call] = []
    missing = []
    for node in call_nodes(program):
        call = Call(node)
        if function := custom.get(node.target):
            call.rule = Rule(function) if hasattr(function, "ferry_operator") else None
        if call.rule:
            count = len(call.results) if isinstance(node.meta["val"], (list, tuple)) else None
            node.target, node.kwargs = _placeholder, {}
            node.args = call.sources, len(calls), count
            calls.append(call)
        elif not _is_exporters(node, call, registry):
            missing.append(str(call))
    if missing:
        raise _refusal("these operators have no translation", missing)
    return calls


def _is_exporters(node: Any, call: Call, registry: Any) -> bool:
    """The exporter tells complex calls only by their tensors, so it takes some for real."""
    takes_complex = is_complex([x.meta.get("val") for x in call.sources])
    if (call.is_complex or is_complex(call.results)) and not takes_complex:
        return str(node.target) in _MAKING_COMPLEX
    return bool(_core._is_onnx_op(node.target) or _dispatching.dispatch(node, registry)[0])


def _placeholder(inputs: Sequence[Any], index: int, count: int | None) -> Any:
    tracer = _core.current_tracer
    outputs = [_tensors.SymbolicTensor(tracer.opset) for _ in range(1 if count is None else count)]
    node = ir.node("Call", inputs, {"index": index}, domain=expanding.PLACEHOLDERS, outputs=outputs)
    tracer.nodes.append(node)
    return outputs[0] if count is None else outputs


def _refusal(heading: str, reasons: Iterable[str]) -> FerryError:
    lines = "".join(f"  {reason}\n" for reason in dict.fromkeys(reasons))
    return FerryError(f"{heading}:\n{lines}{_ADVICE}")
