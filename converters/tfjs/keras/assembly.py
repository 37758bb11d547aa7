"""The source graph that a Layers model grows into, with its ports, weights and state."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_ferry.converters.limits import check_shape
from onnx_ferry.converters.source import Obstacle, SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.converters.tfjs.keras.weights import WeightNames, weight_roles
from onnx_ferry.converters.tfjs.weights import Weights
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.state import next_name
from onnx_ferry.graphs.types.tensor_type import Array, DType, Shape

_MOST_INITIAL_ZEROS = 2**16


class Assembly:
    """Tensors have their names for keys, and weights `(name, 0)`."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self.weight_names = weights, WeightNames(weights or ())
        self._tensors: dict[TensorKey, SourceTensor] = {}
        self._nodes: list[SourceNode] = []
        self._inputs: list[str] = []
        self._names: Counter[str] = Counter()
        self.obstacles: list[Obstacle] = []
        self._variables: dict[object, str] = {}
        self._latest: dict[str, TensorKey] = {}

    def input(self, name: str, dtype: DType, shape: Shape, default: Array | None = None) -> str:
        check_shape(shape)
        name = unique_name(name, self._names)
        self._tensors[name] = SourceTensor(name, dtype, shape, default=default)
        self._inputs.append(name)
        return name

    def node(
        self,
        op: str,
        name: str,
        inputs: Sequence[TensorKey | None],
        attributes: Mapping[str, Any] | None = None,
        outputs: int = 1,
    ) -> list[TensorKey]:
        name = unique_name(name, self._names)
        keys: list[TensorKey] = [name]
        keys += [unique_name(f"{name}:{number}", self._names) for number in range(1, outputs)]
        self._nodes.append(SourceNode(op, name, inputs, keys, attributes or {}))
        return keys

    def refused(self, name: str, reason: str) -> TensorKey:
        """A tensor that can't be computed, which stands in the way only if it is needed."""
        key = (unique_name(f"{name}/refused", self._names), 1)
        self.obstacles.append(Obstacle(f"layer {name!r}: {reason}", [key]))
        return key

    def weights(
        self, kind: str, options: Mapping[str, Any], scopes: Sequence[str]
    ) -> list[TensorKey | None]:
        roles = weight_roles(kind, options)
        present = [role for role in roles if role]
        keys = [role and self._weight(scopes, role, present.index(role)) for role in roles]
        # Some ways of saving add the low-rank update to the weight, and store only the sum.
        if roles and options.get("lora_rank"):
            factors = [f"lora_{roles[0]}_{side}" for side in "ab"]
            if self.weight_names.has(scopes, factors[0]):
                parts = [keys[0], *(self._weight(scopes, role, len(roles)) for role in factors)]
                keys[:1] = self.node("Layer.lora", f"{scopes[0]}/{roles[0]}", parts, options)
        return keys

    def _weight(self, scopes: Sequence[str], role: str, number: int) -> TensorKey:
        if self._weights is None:  # The model is refused for its shards already.
            return role, 0
        try:
            name = self.weight_names.find(scopes, role, number)
        except FerryError as error:
            return self.refused(scopes[0], str(error))
        data = self._weights[name]
        if data.dtype != np.float32:
            return self.refused(scopes[0], f"the weight {name!r} must be float32, got {data.dtype}")
        self._tensors[name, 0] = SourceTensor(name, data.dtype, data.shape, data)
        return name, 0

    def read_state(self, owner: object, name: str, sizes: Sequence[int | None]) -> TensorKey:
        """The present value of a variable that starts as zeros. Unknown sizes start as 1."""
        if owner not in self._variables:
            if math.prod(size or 1 for size in sizes) > _MOST_INITIAL_ZEROS:
                sizes = [None] * len(sizes)
            shape = tuple(size or f"{name}_dim{axis}" for axis, size in enumerate(sizes))
            zeros = np.zeros([size or 1 for size in sizes], np.float32)
            self._variables[owner] = name = self.input(name, zeros.dtype, shape, zeros)
            self._latest[name] = name
        return self._latest[self._variables[owner]]

    def write_state(self, owner: object, value: TensorKey) -> None:
        self._latest[self._variables[owner]] = value

    def graph(self, name: str, outputs: Sequence[tuple[str, TensorKey]]) -> SourceGraph:
        taken = Counter(self._inputs)
        outputs = [*outputs, *((next_name(name), key) for name, key in self._latest.items())]
        outputs = [(unique_name(name, taken), key) for name, key in outputs]
        inputs = [(key, key) for key in self._inputs]
        return SourceGraph(name, inputs, outputs, self._nodes, self._tensors)
