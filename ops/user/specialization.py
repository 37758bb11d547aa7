"""What a user's kernel is compiled for. Its `repr` is part of the kernel's name in the cache."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.user.attributes import Setting
from onnx_ferry.ops.user.shapes import Case, Output, ShapeRule, UntraceableError


@dataclass(frozen=True)
class Specialization:
    """All that the kernel depends on, but for the function."""

    name: str
    inputs: tuple[TensorType, ...]
    """A size is None unless the `cases` count on it."""
    absent: tuple[int, ...]
    """The places of the optional inputs that are left out."""
    settings: Mapping[str, Any]
    """The attributes, with `int`, `float` or `bool` for each number that is a parameter, and a type
    for each tensor. Those come after the inputs."""
    cases: tuple[Case, ...]
    bounds_check: bool
    exact: bool
    """Whether it has NumPy's very bits where those depend on the processor."""
    embeds_arrays: bool
    """Otherwise the global arrays are further inputs."""


def traced(
    rule: ShapeRule, inputs: Sequence[TensorType]
) -> tuple[tuple[TensorType, ...], tuple[Case, ...]]:
    """The most general inputs for which a kernel can follow the rule, and the rule's cases."""
    if any(x.shape is None for x in inputs):
        raise UntraceableError("the rank of an input is unknown until the run")
    for general in (unsized(inputs), tuple(map(_unnamed, inputs))):
        try:
            cases = tuple(rule.cases(general))
        except UntraceableError as error:
            reason = f"some sizes are unknown until the run, and for those {error}"
            continue
        kinds = {tuple((x.dtype, x.unsized) for x in case.outputs) for case in cases}
        if len(kinds - {()}) == 1:
            return general, cases
        reason = "the rank of an output depends on sizes that are unknown until the run"
    raise UntraceableError(reason)


def untraced(outputs: Sequence[TensorType]) -> tuple[Case, ...]:
    """For a kernel whose caller checks the shapes."""
    return (Case(outputs=tuple(Output(x.dtype, None) for x in outputs)),)


def unsized(types: Sequence[TensorType]) -> tuple[TensorType, ...]:
    return tuple(TensorType(x.dtype, (None,) * len(x.shape or ())) for x in types)


def _unnamed(x: TensorType) -> TensorType:
    return TensorType(x.dtype, tuple(n if isinstance(n, int) else None for n in x.shape or ()))


def each_setting(settings: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """`change` is made to each item of a list."""
    return {
        name: tuple(map(change, x)) if isinstance(x, tuple) else change(x)
        for name, x in settings.items()
    }


def parameterized(settings: Mapping[str, Setting]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """A `Specialization`'s settings, and its parameters. At first one kernel serves all numbers;
    then integers are compiled in, as an axis must be."""
    for kinds in ((bool, int, float), (float,)):
        words: list[int] = []

        def parameter(x: Any, kinds: tuple[type, ...] = kinds, words: list[int] = words) -> Any:
            if isinstance(x, np.ndarray):
                return TensorType(x.dtype, (None,) * x.ndim)
            if type(x) not in kinds:
                return x
            words.append(struct.unpack("q", struct.pack("d", x))[0] if type(x) is float else int(x))
            return type(x)

        yield each_setting(settings, parameter), tuple(words)
