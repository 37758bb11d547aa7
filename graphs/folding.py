"""A builder that computes at once whatever doesn't depend on the model's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from onnx_ferry.graphs import shape_arithmetic
from onnx_ferry.graphs.builder import Builder
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.tensor_type import BFLOAT16, STRING, Array, TensorType, static
from onnx_ferry.graphs.value import Value

# A folded result may outgrow its inputs by this many elements; larger ones stay nodes.
_MAX_GROWTH = 4096
# Likewise for all the given constants together, or a chain of Concats would double without end.
_MAX_TOTAL_GROWTH = 1 << 20
_RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# Folding DequantizeLinear would undo a model's quantization; the others are random.
_NEVER_FOLDED = frozenset(
    {"Bernoulli", "DequantizeLinear", "Dropout", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


class FoldingBuilder(Builder):
    """Folds constants, and follows symbolic sizes through the arithmetic of shapes.

    Reshapes and transposes of a constant are views of it. Other nodes are folded by onnxruntime,
    so that folding never changes a result.
    """

    _given_elements = 0

    def constant(self, data: npt.ArrayLike, name: str | None = None) -> Value:
        value = super().constant(data, name)
        self._given_elements += value.type.size or 0
        return value

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if all(x.constant is not None or x.dims is not None for x in inputs):
            types = self._infer(operator, inputs)
            if all(result.size is not None for result in types) and self._worthwhile(inputs, types):
                return tuple(operator.body(inputs))
        return super().apply(operator, inputs)

    def add_standard(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], types: Sequence[onnx.TypeProto]
    ) -> tuple[Value, ...]:
        if not all(proto.tensor_type.elem_type for proto in types):
            return super().add_standard(node, inputs, types)
        results = [TensorType.from_proto(proto) for proto in types]
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if arrays := self._fold(node, inputs, attributes, results):
            return tuple(self._adopt(array) for array in arrays)

        dims = shape_arithmetic.contents(node.op_type, inputs, attributes, results[0])
        if dims is not None and static(list(dims.flat)) is not None:
            return (self._adopt(dims.astype(results[0].dtype)),)
        outputs = super().add_standard(node, inputs, types)
        outputs[0].dims = dims
        if shape := shape_arithmetic.shape(node.op_type, inputs, attributes):
            self.refine(outputs[0], shape)
        return outputs

    def _fold(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        results: Sequence[TensorType],
    ) -> list[Array] | None:
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
        arrays = {name: x.constant for name, x in given.items() if x.constant is not None}
        if len(arrays) < len(given) or node.op_type in _NEVER_FOLDED:
            return None
        if node.op_type == "Transpose":
            return [arrays[node.input[0]].transpose(attributes.get("perm"))]
        if node.op_type in _RESHAPES and (shape := static(results[0].shape)) is not None:
            return [arrays[node.input[0]].reshape(shape)]
        if node.op_type == "Cast" and BFLOAT16 in (arrays[node.input[0]].dtype, results[0].dtype):
            pair = {arrays[node.input[0]].dtype, results[0].dtype}
            if pair == {BFLOAT16, np.dtype(np.float32)}:  # Python gets no bfloat16 from a session.
                return [arrays[node.input[0]].astype(results[0].dtype)]
        if not self._worthwhile(list(given.values()), results):
            return None
        return _evaluate(node, arrays, results, self.opset)

    def _worthwhile(self, inputs: Sequence[Value], results: Sequence[TensorType]) -> bool:
        produced = sum(result.size or 0 for result in results)
        consumed = sum(x.type.size or 0 for x in inputs)
        return produced <= min(consumed + _MAX_GROWTH, self._given_elements + _MAX_TOTAL_GROWTH)


def _evaluate(
    node: onnx.NodeProto, arrays: dict[str, Array], results: Sequence[TensorType], opset: int
) -> list[Array] | None:
    """The node's outputs, or None where onnxruntime can't give them."""
    if any(result.dtype in (BFLOAT16, STRING) or result.shape is None for result in results):
        return None
    graph = helper.make_graph(
        [node],
        node.op_type,
        [],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return list(session.run(None, {}))
    except Exception:  # They share no base class. Unfolded, the node fails only if it is run.
        return None
