"""What planning a graph takes from the model around it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_ferry.graphs.files.inference import inferred, tensor_stamps
from onnx_ferry.graphs.operator import DOMAIN, OPSET
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, value_type

_LIKELY_TURNS, _MOST_TURNS = 4, 32
_FEW_UNTYPED: Final = 2
"""So few tensors of no stated type can't make a region that is worth inferring them for."""


@dataclass(frozen=True)
class Setting:
    opset: int
    names: Iterator[str]
    """For new tensors."""
    guesses: Mapping[str, TensorType]
    """What onnx infers for the main graph's tensors that have no stamp."""
    trusts_sizes: bool
    """Whether a kernel may insist on fixed sizes. Guessed ones can be wrong, and stated ones may
    date from before someone made an input symbolic."""
    repeats: int = 1
    """About how often the graph runs in one run of the model."""

    @staticmethod
    def of(model: onnx.ModelProto, *, guessing: bool) -> "Setting":
        graph = model.graph
        stated = {value.name for value in (*graph.value_info, *graph.output)}
        made = (name for node in graph.node if node.op_type != "Constant" for name in node.output)
        untyped, guesses = {*made} - stated - {""}, {}
        if guessing and len(untyped) >= _FEW_UNTYPED:
            guesses = {
                x: found for x, found in tensor_stamps(inferred(model).graph) if x in untyped
            }
        inputs = (value_type(value.type) for value in graph.input)
        is_fixed = all(isinstance(x, TensorType) and x.size is not None for x in inputs)
        versions = (x.version for x in model.opset_import if x.domain in ("", "ai.onnx"))
        taken = stated | {tensor.name for tensor in graph.initializer}  # If it was bound before.
        names = (f"{DOMAIN}/bound_{number}" for number in itertools.count())
        fresh = (name for name in names if name not in taken)
        return Setting(next(versions, OPSET), fresh, guesses, is_fixed and not guesses)

    def inside(self, node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto]) -> "Setting":
        turns = _LIKELY_TURNS if node.op_type in ("Loop", "Scan") else 1
        if node.op_type == "Loop" and node.input and node.input[0] in constants:
            turns = min(max(as_count(read_constant(constants[node.input[0]])), 1), _MOST_TURNS)
        return replace(self, guesses={}, repeats=self.repeats * turns)


def read_constant(tensor: onnx.TensorProto) -> Array | None:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError):  # onnxruntime will say what is damaged.
        return None


def as_count(array: Array | None) -> int:
    """A Loop's limit, or 0 if this is none."""
    if array is None or array.size != 1 or array.dtype != np.int64:
        return 0
    return max(int(array.item()), 0)
