"""Checks for `array.flat[i]`, where numba heeds neither the bounds nor a read-only array."""

from typing import Any

from numba.core import cgutils, errors, ir, types
from numba.extending import intrinsic

from onnx_ferry.ops.user.editing import call_before, expressions, insert_before, method_of, position


@intrinsic  # type: ignore[untyped-decorator]
def _inside(_: object, size: Any, index: Any) -> Any:
    """`index` from the front. It raises as numba's own check does, which loops can vectorize."""

    def generate(context: Any, builder: Any, _: object, arguments: Any) -> Any:
        count, given = arguments
        is_negative = builder.icmp_signed("<", given, given.type(0))
        place = builder.select(is_negative, builder.add(given, count), given)
        cgutils.do_boundscheck(context, builder, place, count)
        return place

    return (size(size, size), generate) if isinstance(index, types.Integer) else None


def _checked(block: Any, step: Any, array: Any, index: Any) -> Any:
    size = insert_before(block, step, ir.Expr.getattr(array, "size", step.loc))
    return call_before(block, step, _inside, size, index)


def check_indices(state: Any) -> None:
    def array_behind(variable: Any) -> Any:
        source = method_of(state, variable)
        return source.value if source and source.attr == "flat" else None

    for block in state.func_ir.blocks.values() if state.flags.boundscheck else ():
        for step, read in expressions(block, ("getitem", "static_getitem")):
            if array := array_behind(read.value):
                given = read.index if read.op == "getitem" else read.index_var
                index = _checked(block, step, array, given)
                step.value = ir.Expr.getitem(read.value, index, step.loc)
        for step in list(block.find_insts((ir.SetItem, ir.StaticSetItem))):
            if array := array_behind(step.target):
                given = step.index if isinstance(step, ir.SetItem) else step.index_var
                index = _checked(block, step, array, given)
                write = ir.SetItem(step.target, index, step.value, step.loc)
                block.body[position(block, step)] = write


def refuse_writes(state: Any) -> None:
    for block in state.func_ir.blocks.values():
        for step in block.find_insts((ir.SetItem, ir.StaticSetItem)):
            target = state.typemap[step.target.name]
            if isinstance(target, types.NumpyFlatType) and not target.array_type.mutable:
                raise errors.TypingError("cannot write to a readonly array", step.loc)
