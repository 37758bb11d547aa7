"""Small random models, by name, for which LiteRT is the oracle."""

from pathlib import Path

import numpy as np

from tests.converters.tflite.cases import elementwise, general, layers, movement, stateful
from tests.converters.tflite.cases.drawing import CASES, Draw

__all__ = [
    "CASES",
    "difference",
    "drawn",
    "elementwise",
    "general",
    "layers",
    "movement",
    "stateful",
]

RECORDING = Path(__file__).parent.with_name("recorded.npz")


def drawn(name, seed=0):
    """The graph, and the inputs of each run: several runs if it has state."""
    graph = CASES[name](Draw(name, seed))
    stateful = any(
        op == "CALL_ONCE" or "seed" in options or any(x and x.variable for x in xs)
        for op, xs, *_, options in graph.nodes
    )
    runs = range(3 if stateful else 1)
    return graph, [[np.roll(x, run) for x in graph.arrays] for run in runs]


def results(session, runs):
    """The outputs of all runs in one list. Each `v_next` is fed back, and left out."""
    variables = [value.name for value in session.get_overridable_initializers()]
    names, state, outputs = [value.name for value in session.get_outputs()], {}, []
    for arrays in runs:
        feeds = {value.name: x for value, x in zip(session.get_inputs(), arrays, strict=True)}
        named = dict(zip(names, session.run(None, feeds | state), strict=True))
        state = {name: named.pop(f"{name}_next") for name in variables}
        outputs += named.values()
    return outputs


def difference(got, want, tolerance):
    """How two lists of arrays differ, if they do. Only floats have a tolerance."""
    types = [[f"{x.dtype}{x.shape}" for x in arrays] for arrays in (got, want)]
    if types[0] != types[1]:
        return f"gives {types[0]}, not {types[1]}"
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        same = ours == theirs
        if theirs.dtype.kind == "f":
            bound = tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            same = np.isclose(ours, theirs, rtol=0, atol=bound, equal_nan=True)
        if not np.all(same):
            at = np.flatnonzero(~same)
            first = f"{ours.flat[at[:3]]}, not {theirs.flat[at[:3]]}"
            return f"output {index}: {at.size} of {ours.size} differ: {first}"
    return None
