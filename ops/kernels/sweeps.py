"""A program that reduces whole rows and goes on with the results, as a normalization does.

It is a callee as `rows` is. Each row is swept once more than reductions are nested, while it is in
the first cache. A few rows take each sweep in turn, so that none waits for its own sum.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Final

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import clamp, minimum, reduce_lanes
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i32
from onnx_ferry.ops.compiler.values import Value, as_value, constant, select, variable
from onnx_ferry.ops.kernels.evaluation import OPERATIONS, evaluate, in_memory
from onnx_ferry.ops.kernels.fused_layouts import BLOCK
from onnx_ferry.ops.kernels.programs import ROW_STEPS, Program, Step
from onnx_ferry.ops.kernels.rows import block_operands, combine

_MOST_ROWS, _GROUP_ELEMENTS = 8, 1 << 11
_VECTORS: Final = 4
_PART: Final = 1 << 12
"""A longer sum is made in parts, which loses fewer digits."""

_COMBINATIONS: Final[dict[str, tuple[Callable[[Value, Value], Value], float]]] = {
    "row_add": (Value.__add__, 0),
    "row_mean": (Value.__add__, 0),
    "row_max": (lambda a, b: combine("max", a, b), -math.inf),
    "row_min": (lambda a, b: combine("min", a, b), math.inf),
    "row_peak": (OPERATIONS["max"], -math.inf),
}


@dataclass(frozen=True)
class _Sweep:
    reductions: list[int]
    stores: Mapping[int, int]
    """A step for each of some tensors."""
    loads: Mapping[int, int]
    """For a step that an earlier sweep has kept, the tensor that holds it."""


def main(argument: Pointer, program: Program) -> None:
    block = Record(argument, BLOCK)
    rows, length = block["rows"], block["length"]
    scalars, tensors = block_operands(block, program)
    steps = enumerate(program.steps)
    totals = {index: stack(f32, _MOST_ROWS) for index, x in steps if x.op in ROW_STEPS}
    types = [in_memory(x) for x in (*(x.type for x in program.operands), *program.result_types)]
    group = clamp(_GROUP_ELEMENTS // (length + 1), 1, _MOST_ROWS)
    for top in loop(0, rows, group):
        for sweep in _sweeps(program):
            for row in loop(minimum(group, rows - top)):
                places = {
                    index: (start + (top + row) * step).view(types[index])
                    for index, (start, step) in tensors.items()
                }
                own = {index: x + row for index, x in totals.items()}
                _run(program, sweep, scalars, places, own, length)


def _sweeps(program: Program) -> Iterator[_Sweep]:
    """Where the later ones need one value alone, a last result's row keeps it meanwhile."""
    steps, levels, is_wide = program.steps, list[int](), list[bool]()
    for op, _, operands, number in steps:
        is_tensor = op == "operand" and program.operands[int(number)].kind == "tensor"
        levels.append(max((levels[x] for x in operands), default=0) + (op in ROW_STEPS))
        is_wide.append(is_tensor or (op not in ROW_STEPS and any(is_wide[x] for x in operands)))
    results, last = dict(enumerate(program.results, len(program.operands))), max(levels)
    spare = [x for x, step in results.items() if levels[step] == last and steps[step].type == f32]
    loads: dict[int, int] = {}
    for level in range(last + 1):
        later = [index for index in range(len(steps)) if levels[index] > level]
        reductions = [x for x in later if steps[x].op in ROW_STEPS and levels[x] == level + 1]
        needed = {x for index in later if index not in reductions for x in steps[index].operands}
        kept = [x for x in needed if levels[x] <= level and is_wide[x] and steps[x].operands]
        stores = {tensor: step for tensor, step in results.items() if levels[step] == level}
        keeps = spare and len(kept) == 1 and kept[0] not in loads and steps[kept[0]].type == f32
        yield _Sweep(reductions, stores | ({spare[0]: kept[0]} if keeps else {}), loads)
        loads = {kept[0]: spare[0]} if keeps else loads


def _run(
    program: Program,
    sweep: _Sweep,
    scalars: Mapping[int, Value],
    places: Mapping[int, Pointer],
    totals: Mapping[int, Pointer],
    length: Value,
) -> None:
    """One sweep of one row. What it doesn't need of the program, LLVM drops."""
    fixed: dict[int, Value | Pointer] = {**scalars}
    for index, (kind, _) in enumerate(program.operands):
        if kind in ("row", "table"):
            fixed[index] = places[index] if kind == "table" else places[index][0]
    fixed |= {-1 - index: total[0] for index, total in totals.items()}
    known = {**sweep.loads, **{index: -1 - index for index in totals}}
    steps = (
        Step("operand", x.type, (), known[index]) if index in known else x
        for index, x in enumerate(program.steps)
    )
    reduced = [program.steps[index] for index in sweep.reductions]
    wanted = *(x.operands[0] for x in reduced), *sweep.stores.values()
    part = Program(program.operands, tuple(steps), wanted)
    combinations = [_COMBINATIONS[x.op] for x in reduced]

    def accumulators(lanes: int) -> list[Value]:
        return [variable(identity, f32 * lanes) for _, identity in combinations]

    def compute(
        sums: list[Value],
        position: Value,
        lanes: int,
        new: Value | None = None,
        *,
        is_cut: bool = False,
    ) -> Callable[[], None]:
        """Reduces the lanes that are `new`, and gives what stores the vectors."""
        mask = new if is_cut else None

        def read(index: int) -> Value | Pointer:
            return fixed[index] if index in fixed else (places[index] + position).load(lanes, mask)

        def store() -> None:
            for tensor, y in zip(sweep.stores, values[len(sums) :], strict=True):
                (places[tensor] + position).store(y, mask)

        values = evaluate(part, read, lanes)
        for total, (function, identity), y in zip(sums, combinations, values, strict=False):
            total.set(function(total, y if new is None else select(new, y, identity)))
        return store

    lanes = target().isa.vector_bytes // f32.size
    wide, order, sums = lanes * _VECTORS, constant(range(lanes), i32), accumulators(lanes)
    with when(length < lanes):
        compute(sums, as_value(0), lanes, order < length.to(i32), is_cut=True)()
    with otherwise():
        # The last vector overlaps the one before, so it is read first and written last.
        end, last = length - 1 & -lanes, length - lanes
        store_last = compute(sums, last, lanes, order >= (end - last).to(i32))
        for start in loop(0, end & -wide, _PART):
            parts = accumulators(wide)
            for position in loop(start, minimum(start + _PART, end & -wide), wide):
                compute(parts, position, wide)()
            for total, (function, _), x in zip(sums, combinations, parts, strict=True):
                vectors = (x[first : first + lanes] for first in range(0, wide, lanes))
                total.set(function(total, reduce(function, vectors)))
        for position in loop(end & -wide, end, lanes):
            compute(sums, position, lanes)()
        store_last()
    for index, step, total in zip(sweep.reductions, reduced, sums, strict=True):
        y = reduce_lanes(_COMBINATIONS[step.op][0], total.get())
        totals[index][0] = y / length.to(f32) if step.op == "row_mean" else y
