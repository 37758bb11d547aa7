"""From an exported program to ONNX nodes, by PyTorch's translations and by our rules.

PyTorch's exporter writes a placeholder for each call that we have a rule for. Once it is done, the
rule replaces that node. This file and `exporting` use the exporter's stages, which are private.
"""

import copy
import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final
from unittest import mock

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import optimizer, version_converter
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.onnx._internal.exporter import _core, _decomp, _dispatching, _fx_passes, _registration
from torch.onnx._internal.exporter._tensors import SymbolicTensor

from onnx_ferry.converters.pytorch.calls import Call, rule_for, type_of
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.rewriting.scopes import Scope, scopes_of
from onnx_ferry.passes.bodies import build_bodies

_PLACEHOLDERS: Final = "onnx_ferry.placeholders"
_WITHOUT_RESULTS: Final = (
    torch.ops.aten._print.default,
    torch.ops.aten._linalg_check_errors.default,  # Our factorisations make their own checks.
)
_ADVICE: Final = (
    "Define what is missing with ferry.operator, and name it in custom_translation_table; "
    "see docs/pytorch.md"
)


def translate(
    program: Any, opset: int, custom: Mapping[Any, Callable[..., Any]], *, optimize: bool
) -> Any:
    """An `ONNXProgram` at `opset`, which is ours or a later one. `custom` goes before our rules."""
    registry = copy.copy(_registry(opset))
    registry.functions = {name: list(found) for name, found in registry.functions.items()}
    for target, function in custom.items():
        registry.register_op(target, function)
    program = _decomposed(program, registry)
    calls = _hold_places(program, registry, custom)
    result = _core._exported_program_to_onnx_program(program, registry=registry)
    model = result.model
    version_converter.convert_version(model, opset)
    common.InlinePass()(model)
    if optimize:
        optimizer.optimize_ir(model)
    _expand(model, calls)
    return result


@functools.cache
def _registry(opset: int) -> Any:
    with mock.patch.object(_registration.logger, "disabled", True):  # It misses torchvision.
        registry = _registration.ONNXRegistry.from_torchlib(opset)
    for is_complex in (False, True):
        registry.register_op(_placeholder, _placeholder, is_complex)
    return registry


def _decomposed(program: Any, registry: Any) -> Any:
    """With only operators that have a translation, as far as PyTorch knows a way to them."""
    kept = {*_decomp.get_onnx_implemented_overloads(registry)}
    table = _decomp.create_onnx_friendly_decomposition_table(kept)
    table = {target: function for target, function in table.items() if not rule_for(target)}
    with torch.fx.experimental._config.patch(backed_size_oblivious=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # Of PyTorch's own code.
        program = _remove_effect_tokens(program.run_decompositions(table))
        for node in _call_nodes(program):
            if node.target in _WITHOUT_RESULTS:
                node.graph.erase_node(node)
        _fx_passes.insert_type_promotion_nodes(program.graph_module)
        _fx_passes.remove_assertion_nodes(program.graph_module)
    return program


def _call_nodes(program: Any) -> list[Any]:
    nodes = (x for module in program.graph_module.modules() for x in module.graph.nodes)
    return [x for x in nodes if x.op == "call_function" and x.target is not operator.getitem]


def _hold_places(program: Any, registry: Any, custom: Mapping[Any, object]) -> list[Call]:
    """Make the calls that we translate call `_placeholder`. Refuse those that no one translates."""
    calls: list[Call] = []
    missing = []
    for node in _call_nodes(program):
        call = Call(node)
        if node.target not in custom and rule_for(node.target, is_complex=call.is_complex):
            count = len(call.examples) if call.examples is call.example else None
            node.target, node.args, node.kwargs = (
                _placeholder,
                (call.sources, len(calls), count),
                {},
            )
            calls.append(call)
        elif not (_core._is_onnx_op(node.target) or _dispatching.dispatch(node, registry)[0]):
            missing.append(str(call))
    _refuse("these operators have no translation", missing)
    return calls


def _placeholder(inputs: Sequence[Any], index: int, count: int | None) -> Any:
    tracer = _core.current_tracer
    outputs = [SymbolicTensor(tracer.opset) for _ in range(count or 1)]
    tracer.nodes.append(
        ir.node("Call", inputs, {"index": index}, domain=_PLACEHOLDERS, outputs=outputs)
    )
    return outputs[0] if count is None else outputs


def _expand(model: ir.Model, calls: Sequence[Call]) -> None:
    """Apply the rules. The exporter's own nodes are opaque meanwhile, so they stay as they are."""
    places = {}
    for node in all_nodes(model.graph):
        node.version = model.opset_imports.get(node.domain, 1)
        if node.domain == _PLACEHOLDERS:
            call = places[node] = calls[node.attributes["index"].as_int()]
            examples = [*(x.meta["val"] for x in call.sources), *call.examples]
            for value, example in zip([*node.inputs, *node.outputs], examples, strict=True):
                assert value is not None
                set_type(value, type_of(example))
    refusals = []
    for scope in scopes_of(model):
        for place in (x for x in scope.nodes() if x.ir in places):
            try:
                _replace(scope, place, places[place.ir])
            except FerryError as error:
                refusals.append(f"{places[place.ir]}: {error}")
    _refuse("these calls can't be translated", refusals)
    model.opset_imports.pop(_PLACEHOLDERS, None)
    legalise(model)
    for node in all_nodes(model.graph):
        node.version = None
    common.NameFixPass()(model)
    build_bodies(model)


def _replace(scope: Scope, place: Node, call: Call) -> None:
    with scope.before(place) as added:
        results = call.build(scope.editor, dict(zip(call.sources, place.operands, strict=True)))
        for old, new in zip(place.outputs, results, strict=True):
            if new is not None:
                scope.editor.replace(old, new)
            elif old.ir.uses() or old.ir.is_graph_output():
                raise FerryError(f"its output {old.ir.index()} is not translated")
    scope.editor.remove_unread([place.ir, *added])


def _refuse(heading: str, reasons: Iterable[str]) -> None:
    if lines := [f"  {reason}\n" for reason in dict.fromkeys(reasons)]:
        raise FerryError(f"{heading}:\n{''.join(lines)}{_ADVICE}")
