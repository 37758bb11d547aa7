"""A recurrent layer, with its wrappers, cells and state, as one node."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx_ferry.converters.limits import check_output_count
from onnx_ferry.converters.source import TensorKey
from onnx_ferry.converters.tfjs.keras.assembly import Assembly
from onnx_ferry.converters.tfjs.keras.config import Activation, options_of
from onnx_ferry.converters.tfjs.keras.masking import Signal
from onnx_ferry.converters.tfjs.keras.topology import Layer
from onnx_ferry.converters.tfjs.keras.weights import WeightNames
from onnx_ferry.errors import FerryError

_STATES = {"ConvLSTM2D": "hc", "GRU": "h", "LSTM": "hc", "SimpleRNN": "h"}
RECURRENT_LAYERS = frozenset({*_STATES, "Bidirectional", "RNN"})


class Cell(NamedTuple):
    kind: str
    units: int
    activation: Activation
    gate: Activation
    backwards: bool
    options: Mapping[str, Any]

    @property
    def states(self) -> str:
        return _STATES[self.kind]


def add_recurrent(
    assembly: Assembly,
    layer: Layer,
    scopes: Sequence[str],
    arguments: Sequence[Signal],
    mask: TensorKey | None,
    batch: int | None,
    as_keras: bool,
) -> list[Signal]:
    """The node takes the sequence, its mask, three weights for each cell, and then the states."""
    directions = _directions(layer, scopes, assembly.weight_names, as_keras)
    options = options_of(directions[0][0].kind, directions[0][0].config, as_keras)
    stacks, weights, variables = [], [], []
    for side, (part, part_scopes, backwards) in enumerate(directions):
        found = [(_cell(x, backwards, as_keras), where) for x, where in _cells(part, part_scopes)]
        stacks.append([cell for cell, _ in found])
        for cell, where in found:
            weights += assembly.weights(cell.kind, cell.options, where)
        prefix = layer.name + (("_forward", "_backward")[side] if len(directions) > 1 else "")
        for level, cell in in_state_order(stacks[-1]):
            name = f"{prefix}_{level}" if len(found) > 1 else prefix
            variables += [(f"{name}_{state}", _state_sizes(cell, batch)) for state in cell.states]

    x, *given = arguments
    if len(given) not in (0, len(variables)):
        raise FerryError(f"takes {len(variables)} initial states, got {len(given)}")
    states: list[TensorKey | None] = [None] * len(variables)
    if options.get("stateful"):
        states = [assembly.read_state((layer, name), name, sizes) for name, sizes in variables]
    states = [state.floats for state in given] or states

    merge_mode = options_of(layer.kind, layer.config, as_keras).get("merge_mode")
    if len(directions) > 1 and "merge_mode" not in layer.config:
        merge_mode = "concat"
    count = 1 if merge_mode else len(directions)
    check_output_count(count + len(variables))
    results = assembly.node(
        layer.kind,
        layer.name,
        [x.floats, mask, *weights, *states],
        {**options, "stacks": stacks, "merge_mode": merge_mode},
        count + len(variables),
    )
    if options.get("stateful"):
        for (name, _), result in zip(variables, results[count:], strict=True):
            assembly.write_state((layer, name), result)
    kept = x.mask if options.get("return_sequences") else None
    return [Signal(key, kept) for key in results[: None if options.get("return_state") else count]]


def in_state_order(stack: Sequence[Cell]) -> list[tuple[int, Cell]]:
    """The cells and their levels. TensorFlow.js lists the last cell's states first."""
    return list(enumerate(stack))[:: 1 if stack[0].options["as_keras"] else -1]


def is_stateful(layer: Layer) -> bool:
    return bool(layer.config.get("stateful")) or any(map(is_stateful, layer.inner))


def _directions(
    layer: Layer, scopes: Sequence[str], weights: WeightNames, as_keras: bool
) -> list[tuple[Layer, Sequence[str], bool]]:
    """Each recurrent layer that runs, its weights' scopes, and whether it runs backwards."""

    def backwards(part: Layer) -> bool:
        return bool(options_of(part.kind, part.config, as_keras).get("go_backwards"))

    if layer.kind != "Bidirectional":
        return [(layer, scopes, backwards(layer))]
    first, last = layer.inner[0], layer.inner[-1]
    names = [[f"forward_{first.name}"], [f"backward_{first.name}"]]
    if not as_keras and f"{scopes[0]}/{names[1][0]}" in weights:
        last = first  # TensorFlow.js loads these weights, and never reads `backward_layer`.
    if first is not last:  # Keras 3 states both layers, under the names that their weights have.
        names = [[*names[0], first.name], [*names[1], f"backward_{last.name}", last.name]]
    ahead, back = ([f"{scope}/{name}" for scope in scopes for name in pair] for pair in names)
    if first is not last:  # In a model that it has loaded from HDF5, nothing stands before those.
        ahead, back = [*ahead, first.name], [*back, last.name]
    return [
        (first, ahead, backwards(first)),
        (last, back, not backwards(first)),
    ]


def _cells(layer: Layer, scopes: Sequence[str]) -> list[tuple[Layer, Sequence[str]]]:
    """Each cell and its weights' scopes. After loading HDF5, Keras leaves the layer out."""
    if layer.kind != "RNN":
        return [(layer, scopes)]
    if len(layer.inner) == 1 and layer.inner[0].kind != "StackedRNNCells":
        return [(layer.inner[0], [*scopes, layer.inner[0].name])]
    cells = layer.inner[0].inner if len(layer.inner) == 1 else layer.inner
    found: list[tuple[Layer, Sequence[str]]] = []
    for level, cell in enumerate(cells):
        places = (f"RNNCell_{level}", f"{layer.inner[0].name}/{cell.name}")
        inside = [f"{scope}/{place}" for place in places for scope in scopes]
        found.append((cell, [*inside, places[1], cell.name]))
    return found


def _cell(layer: Layer, backwards: bool, as_keras: bool) -> Cell:
    kind = layer.kind.removesuffix("Cell")
    if kind not in _STATES:
        raise FerryError(f"unsupported recurrent {layer}")
    config = {"activation": "tanh", "recurrent_activation": "hard_sigmoid", **layer.config}
    if kind == "SimpleRNN" and config["activation"] is None:  # In the others, null is linear.
        config["activation"] = "tanh"
    options = options_of(kind, config, as_keras)
    size = "filters" if kind == "ConvLSTM2D" else "units"
    if size not in options:
        raise FerryError(f"lacks the option {size!r}")
    gate = options["recurrent_activation"]
    return Cell(kind, options[size], options["activation"], gate, backwards, options)


def _state_sizes(cell: Cell, batch: int | None) -> list[int | None]:
    if cell.kind != "ConvLSTM2D":
        return [batch, cell.units]
    first = cell.options.get("data_format") == "channels_first"
    return [batch, cell.units, None, None] if first else [batch, None, None, cell.units]
