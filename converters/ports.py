"""A converted model's inputs and outputs, in the axis order that the caller asked for."""

from collections.abc import Collection

import onnx_ir as ir

from onnx_ferry.converters.limits import MAX_NAME_LENGTH
from onnx_ferry.converters.source import SourceGraph, TensorKey
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.permutations import IDENTITY, Perm, channels_first, inverse, permuted
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value


class Ports:
    """Rules see the source's layout. A transpose at a port cancels against those of the layers."""

    def __init__(self, builder: Builder, graph: SourceGraph, turned: Collection[str]) -> None:
        names = list(dict([*graph.inputs, *graph.outputs]))
        for name in turned:
            if name not in names:
                raise FerryError(f"no input or output is called {name!r}; there are {names}")
        self._builder, self._graph, self._channels_first = builder, graph, turned
        self._turned_inputs: dict[ir.Value, Value] = {}
        self.defaults: dict[str | None, Array] = {}

    def add_input(self, name: str, key: TensorKey) -> Value:
        """The input as the source's nodes read it."""
        tensor = self._graph.tensor(key)
        if tensor.dtype is None:
            raise FerryError(f"input {name!r} has no declared element type")
        if len(name) > MAX_NAME_LENGTH:
            raise FerryError(f"input {name!r:.40}: a name has at most {MAX_NAME_LENGTH} characters")
        with located(f"input {name!r}"):
            order = self._order(name, TensorType(tensor.dtype, tensor.shape))
            port = self._builder.input(
                name, TensorType(tensor.dtype, permuted(tensor.shape, order))
            )
        port.quantization = tensor.quantization and tensor.quantization.transposed(order)
        if tensor.default is not None:
            self.defaults[name] = tensor.default.transpose(order) if order else tensor.default
        if not order:
            return port
        value = self._builder.op.Transpose(port, perm=inverse(order))
        self._turned_inputs[value.ir] = port
        return value

    def add_output(self, name: str, value: Value) -> None:
        with located(f"output {name!r}"):
            order = self._order(name, value.type)
        if order and value.ir in self._turned_inputs:  # It may have the input's name, too.
            value = self._turned_inputs[value.ir]
        elif order:
            value = self._builder.op.Transpose(value, perm=order)
        self._builder.output(name, value)

    def _order(self, name: str, tensor_type: TensorType) -> Perm:
        """What takes the source's axes to the port's."""
        if name not in self._channels_first:
            return IDENTITY
        rank = len(tensor_type.shape or ())
        if rank not in (4, 5):  # Three axes may be an image without a batch, or a sequence.
            raise FerryError(
                f"channels go first only at rank 4 (NHWC) or 5 (NDHWC), got {tensor_type}"
            )
        return channels_first(rank)
