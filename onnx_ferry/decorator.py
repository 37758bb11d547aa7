"""`operator`, which makes an ONNX operator of a function on NumPy arrays."""

import dataclasses
import functools
import importlib
import inspect
import logging
import re
import sys
from collections.abc import Callable
from typing import Any

import onnx

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.operator import DOMAIN, gaps, operator_name
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import ELEMENT_TYPES, Port
from onnx_ferry.ops.schemas import register_schema
from onnx_ferry.ops.user.attributes import Attribute
from onnx_ferry.ops.user.definition import Definition, UserOperator
from onnx_ferry.ops.user.strings import whole_array

_RESERVED_DOMAINS = rf"({DOMAIN}|ai\.onnx|com\.microsoft|com\.ms\.internal)(\..*)?"


def operator(
    *,
    domain: str,
    shape: Callable[..., Any],
    body: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    compile: bool | None = None,
    bounds_check: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function on NumPy arrays an operator of `domain`, under the function's name.

    Its positional parameters are inputs, optional where they default to None, and its keyword-only
    ones attributes. The result computes when called on arrays or PyTorch's tensors, and adds a node
    when called on graph values or under `from_torch`.

    Each of these takes the attributes too:

    - `shape(*inputs)`, of things with a `dtype` and a `shape`, gives `(dtype, shape)` or a list of
      those. A size of None depends on the data.
    - `body(*inputs)`, of graph values, computes the same. It makes a saved model portable.
    - `gradient(*inputs, *outputs, *upstream)`, of graph values, gives each input's gradient.

    The function is compiled if that gives NumPy's answer, and otherwise runs as Python, under the
    GIL. `compile=True` refuses what it can't compile, and `compile=False` never compiles. Compiled
    code checks its indices if `bounds_check` is set.
    """

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        function = _without_numba(function)
        name = getattr(function, "__name__", repr(function))
        with located(name):
            _check_names(domain, name)
            if compile and not inspect.isfunction(function):
                raise FerryError("only Python functions can be compiled; leave out compile=True")
            inputs, attributes = _parameters(function)
            _check_callable("shape", shape, inputs, attributes)
            if body is not None:
                _check_callable("body", body, inputs, attributes)
        definition = Definition(function, shape, body, gradient, compile, bounds_check, attributes)
        members = {
            "__doc__": function.__doc__ or "",
            "domain": domain,
            "definition": definition,
            "has_body": body is not None,
            "input_ports": inputs,
            "output_ports": [Port("outputs", "T", "", "Variadic", homogeneous=False)],
            "type_variables": {f"T{i}": ELEMENT_TYPES for i in ("", *range(len(inputs)))},
        }
        kind = type(name, (UserOperator,), members)
        register_schema(kind)
        return _entry(kind, function)

    return define


def _entry(kind: type[UserOperator], function: Callable[..., Any]) -> Callable[..., Any]:
    signature, address = inspect.signature(function), id(kind)
    fixed = [port.name for port in kind.input_ports if port.option != "Variadic"]
    variadic = [port.name for port in kind.input_ports[len(fixed) :]]

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = dict(signature.bind(*arguments, **keywords).arguments)
        except TypeError as error:
            raise FerryError(f"{kind.op_type}: {error}") from None
        inputs = [given.pop(name, None) for name in fixed]
        inputs += [x for name in variadic for x in given.pop(name, ())]
        while 0 < len(inputs) <= len(fixed) and inputs[-1] is None:
            inputs.pop()
        operands = [x for x in inputs if x is not None]
        if _is_for_pytorch(operands, given):
            from onnx_ferry.runtime import pytorch

            return pytorch.call(address, operands, gaps(inputs), given)
        with located(kind.op_type):
            operands = [x if isinstance(x, Value) else whole_array(x) for x in operands]
            node = kind.with_settings(given).omitting(gaps(inputs))
            types = [
                x.type if isinstance(x, Value) else TensorType(x.dtype, x.shape) for x in operands
            ]
            results, is_list = node.rule(types).infer(types)
        outputs = dataclasses.replace(node, output_count=len(results))(*operands)
        return outputs if is_list else outputs[0]

    call.ferry_operator = kind  # type: ignore[attr-defined]
    return call


def _is_for_pytorch(operands: list[Any], attributes: dict[str, Any]) -> bool:
    """Only a program that has imported PyTorch can have its tensors."""
    if (torch := sys.modules.get("torch")) is None or any(isinstance(x, Value) for x in operands):
        return False
    return any(
        isinstance(x, (torch.Tensor, torch.SymInt)) for x in (*operands, *attributes.values())
    )


def _without_numba(function: Any) -> Any:
    """The function under numba's own decorator, if it has that."""
    plain = getattr(function, "py_func", function)
    is_parallel = getattr(function, "targetoptions", {}).get("parallel")
    if is_parallel and "prange" not in plain.__code__.co_names:
        message = "%s: parallel=True changes nothing; a loop over numba.prange is what uses threads"
        logging.getLogger("onnx_ferry").warning(message, plain.__name__)
    return plain


def _check_names(domain: str, name: str) -> None:
    if not isinstance(domain, str) or not domain or re.fullmatch(_RESERVED_DOMAINS, domain):
        raise FerryError(f"needs a domain of your own, such as 'com.example', got {domain!r}")
    if not name.isidentifier() or operator_name(name, domain) != name:
        raise FerryError("needs a name, as `def` gives, that doesn't end in __ and a number")
    if any(x.name == name and x.domain != domain for x in onnx.defs.get_all_schemas()):
        # Importing this, as onnxscript and PyTorch's exporter do, fails once two names clash.
        importlib.import_module("onnx.reference")


def _parameters(function: Callable[..., Any]) -> tuple[list[Port], dict[str, Attribute]]:
    inputs: list[Port] = []
    attributes = {}
    for name, parameter in inspect.signature(function).parameters.items():
        port = functools.partial(Port, name, f"T{len(inputs)}", "")
        if parameter.kind is parameter.KEYWORD_ONLY:
            attributes[name] = Attribute.of(parameter)
        elif parameter.kind is parameter.VAR_KEYWORD:
            raise FerryError(f"takes a fixed set of attributes, not {parameter}")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            inputs.append(port("Variadic", homogeneous=False, fewest=0))
        elif parameter.default is None or parameter.default is parameter.empty:
            inputs.append(port("Optional" if parameter.default is None else "Single"))
        else:
            raise FerryError(
                f"the input {name} can default only to None; attributes come after a `*`"
            )
    if not inputs:
        raise FerryError("needs an input")
    return inputs, attributes


def _check_callable(
    role: str, function: Callable[..., Any], inputs: list[Port], attributes: dict[str, Attribute]
) -> None:
    try:
        inspect.signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise FerryError(f"{role} must take each input and each attribute: {error}") from None
