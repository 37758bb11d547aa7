"""A Layers model as a source graph: one node for each call of a layer, nested models unfolded."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_ferry.converters.source import SourceModel, TensorKey, unhandled_reason
from onnx_ferry.converters.tensorflow.fields import Json, expect, field, whole_number
from onnx_ferry.converters.tfjs.keras.assembly import Assembly
from onnx_ferry.converters.tfjs.keras.cells import RECURRENT_LAYERS, add_recurrent, is_stateful
from onnx_ferry.converters.tfjs.keras.config import options_of, plain, unknown_options
from onnx_ferry.converters.tfjs.keras.masking import Signal, mask_after
from onnx_ferry.converters.tfjs.keras.rules import LAYERS, SEVERAL_INPUTS, operations
from onnx_ferry.converters.tfjs.keras.rules.core import TRAINING_ONLY
from onnx_ferry.converters.tfjs.keras.topology import Layer, Network, Parser, Reference
from onnx_ferry.converters.tfjs.keras.weights import unused_weights
from onnx_ferry.converters.tfjs.weights import read_weights
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import DType

_UNFOLDING = 16
_SPARE_CALLS = 2**12
_INPUT_TYPES = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16")
_STEPWISE = frozenset({"Activation", "Dense", "Dropout"})
"""Layers that mean the same with an axis of steps as without."""


class LayersModel(SourceModel):
    """A source whose operators are Keras's layer classes."""


def is_layers_model(document: Json) -> bool:
    keys = field(document, "modelTopology", dict).keys()
    return document.get("format") == "layers-model" or not keys.isdisjoint(
        {"className", "class_name", "model_config"}
    )


def read_layers_model(document: Json, path: Path) -> LayersModel:
    topology = field(document, "modelTopology", dict)
    parser = Parser()
    model = parser.layer(topology.get("model_config") or topology)
    if model.network is None:
        raise FerryError(f"the class {model.kind!r} is neither a Sequential nor a Model")
    weights, shards, faults = read_weights(document, path)
    assembly = Assembly(weights)
    tracer = _Tracer(assembly, parser, str(topology.get("keras_version")))
    graph = assembly.graph(model.name, tracer.model(model.name, model.network))
    used = {x.name for x in graph.tensors.values() if x.data is not None}
    unused = unused_weights(weights or (), used, tracer.skips_layers)
    obstacles = [*faults, *assembly.obstacles, *unused]
    version = field(document, "generatedBy", str) or "unknown"
    # Most masks and casts are read by nothing.
    return LayersModel(version, graph, obstacles, shards).pruned(keep_inputs=True)


class _Place(NamedTuple):
    """What surrounds a call."""

    models: tuple[str, ...]
    """The outermost first."""
    wrapper: str = ""
    """The outermost one, if wrappers hold the layer with no model between."""
    in_time_distributed: bool = False

    def scopes(self, name: str) -> list[str]:
        """What the names of a layer's weights may begin with. TensorFlow.js takes the first."""
        own = [self.wrapper, f"{self.wrapper}/{name}"] if self.wrapper else [name]
        paths = [self.models[start:] for start in range(len(self.models), -1, -1)]
        return [*("/".join([*path, scope]) for path in paths for scope in own), name]


class _Tracer:
    def __init__(self, assembly: Assembly, parser: Parser, keras_version: str) -> None:
        self._assembly, self._as_keras = assembly, parser.keras_3
        self._budget = self._most = _SPARE_CALLS + _UNFOLDING * parser.size
        # Keras 3.10 passes a mask on behind a recurrent layer and overrides a call's `training`
        # when it predicts. 3.16 does neither.
        self._after_3_10 = parser.keras_3 and not re.match(r"3\.(\d|10)\.", keras_version)
        self.skips_layers = False
        """Whether the model has layers that no output needs, or of classes that we don't know."""
        self._batch: int | None = None
        self._mask: TensorKey | None = None
        """TensorFlow.js passes the last mask that it met to every later layer."""

    def model(self, name: str, network: Network) -> list[tuple[str, TensorKey]]:
        """Add the whole model, and give its named outputs."""
        arguments, has_state = [], _has_state(network)
        for layer in network.inputs.values():
            with located(f"input {layer.name!r}"):
                (batch, *sizes), dtype = _declared_sizes(layer.config), _declared_type(layer.config)
                self._batch = batch if has_state else None
                dims = [size or f"{layer.name}_dim{axis}" for axis, size in enumerate(sizes, 1)]
                key = self._assembly.input(layer.name, dtype, (self._batch or "batch", *dims))
            arguments.append(self._as_floats(layer, key, dtype))
        results = self._network(network, arguments, _Place((name,)))
        keys = [(self._as_keras and y.indices) or y.floats for y in results]
        return [(x.layer, key) for x, key in zip(network.outputs, keys, strict=True)]

    def _as_floats(self, layer: Layer, key: TensorKey, dtype: DType | None = None) -> Signal:
        """Without `dtype`, it is some type of integer."""
        if dtype is not None and dtype == np.float32:
            return Signal(key)
        return Signal(self._cast(layer, key, np.dtype(np.float32)), indices=key)

    def _cast(self, layer: Layer, key: TensorKey, dtype: DType) -> TensorKey:
        name = f"{layer.name}/{dtype}"
        return self._assembly.node("InputLayer.cast", name, [key], {"dtype": dtype})[0]

    def _network(
        self, network: Network, arguments: Sequence[Signal], place: _Place
    ) -> list[Signal]:
        results = {(name, 0): [x] for name, x in zip(network.inputs, arguments, strict=True)}

        def signal(reference: Reference) -> Signal:
            outputs = results[reference[:2]]
            call = network.calls.get(reference[:2])
            if call and call.layer.kind not in LAYERS and not call.layer.network:
                return outputs[0]  # How many it has is unknown, and it is refused anyway.
            if not 0 <= reference.output < len(outputs):
                raise FerryError(f"the layer {reference.layer!r} has no output {reference.output}")
            return outputs[reference.output]

        self._spend(len(arguments) + len(network.outputs))
        for key in network.in_order():
            layer, references, names_mask, settings = network.calls[key]
            inputs = [signal(reference) for reference in references]
            if self._as_keras or any(x.mask for x in inputs):
                self._mask = inputs[0].mask if inputs else None
            if self._as_keras and len(inputs) > 1 and not names_mask:
                self._mask = None  # Keras 3 gives none to a layer with an initial state.
            if names_mask and not self._mask:
                self._mask = self._assembly.refused(layer.name, "is called with a mask of its own")
            merged = self._as_keras or network.opens_with(layer)
            with located(layer):
                results[key] = self._call(layer, inputs, place, merged)
                if network.sequential and len(results[key]) > 1:
                    raise FerryError("a Sequential's layers must have one output each")
            unread = [x for x in settings if x != "training" or self._after_3_10]
            if self._as_keras and (unread := [*unread, *_unknown_options(layer)]):
                refused = self._assembly.refused(layer.name, unhandled_reason(unread))
                results[key] = [Signal(refused) for _ in results[key]]
        skipped = (x.layer for key, x in network.calls.items() if key not in results)
        self.skips_layers |= any(layer.kind != "InputLayer" for layer in skipped)
        return [signal(reference) for reference in network.outputs]

    def _spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise FerryError(f"nested models may unfold to at most {self._most} layers and links")

    def _call(
        self, layer: Layer, arguments: Sequence[Signal], place: _Place, merged: bool = False
    ) -> list[Signal]:
        self._spend(1 + len(arguments) + len(layer.inner) + sum(len(x.inner) for x in layer.inner))
        assembly, kind = self._assembly, layer.kind
        inputs: list[TensorKey | None] = [x.floats for x in arguments]
        if layer.network:
            return self._nested(layer, layer.network, arguments, place, merged)
        if kind in operations.RULES:
            return [self._operation(layer, arguments)]
        if kind not in LAYERS:  # The driver names it. Its config, and any code there, stays unread.
            self.skips_layers = True
            op = kind if kind.isidentifier() else repr(kind)
            return [Signal(assembly.node(op, layer.name, inputs)[0])]
        if not arguments or (len(arguments) > 1 and kind not in SEVERAL_INPUTS):
            raise FerryError(f"can't take {len(arguments)} inputs")
        scopes = place.scopes(layer.name)
        if kind == "TimeDistributed":
            return self._time_distributed(layer, arguments[0], place._replace(wrapper=scopes[0]))
        if kind == "Pipeline":
            for inner in layer.inner:
                arguments = self._call(inner, arguments, place, merged)
            (last,) = assembly.node(kind, layer.name, [arguments[0].floats])
            return [arguments[0]._replace(floats=last)]
        if kind in RECURRENT_LAYERS:
            return self._recurrent(layer, scopes, arguments, place)
        options = options_of(kind, layer.config, self._as_keras)
        if kind in ("CategoryEncoding", "Embedding", "IntegerLookup"):
            inputs = [arguments[0].indices or arguments[0].floats]
        inputs += assembly.weights(kind, options, scopes)
        if kind == "Softmax" or (kind == "GlobalAveragePooling1D" and self._as_keras):
            inputs.append(self._mask)
        (result,) = assembly.node(kind, layer.name, inputs, options)
        gives_bins = (kind, options.get("output_mode", "int")) == ("Discretization", "int")
        if gives_bins and _declared_type(layer.config) == np.int64:  # Earlier Keras's default.
            result = self._cast(layer, result, np.dtype(np.int64))
        if gives_bins or kind == "IntegerLookup":
            return [self._as_floats(layer, result)]
        return [Signal(result, mask_after(assembly, layer, options, arguments))]

    def _operation(self, layer: Layer, arguments: Sequence[Signal]) -> Signal:
        assembly, kind = self._assembly, layer.kind
        integers = [
            x.indices for x in arguments if x.indices and kind not in operations.GIVING_FLOATS
        ]
        if integers and (kind not in operations.MOVING or len(arguments) > 1):
            return Signal(assembly.refused(layer.name, f"{kind} is converted only for floats"))
        inputs = integers or [x.floats for x in arguments]
        (result,) = assembly.node(kind, layer.name, inputs, layer.config)
        return self._as_floats(layer, result) if integers else Signal(result)

    def _recurrent(
        self, layer: Layer, scopes: Sequence[str], arguments: Sequence[Signal], place: _Place
    ) -> list[Signal]:
        if place.in_time_distributed and is_stateful(layer):
            raise FerryError("a stateful layer can't be inside TimeDistributed")
        results = add_recurrent(
            self._assembly, layer, scopes, arguments, self._mask, self._batch, self._as_keras
        )
        if self._after_3_10 and results[0].mask:
            reason = "Keras after 3.10 may or may not pass its mask on to the layers behind it"
            return [Signal(x.floats, self._assembly.refused(layer.name, reason)) for x in results]
        return results

    def _nested(
        self, layer: Layer, network: Network, given: Sequence[Signal], place: _Place, merged: bool
    ) -> list[Signal]:
        if len(given) != len(network.inputs):
            raise FerryError(f"takes {len(network.inputs)} inputs, got {len(given)}")
        arguments = []
        for source, x in zip(network.inputs.values(), given, strict=True):
            mask = x.mask if merged else None
            if (dtype := _declared_type(source.config)).kind != "f":
                x = self._as_floats(source, self._cast(source, x.indices or x.floats, dtype), dtype)
            arguments.append(x._replace(mask=mask))
        outer = self._mask
        inside = place._replace(models=(*place.models, layer.name), wrapper="")
        results = self._network(network, arguments, inside)
        if merged:
            return results
        self._mask = outer
        return [Signal(x.floats) for x in results]

    def _time_distributed(self, layer: Layer, x: Signal, place: _Place) -> list[Signal]:
        """The steps join the batch."""
        assembly, inner, outer = self._assembly, layer.inner[0], self._mask
        place = place._replace(in_time_distributed=True)
        if inner.kind in _STEPWISE:
            (y,) = self._call(inner, [x], place)
            return [Signal(assembly.node(layer.kind, layer.name, [y.floats])[0], x.mask)]
        if outer:
            self._mask = assembly.refused(layer.name, "its inner layer can't read the steps' mask")
        (joined,) = assembly.node("TimeDistributed.join", f"{layer.name}/steps", [x.floats])
        y, *others = self._call(inner, [Signal(joined)], place)
        if others:
            raise FerryError(f"{inner} must have one output")
        self._mask = outer
        return [Signal(assembly.node(layer.kind, layer.name, [y.floats, x.floats])[0], x.mask)]


def _unknown_options(layer: Layer) -> Iterator[str]:
    """TensorFlow.js ignores these, but the Keras that wrote them doesn't."""
    if layer.kind not in TRAINING_ONLY and (layer.kind in LAYERS or "Cell" in layer.kind):
        yield from unknown_options(layer.config)
        for inner in layer.inner:
            yield from _unknown_options(inner)


def _has_state(network: Network) -> bool:
    layers = {call.layer for call in network.calls.values()}
    return any(_has_state(x.network) if x.network else is_stateful(x) for x in layers)


def _declared_sizes(config: Json) -> list[int | None]:
    """With the batch's first."""
    shape = plain(config.get("batch_input_shape") or config.get("batch_shape"))
    if shape is None and config.get("input_shape") is not None:
        shape = [config.get("batch_size"), *expect(plain(config["input_shape"]), list, "its shape")]
    if not shape:
        raise FerryError("states no shape")
    sizes = [-1 if x is None else whole_number(x) for x in expect(shape, list, "its shape")]
    if 0 in sizes:
        raise FerryError(f"has an empty axis: {shape!r:.80}")
    return [size if size > 0 else None for size in sizes]


def _declared_type(config: Json) -> DType:
    """Every float is a float32, whatever Keras's dtype policy says."""
    name = config.get("dtype") or "float32"
    if isinstance(name, dict):
        name = field(name, "config", dict).get("name")
    if name in _INPUT_TYPES:
        return np.dtype(name)
    if "float" not in expect(name, str, "dtype"):
        raise FerryError(f"unsupported element type {name:.40}")
    return np.dtype(np.float32)
