"""A model's state: each input `v` with a default whose new value is the output `v_next`."""

from collections.abc import Iterable

import onnx_ir as ir


def next_name(variable: str | None) -> str:
    return f"{variable}_next"


def updates_of(variables: Iterable[str | None]) -> set[str]:
    """The names of the outputs that set them."""
    return set(map(next_name, variables))


def state_of(defaults: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """The input that each output of the state sets, given the inputs that have defaults."""
    inputs = {next_name(name): name for name in defaults}
    return {name: inputs[name] for name in outputs if name in inputs}


def model_state(model: ir.Model) -> dict[str, str]:
    defaults = (x.name or "" for x in model.graph.inputs if x.is_initializer())
    return state_of(defaults, (y.name or "" for y in model.graph.outputs))
