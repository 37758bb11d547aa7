"""The layers of a model and the calls that connect them, as a file of any version states them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onnx_ferry.converters.limits import MAX_NESTING
from onnx_ferry.converters.tensorflow.fields import Json, field, whole_number
from onnx_ferry.converters.tfjs.keras.config import members, name_in, plain, snake_case
from onnx_ferry.errors import FerryError, located

OPERATION = "keras.ops."
"""What the class of an operation gets in front, since `x * 2` has the class Multiply too."""
_WITHOUT_TRAINABLE = ("Discretization", "Pipeline")
"""The layers whose config is as bare as an operation's."""
_WRAPPED = {
    "Bidirectional": ("layer", "backward_layer"),
    "Pipeline": ("layers",),
    "RNN": ("cell",),
    "StackedRNNCells": ("cells",),
    "TimeDistributed": ("layer",),
}


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    name: str
    config: Json
    inner: Sequence["Layer"] = ()
    """What a wrapper wraps, or a recurrent layer's cells."""
    network: "Network | None" = None
    """Of a layer that is a model."""

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.kind})"


class Reference(NamedTuple):
    """An output of one call of a layer."""

    layer: str
    call: int = 0
    output: int = 0


class Call(NamedTuple):
    layer: Layer
    arguments: Sequence[Reference]
    names_mask: bool = False
    settings: Sequence[str] = ()
    """The keyword arguments that are set, and hold no tensor."""


@dataclass(frozen=True)
class Network:
    inputs: Mapping[str, Layer]
    calls: Mapping[tuple[str, int], Call]
    """By the layer's name and the call's number."""
    outputs: Sequence[Reference]
    sequential: bool = False

    def opens_with(self, layer: Layer) -> bool:
        """Whether `layer` is a model whose input is ours. TensorFlow.js merges the two."""
        theirs = layer.network.inputs.values() if layer.network else ()
        return next(iter(self.inputs.values())) in theirs

    def in_order(self) -> Iterator[tuple[str, int]]:
        """The calls that the outputs need, as TensorFlow.js orders them: last argument first."""
        done = {(name, 0) for name in self.inputs}
        entered: set[tuple[str, int]] = set()
        pending = [(output[:2], False) for output in reversed(self.outputs)]
        while pending:
            key, ready = pending.pop()
            if ready:
                done.add(key)
                yield key
            elif key not in done:
                if key not in self.calls:
                    raise FerryError(f"no input or layer {key[0]!r} has a call number {key[1]}")
                if key in entered:
                    raise FerryError(f"{self.calls[key].layer} is part of a cycle")
                entered.add(key)
                pending += [(key, True), *((x[:2], False) for x in self.calls[key].arguments)]


class Parser:
    def __init__(self) -> None:
        self.size = 0
        """The layers and arguments that the file states."""
        self.keras_3 = False
        """Whether the file has a form of Keras 3's that TensorFlow.js can't load."""
        self._unnamed: Counter[str] = Counter()

    def layer(self, value: object, depth: int = 0) -> Layer:
        if depth > MAX_NESTING:
            raise FerryError(f"models and wrappers nest at most {MAX_NESTING} levels deep")
        self.size += 1
        entry = members(value, "a layer")
        kind, config = name_in(entry, "class_name"), entry.get("config")
        if not kind:
            raise FerryError(f"each layer needs a class_name, got {value!r:.80}")
        # Early versions wrote a Sequential's config as the list of its layers.
        config = members({"layers": config} if isinstance(config, list) else config, "config")
        name = name_in(config, "name") or self._default_name(kind)
        self.keras_3 |= kind == "InputLayer" and config.keys().isdisjoint(
            {"batch_input_shape", "input_shape"}
        )
        with located(f"layer {name!r}"):
            if kind == "Sequential":
                return Layer(kind, name, config, network=self._sequential(config, depth + 1))
            if kind in ("Functional", "Model"):
                return Layer(kind, name, config, network=self._functional(config, depth + 1))
            held = [config[key] for key in _WRAPPED.get(kind, ()) if config.get(key) is not None]
            entries = [x for item in held for x in (item if isinstance(item, list) else [item])]
            if kind in _WRAPPED and not entries:
                raise FerryError(f"lacks its {_WRAPPED[kind][0]}")
            return Layer(kind, name, config, [self.layer(x, depth + 1) for x in entries])

    def _default_name(self, kind: str) -> str:
        self._unnamed[kind] += 1
        return f"{snake_case(kind)}_{kind}{self._unnamed[kind]}"

    def _sequential(self, config: Json, depth: int) -> Network:
        layers = [self.layer(entry, depth) for entry in field(config, "layers", list)]
        if not layers:
            raise FerryError("has no layers")
        source = layers.pop(0) if layers[0].kind == "InputLayer" else _input_of(layers[0], config)
        calls, last = {}, Reference(source.name)
        for number, layer in enumerate(layers, 1):  # Numbered, since names may repeat.
            calls[layer.name, number] = Call(layer, [last])
            last = Reference(layer.name, number)
        return Network({source.name: source}, calls, [last], sequential=True)

    def _functional(self, config: Json, depth: int) -> Network:
        layers: dict[str, Layer] = {}
        calls = {}
        for value in field(config, "layers", list):
            layer, entry = self.layer(value, depth), members(value, "a layer")
            name = name_in(entry, "name") or layer.name
            if layers.setdefault(name, layer) is not layer:
                raise FerryError(f"two layers are named {name!r}")
            with located(layer):
                for number, node in enumerate(field(entry, "inbound_nodes", list)):
                    calls[name, number] = self._call(layer, node)
        inputs = [x.layer for x in _references(config.get("input_layers"))]
        outputs = _references(config.get("output_layers"))
        if not inputs or not outputs or len(set(inputs)) < len(inputs):
            raise FerryError("needs distinct input_layers, and output_layers")
        for name in inputs:
            if name not in layers or layers[name].kind != "InputLayer":
                raise FerryError(f"the input {name!r} is no InputLayer of this model")
        self.size += len(inputs) + len(outputs)

        # Most writers count a nested model's own graph as its first call.
        arguments = [x for call in calls.values() for x in call.arguments]
        nested = {name for name, layer in layers.items() if layer.network}
        shifted = nested - {x.layer for x in (*arguments, *outputs) if x.call == 0}

        def counted(references: Sequence[Reference]) -> list[Reference]:
            return [x._replace(call=x.call - (x.layer in shifted)) for x in references]

        calls = {key: x._replace(arguments=counted(x.arguments)) for key, x in calls.items()}
        return Network({name: layers[name] for name in inputs}, calls, counted(outputs))

    def _call(self, layer: Layer, node: object) -> Call:
        keywords: Json = {}
        if isinstance(node, dict):
            self.keras_3 = True
            keywords = field(node, "kwargs", dict)
            if "trainable" not in layer.config and layer.kind not in _WITHOUT_TRAINABLE:
                named = {key: x for key, x in layer.config.items() if key != "name"} | keywords
                config = {"positional": node.get("args"), "named": named}
                layer = replace(layer, kind=OPERATION + layer.kind, config=config)
                node, keywords = {"args": config}, {}
            node = [node.get("args"), *(x for key, x in keywords.items() if key != "mask")]
        arguments = _references(node)
        self.size += len(arguments)
        settings = [key for key, value in keywords.items() if value and not _references(value)]
        return Call(layer, arguments, bool(_references(keywords.get("mask"))), settings)


def _references(value: Any) -> list[Reference]:
    """Each `[layer, call, output]` in lists and objects of any structure, in order."""
    found, pending = [], [value]
    while pending:
        match pending.pop():
            case {"keras_history": history}:
                pending.append(history)
            case dict(mapping):
                pending += reversed(mapping.values())
            case ["_CONSTANT_VALUE", *_]:  # An operand of a TFOpLambda, which is refused by name.
                pass
            case [str(layer), int(call) | float(call), int(output) | float(output), *_]:
                found.append(Reference(layer, whole_number(call), whole_number(output)))
            case list(entries):
                pending += reversed(entries)
    return found


def _input_of(first: Layer, model: Json) -> Layer:
    """The input that a Sequential's first layer implies."""
    if first.network:
        return next(iter(first.network.inputs.values()))
    config = first.config
    stated = {key: config.get(key) for key in ("batch_input_shape", "batch_size", "input_shape")}
    if stated["batch_input_shape"] or stated["input_shape"]:
        stated["dtype"] = config.get("dtype") or config.get("input_dtype")
    elif first.kind == "Embedding":
        length = plain(config.get("input_length"))
        stated["input_shape"] = length if isinstance(length, list) else [length]
    elif first.kind == "Dense" and config.get("input_dim"):
        stated["input_shape"] = [config["input_dim"]]
    else:
        stated["batch_input_shape"] = model.get("build_input_shape")
    return Layer("InputLayer", f"{first.name}_input", stated)
