"""The public face of the builder."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final

import numpy.typing as npt
import onnx

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.foreign import foreign_node
from onnx_ferry.graphs.building.gradient import gradient
from onnx_ferry.graphs.building.standard import StandardOps, name_node
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.files.loading import ModelSource
from onnx_ferry.graphs.files.saving import save_model
from onnx_ferry.graphs.legal import FINISHING
from onnx_ferry.graphs.types.tensor_type import Dim, TensorType, as_dtype, as_shape
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.passes.opsets.joining import settle_opset

_FINISHING: Final = (settle_opset, FINISHING)


class Graph:
    """An ONNX model under construction. A wrong type or shape fails at the call that makes it."""

    def __init__(self, name: str = "graph") -> None:
        self._builder = Builder(name or "graph")
        self._builder.is_users = True

    @property
    def op(self) -> StandardOps:
        """The standard operators of opset 21: `g.op.Softmax(x, axis=0)`."""
        return self._builder.op

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[Dim]) -> Value:
        """Declare an input. A dimension is a size, a name, or None for any size."""
        with located(f"input {name!r}"):
            tensor_type = TensorType(as_dtype(dtype), as_shape(shape))
        return self._builder.input(name, tensor_type)

    def constant(self, array: npt.ArrayLike, name: str | None = None) -> Value:
        """Store `array` in the model, once however often it is used."""
        return self._builder.constant(array, name)

    def output(self, name: str, value: Operand, shape: Sequence[Dim] | None = None) -> None:
        """Declare an output. Give its `shape` where inference can't tell the rank."""
        value = self._builder.value(value)
        if shape is not None:
            with located(f"output {name!r}"):
                self._builder.refine(value, as_shape(shape))
        self._builder.output(name, value)

    def named(self, prefix: str) -> AbstractContextManager[None]:
        """Name the nodes added inside the `with` block `prefix/OpType`. Blocks nest."""
        return self._builder.named(prefix, nested=True)

    def node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Operand | None],
        outputs: Sequence[tuple[npt.DTypeLike, Sequence[Dim]]],
        attributes: Mapping[str, Any] | None = None,
        *,
        version: int = 1,
        name: str | None = None,
    ) -> tuple[Value, ...]:
        """Add a node of another domain, given a `(dtype, shape)` for each of its `outputs`.

        Nothing checks these types, and onnxruntime trusts them.
        """
        with located(f"{domain}::{op_type}"):
            if not outputs or not all(
                isinstance(x, (tuple, list)) and len(x) == 2 for x in outputs
            ):
                raise FerryError(f"outputs must list pairs of dtype and shape, got {outputs!r}")
            types = [TensorType(as_dtype(dtype), as_shape(shape)) for dtype, shape in outputs]
            node = foreign_node(self._builder, domain, version, op_type, inputs, attributes or {})
            node.resize_outputs(len(types))
            results = self._builder.append(node, types)
            name_node(results[0], name)
        return results

    def cond(
        self, condition: Operand, then: control_flow.Body, otherwise: control_flow.Body
    ) -> tuple[Value, ...]:
        """Add an If. Each branch takes no arguments and may use any value made before."""
        return control_flow.cond(self._builder, condition, then, otherwise)

    def loop(
        self,
        body: control_flow.Body,
        initial: Sequence[Operand] = (),
        *,
        count: Operand | None = None,
        condition: Callable[..., Operand] | None = None,
    ) -> tuple[Value, ...]:
        """Add a Loop that runs at most `count` times, and while `condition(*state)` holds.

        `body(iteration, *state)` returns the next state, then any values to stack over the
        iterations; the loop returns the same. A body that changes a shape is traced again.
        """
        return control_flow.loop(self._builder, body, initial, count, condition)

    def call(self, model: ModelSource, /, *inputs: Operand | None, **named: Operand | None) -> Any:
        """Add a whole model: a ModelProto, or any file that we read. Its weights are stored once.

        Inputs go in the model's order or by name, and those that have defaults may be left out.
        Gives a value, or a tuple of them if the model has several outputs. For a bundle,
        `member="NAME"` picks the model.
        """
        from onnx_ferry.converters.calling import call

        results = call(self._builder, model, inputs, named)
        return results if len(results) > 1 else results[0]

    def gradient(self, y: Value, wrt: Value, upstream: Operand) -> Value:
        """Add the nodes for the gradient of `sum(y * upstream)` with respect to `wrt`."""
        with located("gradient"):
            return gradient(self._builder, *map(self._builder.value, (y, wrt, upstream)))

    def model(self) -> onnx.ModelProto:
        """The model so far, with a portable body for each of our nodes."""
        return to_proto(export(self._builder, _FINISHING))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. Over 2 GB, its weights go to `<path>.data` beside it."""
        save_model(export(self._builder, _FINISHING), path)
