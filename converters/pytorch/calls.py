"""A call of a PyTorch operator, as a rule sees it."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from torch.onnx._internal.exporter._core import torch_dtype_to_onnx_dtype

from onnx_ferry import errors
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.tensor_type import DType, TensorType, as_dtype
from onnx_ferry.graphs.value import Value

_FILES: Final = """
    complex_numbers elementwise images indexing layers linalg ordering reductions
    resampling shaping special spectral user_operators
"""
_OPERANDS: Final = ("self", "other")
"""These are inputs even where an overload takes a number for them."""
_LIBRARIES: Final = [f"{Path(x.__file__ or '').parent}{os.sep}" for x in (torch, errors)]
_FRAME: Final = re.compile(r'File "(.*)", line (\d+), in .*\n?(?: {4}(.*))?')


@functools.cache
def rules() -> RuleTable:
    return RuleTable.of_files(__package__, _FILES)


def rule_for(operator: Any, *, is_complex: bool = False) -> Rule | None:
    """That of this very overload, or else of all the operator's."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    name = str(operator).removeprefix("aten.")
    keys = (key + ":complex" * is_complex for key in (name, name.rpartition(".")[0]))
    return next((rules()[key] for key in keys if key in rules()), None)


@dataclass(frozen=True)
class TorchContext(Context):
    examples: Sequence[Any]
    """Each input as PyTorch traced it: a tensor without contents, a list of those, or a number."""
    gives_complex: bool

    def is_complex(self, index: int = 0) -> bool:
        """Whether the last axis of an input holds real and imaginary parts."""
        return is_complex(self.examples[index])


class Call:
    """What a node of an FX graph says, kept apart from the node."""

    def __init__(self, node: Any) -> None:
        self.name: str = node.name
        self.operator = node.target
        self.args, self.kwargs = node.args, node.kwargs
        self.sources: list[Any] = node.all_input_nodes
        self.is_complex = is_complex(torch.fx.node.map_arg(node.args, lambda x: x.meta.get("val")))
        example = node.meta.get("val")
        self.results = list(example) if isinstance(example, (list, tuple)) else [example]
        """A tensor without contents, or a symbol, for each output."""
        if not any(torch.is_tensor(x.meta.get("val")) for x in self.sources):
            self.is_complex = is_complex(self.results)
        self.rule = rule_for(self.operator, is_complex=self.is_complex)
        self._meta = node.meta

    def build(self, builder: Builder, values: Mapping[Any, Value]) -> Sequence[Value | None]:
        """Apply our rule, given a value for each of the `sources`."""
        assert self.rule is not None
        inputs, attributes = self._arguments()
        declared = [type_of(x) for x in self.results]
        tensors: dict[TensorKey, SourceTensor] = {
            i: SourceTensor(self.name, x.dtype, x.shape) for i, x in enumerate(declared)
        }
        convert = functools.partial(_converted, values)
        node = SourceNode(str(self.operator), self.name, (), [*tensors], convert(attributes))
        graph = SourceGraph(self.name, (), (), [node], tensors)
        examples = torch.fx.node.map_arg(inputs, lambda x: x.meta["val"])
        context = TorchContext(builder, node, graph, _no_bodies, examples, is_complex(self.results))
        operands = [_as_tensor(builder, x, examples) for x in convert(inputs)]
        results = self.rule(context, operands)
        return [
            results[i].astype(x.dtype) if i < len(results) else None for i, x in enumerate(declared)
        ]

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and the attributes, with the schema's defaults."""
        inputs, attributes = [], {}
        for index, formal in enumerate(self.operator._schema.arguments):
            given = self.kwargs.get(formal.name, formal.default_value)
            given = self.args[index] if index < len(self.args) else given
            if "Tensor" in str(formal.type) or formal.name in _OPERANDS:
                inputs.append(given)
            else:
                is_short = formal.N and isinstance(given, (list, tuple)) and len(given) == 1
                is_short = is_short and formal.name not in ("dim", "dims")
                attributes[formal.name] = list(given) * formal.N if is_short else given
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, attributes

    def __str__(self) -> str:
        """The operator, and the innermost line outside PyTorch that led to it."""
        text = str(self.operator) if hasattr(self.operator, "_schema") else self.operator.__name__
        text += " of complex numbers" * self.is_complex
        frames = _FRAME.findall(self._meta.get("stack_trace") or "")
        own = [frame for frame in frames if is_users(frame[0])] or frames
        if not own:
            return text
        file, line, code = own[-1]
        return f"{text} at {file}:{line}" + f" (`{code.strip()}`)" * bool(code)


def is_users(file: str) -> bool:
    """Whether a frame's file is not PyTorch's, ours or generated."""
    return not file.startswith((*_LIBRARIES, "<eval_with_key>"))


def type_of(example: Any) -> TensorType:
    """A complex tensor has a last axis of two floats, and a symbolic number is a scalar."""
    if not isinstance(example, torch.Tensor):
        kinds = {torch.bool: (bool, torch.SymBool), torch.int64: (int, torch.SymInt)}
        dtype = next((x for x in kinds if isinstance(example, kinds[x])), torch.float32)
        return TensorType(dtype_of(dtype), ())
    sizes = [str(size) for size in example.shape] + ["2"] * example.is_complex()
    return TensorType(dtype_of(example.dtype), tuple(int(x) if x.isdigit() else x for x in sizes))


def dtype_of(dtype: Any) -> DType:
    return as_dtype(int(torch_dtype_to_onnx_dtype(dtype.to_real())))


def is_complex(argument: Any) -> bool:
    if isinstance(argument, (list, tuple)):
        return any(map(is_complex, argument))
    return isinstance(argument, complex) or (torch.is_tensor(argument) and argument.is_complex())


def _converted(values: Mapping[Any, Value], argument: Any) -> Any:
    if isinstance(argument, dict):
        return {name: _converted(values, item) for name, item in argument.items()}
    if isinstance(argument, (list, tuple)):
        return [_converted(values, item) for item in argument]
    if isinstance(argument, torch.dtype):
        return dtype_of(argument)
    return values[argument] if isinstance(argument, torch.fx.Node) else argument


def _as_tensor(builder: Builder, operand: Any, examples: Sequence[Any]) -> Any:
    """A number takes the type that PyTorch gives it beside the first tensor."""
    if isinstance(operand, complex):
        return builder.constant(np.array([operand.real, operand.imag]))
    if not isinstance(operand, (int, float)):
        return operand
    beside = next((x.dtype for x in examples if isinstance(x, torch.Tensor)), torch.bool)
    dtype = dtype_of(torch.result_type(torch.empty(1, dtype=beside), operand))
    return builder.constant(np.array(operand).astype(dtype))


def _no_bodies(body: SourceGraph, arguments: Sequence[Value]) -> list[Value]:
    raise AssertionError("PyTorch's exporter translates control flow")
