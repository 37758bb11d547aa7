"""A kernel of machine code alone for a user's function, where there can be one."""

import hashlib
import struct
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.compiler import cache
from onnx_ferry.ops.compiler.code import Compiled
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.user.attributes import Setting
from onnx_ferry.ops.user.plan import Plan
from onnx_ferry.ops.user.shapes import ShapeRule, UntraceableError
from onnx_ferry.ops.user.snapshot import identify

_NEEDS_PYTHON = b"needs Python: "
_built: dict[str, bytes] = {}


def standalone_launch(
    function: FunctionType,
    bounds_check: bool,
    rule: ShapeRule,
    inputs: Sequence[TensorType],
) -> Launch | str:
    """The launch of a kernel that needs no Python, or why there is none."""
    plan = _plan(function.__name__, rule, inputs)
    if isinstance(plan, str):
        return plan
    identity, processor = identify(function), target()
    facts = repr((identity.digest, bounds_check, plan, processor))
    symbol = f"user_{hashlib.sha256(facts.encode()).hexdigest()[:32]}"
    entry = cache.entry_name(symbol, __name__, processor)
    if not (code := _built.get(symbol) or (identity.lasting and cache.read(entry))):
        cache.announce(plan.name)
        with LOCK:
            from onnx_ferry.ops.user import jit, standalone

            jitted = jit.jitted(function, bounds_check)
            made = standalone.object_code(jitted, plan, rule.settings, symbol, processor)
        code = _NEEDS_PYTHON + made.encode() if isinstance(made, str) else made
        if identity.lasting:
            cache.write(entry, code)
    _built[symbol] = code
    if code.startswith(_NEEDS_PYTHON):
        return code.removeprefix(_NEEDS_PYTHON).decode()
    return Launch(Compiled(symbol, code), tuple(_parameters(rule.settings)))


def _plan(name: str, rule: ShapeRule, inputs: Sequence[TensorType]) -> Plan | str:
    if any(x.shape is None for x in inputs):
        return "the rank of an input is unknown until the run"
    # One kernel serves every size if the rule allows.
    for keeps_sizes in (False, True):
        general = tuple(_general(x, keeps_sizes) for x in inputs)
        try:
            cases = tuple(rule.cases(general))
        except UntraceableError as error:
            reason = f"some sizes are unknown until the run, and for those {error}"
            continue
        kinds = {
            tuple((x.dtype, x.unsized) for x in case.outputs) for case in cases if case.outputs
        }
        if len(kinds) == 1:
            return Plan(name, general, tuple(map(_compiled_in, rule.settings.values())), cases)
        reason = "the rank of an output depends on sizes that are unknown until the run"
    return reason


def _general(x: TensorType, keeps_sizes: bool) -> TensorType:
    dims = (dim if keeps_sizes and isinstance(dim, int) else None for dim in x.shape or ())
    return TensorType(x.dtype, tuple(dims))


def _compiled_in(setting: Any) -> object:
    if isinstance(setting, tuple):
        return tuple(map(_compiled_in, setting))
    return type(setting) if isinstance(setting, (int, float)) else setting


def _parameters(settings: Mapping[str, Setting]) -> list[int]:
    items = [x for item in settings.values() for x in (item if type(item) is tuple else [item])]
    return [
        struct.unpack("q", struct.pack("d", x))[0] if isinstance(x, float) else int(x)
        for x in items
        if isinstance(x, (int, float))
    ]
