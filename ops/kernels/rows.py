"""An element-wise program on a block of rows, whose results may be reduced: a region's callee.

It takes a `BLOCK`, whose tensors are the operands other than scalars, and then the results.
"""

from collections.abc import Sequence
from functools import partial

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum, reduce_lanes
from onnx_ferry.ops.compiler.memory import Pointer, Record
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Value, constant, select, variable
from onnx_ferry.ops.kernels.evaluation import evaluate, in_memory, scalar
from onnx_ferry.ops.kernels.fused_layouts import BLOCK
from onnx_ferry.ops.kernels.programs import Combination, Program, Reduction


def main(
    argument: Pointer, program: Program, reductions: Sequence[Reduction | None], lanes: int
) -> None:
    block = Record(argument, BLOCK)
    rows, length = block["rows"], block["length"]
    fixed, tensors = block_operands(block, program)

    def run(lanes: int) -> None:
        for row in loop(rows):
            places = {index: start + row * step for index, (start, step) in tensors.items()}
            _run_row(program, reductions, fixed, places, lanes, length)

    if lanes == 1:
        run(1)
    else:
        with when(length >= lanes):
            run(lanes)
        with otherwise():
            run(1)


def block_operands(
    block: Record, program: Program
) -> tuple[dict[int, Value], dict[int, tuple[Pointer, Value]]]:
    """The scalars, and each tensor's start and step, by their places among operands and results."""
    scalars, starts, steps = (block.pointer(name, i64) for name in ("scalars", "starts", "steps"))
    fixed: dict[int, Value] = {}
    tensors: dict[int, tuple[Pointer, Value]] = {}
    results = [("result", type) for type in program.result_types]
    for index, (kind, type) in enumerate([*program.operands, *results]):
        if kind == "scalar":
            fixed[index] = scalar(scalars + (index - len(tensors)), type)
        else:
            tensors[index] = Pointer.at(starts[len(tensors)]), steps[len(tensors)]
    return fixed, tensors


def _run_row(
    program: Program,
    reductions: Sequence[Reduction | None],
    scalars: dict[int, Value],
    places: dict[int, Pointer],
    lanes: int,
    length: Value,
) -> None:
    """The last vector overlaps the one before. That only matters to a sum."""
    fixed, vectors = dict[int, Value | Pointer](scalars), {}
    for index, (kind, type) in enumerate(program.operands):
        if kind != "scalar":
            vectors[index] = place = places[index].view(in_memory(type))
            if kind != "tensor":
                fixed[index] = place if kind == "table" else place[0]
    types = enumerate(map(in_memory, program.result_types), len(program.operands))
    outputs = [places[index].view(type) for index, type in types]
    totals = {
        index: variable(x.identity(outputs[index].element), outputs[index].element * lanes)
        for index, x in enumerate(reductions)
        if x and x.along_rows
    }

    def read(position: Value, index: int) -> Value | Pointer:
        return fixed[index] if index in fixed else (vectors[index] + position).load(lanes)

    for start in loop(0, length, lanes):
        position = minimum(start, length - lanes)
        is_new = constant(range(lanes), i32) >= (start - position).to(i32)
        for index, y in enumerate(evaluate(program, partial(read, position), lanes)):
            place, reduction = outputs[index] + position, reductions[index]
            if reduction is None:
                place.store(y)
                continue
            new = select(is_new, y, 0) if reduction.op in ("add", "mean") else y
            if index in totals:
                totals[index].set(combine(reduction.op, totals[index], new))
            else:
                place.store(combine(reduction.op, place.load(lanes), new))
    for index, (output, reduction) in enumerate(zip(outputs, reductions, strict=True)):
        if reduction and reduction.along_rows:
            total = reduce_lanes(partial(combine, reduction.op), totals[index].get())
            output[0] = combine(reduction.op, output[0], total)


def combine(op: Combination, a: Value, b: Value) -> Value:
    """A NaN beats every number."""
    if op in ("add", "mean"):
        return a + b
    if a.type.kind != "f":
        return (maximum if op == "max" else minimum)(a, b)
    return select(b != b, b, select(a < b if op == "max" else b < a, b, a))
