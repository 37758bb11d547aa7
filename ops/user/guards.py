"""Where NumPy raises or takes care, and numba reads past an array or overwrites its own operand."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import errors, ir, ir_utils, types
from numba.extending import intrinsic, register_jitable
from numba.np import arrayobj

from onnx_ferry.ops.user.editing import expressions, object_of, typed_call_before

_Function = Callable[..., Any]
_jitable: Callable[[_Function], _Function] = register_jitable


def refuse_updates(state: Any) -> None:
    """For `x += 1` on an input, numba's own message is of an internal error."""
    for block in state.func_ir.blocks.values():
        for step, update in expressions(block, ("inplace_binop",)):
            source = ir_utils.guard(ir_utils.get_definition, state.func_ir, update.lhs)
            kind = state.args[source.index] if isinstance(source, ir.Arg) else None
            if isinstance(kind, types.Array) and not kind.mutable:
                raise errors.TypingError(f"cannot change {source.name} in place; copy it", step.loc)


@_jitable
def _check_mask(array: Any, mask: Any) -> None:
    for axis in range(mask.ndim):
        if mask.shape[axis] != array.shape[axis]:
            raise IndexError("a boolean index does not match the shape of the array")


@_jitable
def _check_along(array: Any, indices: Any, axis: Any) -> None:
    size = array.size if axis is None else array.shape[axis]
    for index in indices.flat:
        if not -size <= index < size:
            raise IndexError("index is out of bounds")


def check_indices(state: Any) -> None:
    """numba checks the indices in the user's code, but not those in its own."""

    def check_mask(block: Any, step: Any, array: Any, index: Any) -> None:
        indexed, mask = state.typemap[array.name], state.typemap[index.name]
        are_arrays = isinstance(indexed, types.Array) and isinstance(mask, types.Array)
        if are_arrays and mask.dtype == types.boolean:
            typed_call_before(state, block, step, _check_mask, array, index)

    for block in state.func_ir.blocks.values() if state.flags.boundscheck else ():
        for step, read in expressions(block, ("getitem",)):
            check_mask(block, step, read.value, read.index)
        for step in list(block.find_insts(ir.SetItem)):
            check_mask(block, step, step.target, step.index)
        for step, call in expressions(block, ("call",)):
            if object_of(state, call.func) is np.take_along_axis:
                given = dict(zip(("arr", "indices", "axis"), call.args, strict=False))
                given.update(call.kws)
                operands = given["arr"], given["indices"], given["axis"]
                typed_call_before(state, block, step, _check_along, *operands)


@intrinsic  # type: ignore[untyped-decorator]
def _may_overlap(_: object, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        extents = []
        for kind, value in zip(signature.args, arguments, strict=True):
            array = context.make_array(kind)(context, builder, value)
            shape, strides = (
                [builder.extract_value(sizes, axis) for axis in range(kind.ndim)]
                for sizes in (array.shape, array.strides)
            )
            extents += arrayobj.get_array_memory_extents(
                context, builder, kind, array, shape, strides, array.data
            )
        return arrayobj.extents_may_overlap(context, builder, *extents)

    return types.boolean(first, second), generate


@_jitable
def _apart(operand: Any, target: Any) -> Any:
    return np.copy(operand) if _may_overlap(operand, target) else operand


def separate_operands(state: Any) -> None:
    """`y[1:] += y[:-1]` adds the old values, as does a ufunc that is given its output."""

    def apart(block: Any, step: Any, operand: Any, target: Any) -> Any:
        kinds = (state.typemap[x.name] for x in (operand, target))
        if operand.name != target.name and all(
            isinstance(x, types.Array) and x.mutable for x in kinds
        ):
            return typed_call_before(state, block, step, _apart, operand, target)
        return operand

    for block in state.func_ir.blocks.values():
        for step, update in expressions(block, ("inplace_binop",)):
            update.rhs = apart(block, step, update.rhs, update.lhs)
        for step, call in expressions(block, ("call",)):
            if isinstance(ufunc := object_of(state, call.func), np.ufunc):
                inputs, outputs = call.args[: ufunc.nin], call.args[ufunc.nin :]
                for output in outputs:
                    inputs = [apart(block, step, x, output) for x in inputs]
                call.args = [*inputs, *outputs]
