"""A region's pieces as a launch of `ops.kernels.region`."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, static
from onnx_ferry.ops.kernels.abi import launch
from onnx_ferry.ops.kernels.fused_layouts import LAST_AXIS, SCALARS, TABLE
from onnx_ferry.ops.kernels.programs import Kind, Program, Reduction
from onnx_ferry.targets.native.kernels import Input, add_kernel, in_shape, replace
from onnx_ferry.targets.native.pieces import Piece
from onnx_ferry.targets.native.terms import DTYPES, Assembly, Term, bits_of

_TASK_STEPS: Final = 1 << 19
"""Elements times steps that are worth handing to another thread."""
_POLYNOMIALS: Final = ("exp", "flushed_exp", "decay", "log", "sin", "cos", "tanh", "erf")
_POLYNOMIAL_STEPS: Final = 16
_LONG_PROGRAM: Final = 48
"""From this many steps, wider vectors only run out of registers."""
_SHORT_ROW, _MANY_ROWS, _JOINED_ROWS = 16, 256, 32
"""Rows that don't fill a vector are joined, if there are enough to pay for that."""
_SHORT_RUN, _MOST_CHANNELS = 8, 1 << 13


def add_region(scope: Scope, pieces: Sequence[Piece], frame: Shape) -> None:
    """In place of `pieces`: a kernel that works in the shape `frame`, between any reshapes."""
    nodes = {piece.node for piece in pieces}
    results = [x for x in pieces if x.reduction or scope.is_needed_beyond(x.output, nodes)]
    reframes = any(piece.is_reshape for piece in pieces)

    def framed(shape: Shape) -> Shape:
        whole = reframes and math.prod(static(shape) or ()) == math.prod(static(frame) or ())
        return frame if whole else shape

    row_axis = max((i for i, size in enumerate(frame) if size != 1), default=0) - len(frame)
    axes = next((piece.axes for piece in pieces if piece.reduction), frozenset())
    tensors: list[Input] = []

    def kind_of(leaf: Term) -> Kind:
        x = in_shape(leaf.leaf, framed(leaf.leaf.shape))
        tensors.append(x if axes else _along_short_runs(x, frame))
        return "tensor" if frame and _varies(tensors[-1].shape, row_axis) else "row"

    assembly = Assembly(kind_of)
    program = assembly.program({x.output: x.term for x in pieces}, [x.output for x in results])
    scalars = [source for source in assembly.sources if isinstance(source, int)]
    shapes = [x.shape for x in tensors]
    inputs = [
        source if operand.kind == "table" else tensors.pop(0)
        for operand, source in zip(program.operands, assembly.sources, strict=True)
        if not isinstance(source, int)
    ]

    shapes.append(tuple(1 if axis in axes else size for axis, size in enumerate(frame)))
    along_rows = row_axis + len(frame) in axes
    reductions = tuple(x.reduction and Reduction(x.reduction, along_rows) for x in results)
    length = _row_length(frame, row_axis, shapes)
    joined = _JOINED_ROWS if not axes and _joins_rows(frame, row_axis, length, shapes) else 0
    lanes = _lanes(program, length * (joined or 1))
    rank = len(frame) if frame or reframes else SCALARS
    parameters = _parameters(program, reductions, results, rank, joined)
    variant = (program,) if program.reduces_rows else (program, reductions, lanes)
    callee = launch("sweeps" if program.reduces_rows else "rows", variant).kernel
    kernel = dataclasses.replace(launch("region", (), *parameters, *scalars), callees=(callee,))
    types = [
        x.output.type if x.reduction else TensorType(x.output.dtype, framed(x.output.shape))
        for x in results
    ]
    old = [x.output for x in results]
    new = add_kernel("Region", kernel, inputs, types, [piece.node for piece in pieces])
    replace(scope.editor, old, [in_shape(y, x.shape) for x, y in zip(old, new, strict=True)])


def _parameters(
    program: Program,
    reductions: Sequence[Reduction | None],
    results: Sequence[Piece],
    rank: int,
    joined_rows: int,
) -> list[int]:
    """A `REGION`, and the records that follow it."""
    inputs = {index: x for index, x in enumerate(program.operands) if x.kind != "scalar"}
    reduced = sum({1 << axis for piece in results for axis in piece.axes})
    varying = [operand.kind == "tensor" for operand in inputs.values()]
    varying += [not (x and x.along_rows) for x in reductions]
    steps = sum(_POLYNOMIAL_STEPS if x.op in _POLYNOMIALS else 1 for x in program.steps)
    task_size = max(_TASK_STEPS // steps // 64, 16) * 64
    whole_rows = program.reduces_rows or any(x and x.along_rows for x in reductions)
    task_width = 2**62 if whole_rows else task_size
    along_rows = _bits(varying) | LAST_AXIS * program.reduces_rows
    words = [rank, reduced, along_rows, task_size, task_width, joined_rows]
    words += (TABLE if kind == "table" else type.size for kind, type in inputs.values())
    for piece, x, behind in zip(results, reductions, program.operands_behind(), strict=True):
        type, sources = piece.term.type, _bits(behind >> index & 1 for index in inputs)
        initial = bits_of(np.array(x.identity(type), DTYPES[type])) if x else 0
        dropped = 0 if piece.keeps_axes else reduced
        words += type.size, sources, bool(x), dropped, initial, piece.reduction == "mean"
        words.append(type.kind == "f" and piece.reduction in ("add", "mean"))
    return words


def _bits(flags: Iterable[int]) -> int:
    return sum(flag << place for place, flag in enumerate(flags))


def _varies(shape: Shape, axis: int) -> bool:
    return len(shape) >= -axis and shape[axis] != 1


def _row_length(frame: Shape, row_axis: int, shapes: Sequence[Shape]) -> float:
    length = 1.0
    for axis in range(row_axis, -len(frame) - 1, -1) if frame else ():
        if (size := frame[axis]) != 1:
            if any(_varies(shape, axis) != _varies(shape, row_axis) for shape in shapes):
                break
            length *= size if isinstance(size, int) else math.inf
    return length


def _along_short_runs(x: Input, frame: Shape) -> Input:
    """A constant for each channel is spelled out, where a channel has few elements in a row."""
    if not isinstance(x, np.ndarray) or x.size > _MOST_CHANNELS:
        return x
    channels = np.trim_zeros(np.array(x.shape) - 1, "b").size
    run = static(frame[len(frame) - x.ndim + channels :])
    if run is None or math.prod(run) >= _SHORT_RUN:
        return x
    return np.broadcast_to(x, (*x.shape[:channels], *run)).copy()


def _joins_rows(frame: Shape, row_axis: int, length: float, shapes: Sequence[Shape]) -> bool:
    """Whether rows are short and many, and each tensor is whole, one row or one number."""

    def size(shape: Shape) -> float:
        return math.prod(static(shape) or (math.inf,) * len(shape))

    parts = (shape for shape in shapes if shape != frame and size(shape) > 1)
    is_regular = all(_varies(shape, row_axis) and size(shape) == length for shape in parts)
    return is_regular and length < _SHORT_ROW and size(frame) >= _MANY_ROWS * length


def _lanes(program: Program, row_length: float) -> int:
    """Byte shuffles need wide vectors, and polynomials need several in flight."""
    has_bytes = any(kind == "table" and type.size == 1 for kind, type in program.operands)
    if has_bytes or any(step.op in _POLYNOMIALS for step in program.steps):
        most = 32
    else:
        most = 16 if len(program.steps) < _LONG_PROGRAM else 8
    return next(lanes for lanes in (32, 16, 8, 4, 1) if lanes <= min(most, row_length))
