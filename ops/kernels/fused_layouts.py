"""The parameters of regions and sequences, which planners write and kernels read."""

from typing import Final

from onnx_ferry.ops.kernels.abi import words

REGION: Final = words(
    "rank",
    "reduced",  # A bit for each axis.
    "along_rows",  # A bit for each input, and then each output, that should vary along a row.
    "task_size",  # In elements.
    "task_width",  # The most elements of one row that a task takes.
    "joined_rows",  # How many short rows to take as one; or 0.
)
"""Each input's element size follows, then a `RESULT` for each output, then the scalars."""
LAST_AXIS: Final = 1 << 62
"""With this bit in `along_rows`, a row is the last axis alone."""
SCALARS: Final = -1
"""The rank of a region of scalars. onnxruntime takes any shape for an input declared as one."""
TABLE: Final = 0
"""The element size of an input that is not broadcast."""
RESULT: Final = words(
    "element_size",
    "sources",  # A bit for each input that it depends on.
    "reduces",
    "dropped",  # A bit for each axis that the output lacks.
    "initial",  # The bits from which a reduction starts.
    "is_mean",
    "adds_floats",  # A mean does too.
)
BLOCK: Final = words("scalars", "starts", "steps", "rows", "length")
"""What a region passes to its callee: each tensor's first address, and bytes from row to row."""

SEQUENCE: Final = words("steps", "kernels", "slots", "buffers", "bytes", "most_inputs", "most_axes")
"""A `BUFFER` for each buffer follows, and then the steps."""
BUFFER: Final = words("offset", "elements", "element_size")
STEP: Final = words("kernels", "inputs", "outputs", "parameters", "name")
"""The lists that this counts follow it:

- Which of the sequence's callees are the step's kernel and its callees. A *view* has none.
- Each input: a *slot* for a tensor. The sequence's own inputs fill the first slots. A negative
  number is minus the place, among the parameters, of a constant: offset in input 0, rank, sizes.
- Each output: its slot, and its buffer; or there `-1 - i` for the sequence's own output `i`.
- The kernel's parameters. A view only reshapes: it has its input's rank or -1, and then each size,
  which may be `INFERRED`, or `COPIED - axis`.
- The node's name, as a C string.
"""
INFERRED: Final = -1
COPIED: Final = -2

MOVE: Final = words("input", "output", "source", "target", "run")
"""Offsets and the length of what is contiguous, in bytes. `MOVE_AXES` of `MOVE_AXIS` follow."""
MOVE_AXIS: Final = words("size", "source", "target")
MOVE_AXES: Final = 3

REPEAT: Final = words("turns", "states", "bytes", "body_inputs", "body_outputs", "body_parameters")
"""There follow: for each input of the body, one of the loop's or `TURN`; a `CARRIED` for each
output of the body, and of the loop; the shapes; and, from `body_parameters`, the body's own."""
CARRIED: Final = words("offset", "bytes", "shape")
"""Where a turn's result lies, and the place among the parameters of a rank and sizes."""
TURN: Final = -1
