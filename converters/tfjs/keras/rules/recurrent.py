"""Recurrent layers: ONNX's own node where it means the same, and otherwise a Loop."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from onnx_ferry.converters.common.creation import full_like
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.shaping import concat, pad, stack
from onnx_ferry.converters.common.slicing import reverse
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.keras.cells import RECURRENT_LAYERS, Cell, in_state_order
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank
from onnx_ferry.converters.tfjs.keras.rules.stepping import Run, initial_states, run_in_a_loop
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_STANDARD = {"GRU": ("GRU", (0, 1, 2)), "LSTM": ("LSTM", (0, 3, 1, 2)), "SimpleRNN": ("RNN", (0,))}
"""ONNX's operator, and Keras's numbers for the gates in ONNX's order."""
_PLAIN = {"relu": ("Relu",), "sigmoid": ("Sigmoid",), "tanh": ("Tanh",)}
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    **_PLAIN,
    "elu": ("Elu", 1.0),
    "hard_sigmoid": ("HardSigmoid", 0.2, 0.5),
    "hard_sigmoid_of_keras_3": ("HardSigmoid", 1 / 6, 0.5),
    "linear": ("Affine", 1.0, 0.0),
    "softsign": ("Softsign",),
}
"""Each with its alpha and beta. onnxruntime's RNN takes only the plain ones, and its softplus
overflows from 89 on."""
_WITHOUT_NANS = "onnx_ferry.without_nans"
"""In the `meta` of a node's outputs: what its kernel gave, and for each step a zero or a NaN."""
_MERGES: dict[str, Callable[[Value, Value], Value]] = {
    "ave": lambda a, b: (a + b) * 0.5,
    "concat": lambda a, b: concat([a, b], -1),
    "mul": Value.__mul__,
    "sum": Value.__add__,
}


@RULES.add(*RECURRENT_LAYERS)
def recurrent(
    context: Context,
    x: Value,
    *operands: Value | None,
    stacks: Sequence[Sequence[Cell]],
    merge_mode: str | None,
    return_sequences: bool = False,
    zero_output_for_mask: bool = False,
    time_major: bool = False,
) -> list[Value]:
    """`stacks` has the cells of each direction, and `cells.add_recurrent` orders the operands."""
    if time_major or merge_mode not in (None, *_MERGES):
        raise FerryError("time_major is not supported" if time_major else "unknown merge_mode")
    check_rank(x, 3, or_more=True)
    mask, *rest = operands
    runs = _runs(stacks, iter(rest))
    steps, mask = _swapped(x), None if mask is None else _swapped(mask)
    if mask is None and _are_one_node(stacks):
        results = [[result] for result in _standard_node(context, steps, [run for (run,) in runs])]
    else:
        results = [list(_run_stack(context, steps, mask, levels)) for levels in runs]

    outputs = [levels[-1][0 if return_sequences else 1] for levels in results]
    y = [_MERGES[merge_mode](*outputs)] if merge_mode and len(outputs) == 2 else outputs
    if zero_output_for_mask and mask is not None:
        kept = mask if return_sequences else mask[0 if stacks[0][0].backwards else -1]
        kept = context.op.Unsqueeze(kept, list(range(kept.ndim, y[0].ndim)))
        y = [context.op.Where(kept, item, 0) for item in y]
    if return_sequences:  # In the order in which the first direction meets the steps.
        y = [_swapped(reverse(item, [0]) if stacks[0][0].backwards else item) for item in y]
    for cells, levels in zip(stacks, results, strict=True):
        y += [state for level, _ in in_state_order(cells) for state in levels[level][1:]]
    return y


def _runs(stacks: Sequence[Sequence[Cell]], operands: Iterator[Any]) -> list[list[Run]]:
    weights = [[tuple(islice(operands, 3)) for _ in cells] for cells in stacks]
    runs = []
    for cells, held in zip(stacks, weights, strict=True):
        states = {n: list(islice(operands, len(cell.states))) for n, cell in in_state_order(cells)}
        runs.append([Run(cell, states[n], *held[n]) for n, cell in enumerate(cells)])
    return runs


def _run_stack(
    context: Context, steps: Value, mask: Value | None, levels: Sequence[Run]
) -> Iterator[list[Value]]:
    """Each cell's outputs and last states. It finishes the sequence before the next cell begins."""
    for run in levels:
        if mask is None and _functions(run.cell):
            (result,) = _standard_node(context, steps, [run])
        else:
            result = run_in_a_loop(context, steps, mask, run)
        steps = result[0]
        yield result


def _are_one_node(stacks: Sequence[Sequence[Cell]]) -> bool:
    """Whether they are the two directions that one of ONNX's nodes can have."""
    cells = [cell for cells in stacks for cell in cells]
    forms = {(x.kind, x.units, x.options.get("reset_after")) for x in cells}
    is_pair = [x.backwards for x in cells] == [False, True]
    return is_pair and len(forms) == 1 and all(map(_functions, cells))


def _functions(cell: Cell) -> list[tuple[Any, ...]]:
    """The activations of ONNX's node for this cell, or none if there is no such node."""
    inner, gate = cell.activation.name, cell.gate.name
    names = {"GRU": [gate, inner], "LSTM": [gate, inner, inner], "SimpleRNN": [inner]}
    table, needed = _PLAIN if cell.kind == "SimpleRNN" else _FUNCTIONS, names.get(cell.kind, [])
    return [table[name] for name in needed] if table.keys() >= set(needed) else []


def _standard_node(context: Context, steps: Value, runs: Sequence[Run]) -> list[list[Value]]:
    """For each direction, its outputs in the order of `steps`, and then its last states."""
    for run in runs:
        run.check_matrices(steps)
    op, cell = context.op, runs[0].cell
    op_type, gates = _STANDARD[cell.kind]
    direction = "bidirectional" if len(runs) == 2 else "reverse" if cell.backwards else "forward"
    # The kernels turn a NaN into a number, where it should reach every later output and state.
    # Layers that all run forwards add those NaNs once, after the last.
    earlier = steps.ir.meta.get(_WITHOUT_NANS) if direction == "forward" else None
    steps = earlier[0] if earlier else steps

    def reordered(weight: Value) -> Value:
        blocks = op.Gather(weight.reshape([-1, len(gates), cell.units]), list(gates), axis=1)
        return blocks.reshape([-1, len(gates) * cell.units])

    def biases(run: Run) -> Value:
        """That of the input and that of the recurrence."""
        rows = reordered(full_like(run.kernel[0], 0) if run.bias is None else run.bias)
        return pad(rows, [0, 2 - rows.static_shape[0], 0, 0]).reshape([-1])

    def packed(role: str, parts: Sequence[Value]) -> Value:
        value = stack(parts, 0)
        context.builder.suggest_name(value, f"{context.node.name}/{role}")
        return value

    states: list[Value] = []
    if runs[0].states[0] is not None:
        given = (initial_states(run, [size_of(steps, 1), cell.units]) for run in runs)
        states = [stack(parts, 0) for parts in zip(*given, strict=True)]
    functions = [function for run in runs for function in _functions(run.cell)]
    results: Any = op[op_type](
        steps,
        packed("W", [_swapped(reordered(run.kernel)) for run in runs]),
        packed("R", [_swapped(reordered(run.recurrence)) for run in runs]),
        packed("B", [biases(run) for run in runs]),
        None,
        *states,
        direction=direction,
        hidden_size=cell.units,
        activations=[function[0] for function in functions],
        activation_alpha=[function[1] for function in functions if len(function) > 1] or None,
        activation_beta=[function[2] for function in functions if len(function) > 2] or None,
        linear_before_reset=1 if runs[0].resets_after else None,
        outputs=1 + len(cell.states),
    )

    def part(result: Value, side: int) -> Value:
        axis = result.ndim - 3
        return op.Gather(result, side, axis=axis) if len(runs) > 1 else op.Squeeze(result, [axis])

    nans = op.ReduceSum(op.Clip(steps, 0, 0), [2])
    nans = nans + earlier[1] if earlier else nans
    in_any_step = op.ReduceSum(nans, [0], keepdims=0)
    sides = []
    for side, run in enumerate(runs):
        outputs, *last = (part(result, side) for result in results)
        marked = outputs + op.CumSum(nans, 0, reverse=int(run.cell.backwards))
        if not run.cell.backwards:
            marked.ir.meta[_WITHOUT_NANS] = outputs, nans
        sides.append([marked, *(state + in_any_step for state in last)])
    return sides


def _swapped(x: Value) -> Value:
    """With its first two axes exchanged."""
    check_rank(x, 2, or_more=True)
    perm, before = (1, 0, *range(2, x.ndim)), x.ir.producer()
    if before is not None and before.inputs[0] and permutation_of(before) == perm:
        return x.builder.lookup(before.inputs[0])
    return x.builder.op.Transpose(x, perm=perm)
