"""PyTorch as a host of users' operators.

One PyTorch operator stands for them all, so that autograd, `torch.export` and `torch.compile` see
each call. Its token says which.
"""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, STRING, Array, DType, TensorType
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.ops.user.attributes import Unread
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.ops.user.shapes import Case, Output, UntraceableError
from onnx_ferry.ops.user.sizes import Expression
from onnx_ferry.ops.user.strings import whole_array
from onnx_ferry.ops.user.tokens import definitions, gathered, operator_for, token_of

_NODE, _GRADIENT = "onnx_ferry::node", "onnx_ferry::gradient"
_SCHEMA = "(Tensor[] inputs, Tensor[] tensors, str token{}) -> Tensor[]"
_DTYPES = {getattr(torch, x.name): x for x in ELEMENT_TYPES if x != STRING}
_NO_STRINGS = "PyTorch has no tensors of strings; call it on arrays"

_Tensors = Sequence[torch.Tensor]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(
    address: int, operands: Sequence[Any], omitted: tuple[int, ...], given: Mapping[str, Any]
) -> Any:
    """What the function of the definition at `address` returns, as tensors.

    Dynamo keeps this call whole, as `torch.cond` needs, but can't keep a class among its arguments.
    """
    kind = definitions()[address]
    with located(kind.op_type):
        stated, names, tensors = dict(given), list[str](), list[torch.Tensor]()
        for name in (x.name for x in kind.definition.attributes.values() if x.element == "ndarray"):
            items = value if isinstance(value := given.get(name), (list, tuple)) else [value]
            if any(map(torch.is_tensor, items)):
                del stated[name]
                names += [name] * len(items)
                tensors += map(_operand, items)
        inputs = list(map(_operand, operands))
        for x in (*inputs, *tensors):  # PyTorch would drop it in silence.
            if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
                raise FerryError("has no gradient in forward mode")
        settings = stated | gathered(kind, names, map(_setting, tensors))
        node, types = kind.with_settings(settings).omitting(omitted), list(map(_type_of, inputs))
        results, is_list = node.rule(types).infer(types)
        if any(y.dtype == STRING for y in results):
            raise FerryError(_NO_STRINGS)
    token = token_of(dataclasses.replace(node, output_count=len(results)), stated, names)
    outputs = torch.ops.onnx_ferry.node(inputs, tensors, token)
    return tuple(outputs) if is_list else outputs[0]


def _operand(x: Any) -> torch.Tensor:
    if isinstance(x, torch.SymInt):
        return torch.full((), x, dtype=torch.int64)
    return x if torch.is_tensor(x) else _tensor(whole_array(x))


def _setting(x: torch.Tensor) -> Array | Unread:
    is_traced = is_fake(x) or x.is_meta or torch.compiler.is_compiling()
    return Unread(_type_of(x).dtype, tuple(map(int, x.shape))) if is_traced else _array(x)


def _type_of(x: torch.Tensor) -> TensorType:
    if x.dtype not in _DTYPES or x.layout != torch.strided:
        raise FerryError(f"takes dense tensors of ONNX's real types, got {x.dtype} ({x.layout})")
    return TensorType(_DTYPES[x.dtype], tuple(n if type(n) is int else None for n in x.shape))


def _array(x: torch.Tensor) -> Array:
    """A read-only view."""
    dtype = _type_of(x).dtype
    bits = x.detach().resolve_neg().view(torch.int16) if dtype == BFLOAT16 else x
    array: Array = bits.numpy(force=True).view(dtype)
    array.flags.writeable = False
    return array


def _tensor(array: Array) -> torch.Tensor:
    """A copy: the function may have given one array twice, or a global."""
    if array.dtype == STRING:
        raise FerryError(_NO_STRINGS)
    if array.dtype == BFLOAT16:
        return _tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _compute(inputs: _Tensors, tensors: _Tensors, token: str) -> _Tensors:
    node = operator_for(token, map(_array, tensors))
    return [_tensor(y).to(_device(inputs)) for y in node(*map(_array, inputs))]


def _device(inputs: _Tensors) -> torch.device:
    return next((x.device for x in inputs if not x.is_cpu), inputs[0].device)


def _trace(inputs: _Tensors, tensors: _Tensors, token: str) -> _Tensors:
    """Tensors without contents. A size that follows from no one formula depends on the data.

    The rule never sees PyTorch's symbols: comparing one would tie the model to the example's size.
    """

    def evaluate(expression: Expression) -> Any:
        if isinstance(expression, int):
            return expression
        name, left, right = expression
        a, b = evaluate(left), evaluate(right)
        return inputs[a].shape[b] if name == "size" else getattr(operator, name)(a, b)

    def is_possible(case: Case) -> bool:
        refuted = (torch.sym_not(evaluate(x)) if met else evaluate(x) for x, met in case.conditions)
        return not case.refusal and not any(map(statically_known_true, refuted))

    def size(choices: Sequence[Any]) -> Any:
        if None not in choices:
            first, *rest = map(evaluate, choices)
            if all(statically_known_true(first == x) for x in rest):
                return first
        return torch.library.get_ctx().new_dynamic_size()

    node, types = operator_for(token, map(_setting, tensors)), list(map(_type_of, inputs))
    with located(node.op_type):
        results = node.infer(types)
        if any(y.shape is None for y in results):
            raise FerryError("PyTorch needs each output's rank, and the shape rule leaves one open")
    try:
        cases = [case.outputs for case in node.rule(types).cases(types) if is_possible(case)]
    except UntraceableError:
        cases = []
    cases = cases or [tuple(Output(y.dtype, (None,) * len(y.shape or ())) for y in results)]
    outputs = []
    for index, y in enumerate(results):
        shape = [size(x) for x in zip(*(case[index].shape or () for case in cases), strict=True)]
        dtype = getattr(torch, y.dtype.name)
        outputs.append(torch.empty(shape, dtype=dtype, device=_device(inputs)))
    return outputs


def _remember(ctx: Any, inputs: Sequence[Any], output: _Tensors) -> None:
    operands, tensors, ctx.token = inputs
    ctx.counts = len(tensors), len(operands)
    ctx.save_for_backward(*tensors, *operands, *output)


def _backward(ctx: Any, upstream: _Tensors) -> tuple[Any, ...]:
    (start, count), saved = ctx.counts, ctx.saved_tensors
    tensors, values = saved[:start], [*saved[start:], *upstream]
    node = operator_for(ctx.token, map(_setting, tensors))
    if node.definition.gradient is None:
        raise FerryError(f"{node.op_type} has no gradient; define it with gradient=")
    if any(ctx.needs_input_grad[1]):
        raise FerryError(
            f"{node.op_type}: an attribute gets no gradient; detach it, or make it an input"
        )
    shares = torch.ops.onnx_ferry.gradient(values, tensors, ctx.token, count)
    return [x if x.is_floating_point() else None for x in shares], [None] * start, None


def _differentiate(values: _Tensors, tensors: _Tensors, token: str, count: int) -> _Tensors:
    """Each input's gradient, given `count` inputs, the outputs and the outputs' gradients."""
    node = operator_for(token, map(_array, tensors))
    session = _gradient_session(node, tuple(map(_type_of, values)), count)
    arrays = (_array(x.float() if x.dtype == torch.bfloat16 else x) for x in values)
    shares = session.run(None, {f"x{index}": x for index, x in enumerate(arrays)})
    return [_tensor(share).to(x) for x, share in zip(values, shares, strict=False)]


@lru_cache(maxsize=32)
def _gradient_session(node: UserOperator, types: Sequence[TensorType], count: int) -> Any:
    """onnxruntime's Python has no bfloat16, so the ports are wider."""
    from onnx_ferry.runtime.sessions import session

    def carried(dtype: DType) -> DType:
        return np.dtype(np.float32) if dtype == BFLOAT16 else dtype

    builder, end = Builder("gradient"), count + node.output_count
    builder.is_users = True
    values = [
        builder.input(f"x{index}", TensorType(carried(x.dtype), x.shape)).astype(x.dtype)
        for index, x in enumerate(types)
    ]
    shares = node.gradient(values[:count], values[count:end], values[end:])
    for index, (x, share) in enumerate(zip(values, shares, strict=False)):
        share = zeros(builder.op.Shape(x), x.dtype) if share is None else share
        builder.output(f"dx{index}", share.astype(carried(x.dtype)))
    return session(to_proto(export(builder)))


def _refuse_twice(*_: Any) -> None:
    raise FerryError("an operator made with ferry.operator has no second derivative in PyTorch")


torch.library.define(_NODE, _SCHEMA.format(""))
torch.library.impl(_NODE, "default", _compute)
torch.library.register_fake(_NODE, _trace)
torch.library.register_autograd(_NODE, _backward, setup_context=_remember)
torch.library.define(_GRADIENT, _SCHEMA.format(", int count"))
torch.library.impl(_GRADIENT, "default", _differentiate)
torch.library.register_fake(
    _GRADIENT, lambda values, *rest: [x.new_empty(x.shape) for x in values[: rest[-1]]]
)
torch.library.register_autograd(_GRADIENT, _refuse_twice)
