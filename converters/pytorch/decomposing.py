"""From what PyTorch captured to operators that it or we can translate."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, Final

import torch
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.onnx._internal.exporter import _decomp, _fx_passes, _registration
from torch.utils._pytree import tree_map

from onnx_ferry.converters.pytorch.calls import is_complex, rule_for
from onnx_ferry.errors import FerryError

_WHOLE: Final = """
    bilinear dropout embedding_bag fake_quantize_per_channel_affine fake_quantize_per_tensor_affine
    gru instance_norm layer_norm linear lstm matmul prelu relu6 repeat_interleave rms_norm selu
    sym_size
""".split()
"""The composite operators that the exporter may translate at once.

Its translations of others overlook arguments, or the promotion of types. Their parts' don't.
"""
_MISTRANSLATED: Final = (
    "addcdiv addcmul fill hardtanh im2col nll_loss_forward pixel_unshuffle sinc".split()
)
_LINEAR: Final = """
    alias.default constant_pad_nd.default copy.default cumsum.default diagonal.default
    expand.default gather.default index.Tensor index_put.default index_select.default repeat.default
    select.int select_scatter.default slice_scatter.default split.Tensor split_with_sizes.default
    squeeze.default squeeze.dims unbind.int unfold.default unsqueeze.default
    zeros_like.default
""".split()
"""These treat the real and the imaginary part alike, and apart."""
_KEEPING_NUMBERS: Final = ("div.Tensor", "mul.Tensor")
"""Beside 16-bit floats, these round a second operand that is a scalar only to 32 bits."""
_WITHOUT_RESULTS: Final = (
    torch.ops.aten._print.default,
    torch.ops.aten._linalg_check_errors.default,  # Our factorisations make their own checks.
)


def exporters_registry(opset: int, custom: Mapping[Any, Callable[..., Any]]) -> Any:
    """The translations that PyTorch's exporter is to use."""
    registry = copy.copy(_registry(opset))
    registry.functions = {name: list(found) for name, found in registry.functions.items()}
    for target, function in custom.items():
        registry.register_op(target, function)
    return registry


@functools.cache
def _registry(opset: int) -> Any:
    registry = _registration.ONNXRegistry.from_torchlib(opset)
    for name, found in list(registry.functions.items()):
        if isinstance(name, str) and _is_better_in_parts(found[0].fx_target):
            del registry.functions[name]
    return registry


def _is_better_in_parts(target: Any) -> bool:
    name = target.overloadpacket.__name__
    is_composite = torch._C._dispatch_has_kernel(target.name()) and target._can_decompose()
    return name in _MISTRANSLATED or (is_composite and name not in _WHOLE)


def decomposed(program: Any, registry: Any) -> Any:
    """A new program, in which each element-wise operator has operands of one type."""
    kept = {*_decomp.get_onnx_implemented_overloads(registry)}
    table = _decomp.create_onnx_friendly_decomposition_table(kept)
    for target in map(operator.attrgetter, _LINEAR):
        target = target(torch.ops.aten)
        table[target] = functools.partial(_by_parts, target, table.get(target))
    for target in map(operator.attrgetter, _KEEPING_NUMBERS):
        target = target(torch.ops.aten)
        table[target] = functools.partial(_in_32_bits, target, table.get(target))
    table = {target: _unless_we_translate(target, function) for target, function in table.items()}
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        try:
            program = _remove_effect_tokens(program.run_decompositions(table))
            for node in call_nodes(program):
                if node.target in _WITHOUT_RESULTS:
                    node.graph.erase_node(node)
            # An output that gets a cast must be renamed in the signature too.
            with program.graph_module._set_replace_hook(program.graph_signature.get_replace_hook()):
                _fx_passes.insert_type_promotion_nodes(program.graph_module)
        except Exception as error:
            raise FerryError(f"PyTorch can't decompose the program: {error}") from error
    _fx_passes.remove_assertion_nodes(program.graph_module)
    program.graph.eliminate_dead_code()  # What only assertions read needs no translation.
    for node in call_nodes(program):
        if node.target is operator.floordiv:
            _round_down(node)
    return program


def call_nodes(program: Any) -> list[Any]:
    """Those of bodies too."""
    nodes = (x for module in program.graph_module.modules() for x in module.graph.nodes)
    return [x for x in nodes if x.op == "call_function" and x.target is not operator.getitem]


def _round_down(quotient: Any) -> None:
    """The exporter truncates a quotient of sizes, so it is made a whole one first."""
    a, b = quotient.args
    known = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in (a, b))
    if all(statically_known_true(x >= 0) for x in known):
        return
    with quotient.graph.inserting_before(quotient):
        remainder = quotient.graph.call_function(operator.mod, (a, b))
        multiple = quotient.graph.call_function(operator.sub, (a, remainder))
    remainder.meta, multiple.meta, quotient.args = quotient.meta, quotient.meta, (multiple, b)


def _unless_we_translate(target: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        is_ours = rule_for(target, is_complex=is_complex(args))
        return NotImplemented if is_ours else decomposition(*args, **kwargs)

    return decompose if rule_for(target) or rule_for(target, is_complex=True) else decomposition


def _by_parts(target: Any, of_reals: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_complex(args):
        return of_reals(*args, **kwargs) if of_reals else NotImplemented
    fills = target is torch.ops.aten.constant_pad_nd.default and any(args[2:])
    if fills or kwargs.get("dtype"):
        return NotImplemented

    def part(index: int, x: Any) -> Any:
        if is_complex(x):
            return torch.view_as_real(x.resolve_conj()).select(-1, index)
        is_real = isinstance(x, torch.Tensor) and x.is_floating_point()
        return torch.zeros_like(x) if index and is_real else x

    parts = (target(*tree_map(functools.partial(part, i), args), **kwargs) for i in (0, 1))
    return tree_map(lambda *pair: torch.view_as_complex(torch.stack(pair, -1)), *parts)


def _in_32_bits(target: Any, otherwise: Any, x: Any, y: Any, **kwargs: Any) -> Any:
    is_short = torch.is_tensor(x) and x.dtype in (torch.float16, torch.bfloat16)
    is_scalar = not torch.is_tensor(y) or (not y.ndim and is_short and y.dtype != x.dtype)
    if is_short and is_scalar and torch.result_type(x, y) == x.dtype:
        return target(x.float(), y, **kwargs).to(x.dtype)
    return otherwise(x, y, **kwargs) if otherwise else NotImplemented
