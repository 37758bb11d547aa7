"""TensorFlow Lite's reader and rules, joined."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx_ferry.converters.common import tensorflow_ops
from onnx_ferry.converters.driver import Dialect, build_graph, constant_outputs
from onnx_ferry.converters.options import DEFAULT_OPTIONS
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import SourceGraph, SourceModel
from onnx_ferry.converters.tflite import reader
from onnx_ferry.converters.tflite.batches import with_given_batch
from onnx_ferry.converters.tflite.qdq import as_qdq
from onnx_ferry.converters.tflite.run_time_axes import for_any_axes
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import type_name
from onnx_ferry.graphs.value import Value

_FILES = """
    activations arithmetic casts control detection flex indexing landmarks layers mediapipe
    normalizations recurrent reductions resize sampling shaping spectra stablehlo
"""


def _read(data: bytes, path: Path) -> SourceModel:
    return reader.read(data, lambda graph: constant_outputs(DIALECT, graph))


def _for_given_shapes(graph: SourceGraph) -> SourceGraph:
    return with_given_batch(
        graph, lambda stored: build_graph(DIALECT, SourceModel("", stored), DEFAULT_OPTIONS).types
    )


def _apply(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    # Arithmetic on scales may overflow, as the runtime's does. Results saturate or are checked.
    with np.errstate(all="ignore"):
        results = for_any_axes(rule, context, inputs)
    # Declared shapes are often stale, but types are not.
    for key, value in zip(context.node.outputs, results, strict=False):
        declared = context.graph.tensor(key)
        if value.is_tensor and declared.dtype is not None and declared.dtype != value.dtype:
            raise FerryError(
                f"gives {type_name(value.dtype)}, but {declared.name!r} is declared as "
                f"{type_name(declared.dtype)}"
            )
    return results


RULES = RuleTable(tensorflow_ops.TFLITE_RULES, RuleTable.of_files(__package__, _FILES))
DIALECT: Dialect = Dialect(
    "TensorFlow Lite", _read, RULES, _apply, as_qdq=as_qdq, for_given_shapes=_for_given_shapes
)
