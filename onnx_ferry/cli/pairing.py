"""Which tensors of two models stand for each other, and how far apart they are."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from onnx_ferry.cli.feeds import borrowed_grid, image_layouts, real_numbers
from onnx_ferry.cli.probing import Probe, Probed
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array

_OURS: Final = r"/(transposed|u?int\d+)(_\d+)?|:0"
_QUANTIZERS: Final = r"_(Dequantize|Quantize)Linear_Output|_quantized|/dequantized(_\d+)?"
_ENDINGS: Final = [re.compile(x) for x in ("$^", f"({_OURS})+$", f"({_OURS}|{_QUANTIZERS})+$")]
"""What is left out of names, in each round of pairing."""
_NUMBERED: Final = re.compile(r"v(_\d+)?")
"""The names that `convert` counts out. In two graphs they may stand for anything."""
_MOST_PERMUTED_AXES: Final = 6


@dataclass(frozen=True)
class Pair:
    name: str
    """In the first model, and `other` in the second."""
    other: str
    operator: str
    first: Probe
    second: Probe
    is_output: bool

    @property
    def grids(self) -> tuple[Quantization | None, Quantization | None]:
        return borrowed_grid(self.first, self.second), borrowed_grid(self.second, self.first)

    @property
    def first_alone(self) -> "Pair":
        """For two runs of the first model."""
        first = replace(self.first, grid=self.grids[0])
        return replace(self, first=first, second=first, is_output=True)

    def _are_real(self, *arrays: Array) -> list[bool]:
        return [x.dtype in FLOATS or bool(grid) for x, grid in zip(arrays, self.grids, strict=True)]

    def error(self, firsts: Mapping[str, Array], seconds: Mapping[str, Array], mean: bool) -> float:
        """Over the first's largest magnitude; or with `mean`, the ratio of root mean squares.

        For integers that stand for themselves it is the share that differ.
        """
        x, y = firsts[self.first.name], seconds[self.second.name]
        grids = self.grids
        is_real = self._are_real(x, y)
        if not any(is_real):
            errors = (np.count_nonzero(x != z) / max(x.size, 1) for z in self._layouts(y, x.shape))
            return min(errors, default=np.inf)
        if not all(is_real) and not self._lacks_a_scale:
            return np.inf
        if x.dtype == y.dtype and grids[0] == grids[1] and np.array_equal(x, y):
            return 0.0
        x, y = real_numbers(x, grids[0]), real_numbers(y, grids[1])
        sides = ((z, x) for z in self._layouts(y, x.shape))
        if not all(is_real):
            sides = ((_scaled(a, b), b) if is_real[0] else (a, _scaled(b, a)) for a, b in sides)
        return min([np.inf, *(error_of(a, b, mean) for a, b in sides)])  # No NaN is less.

    @property
    def _lacks_a_scale(self) -> bool:
        """As a layer of a TOSA file does, against one in floats."""
        return not self.is_output and (self.first.is_narrow or self.second.is_narrow)

    def _layouts(self, y: Array, shape: tuple[int, ...]) -> Iterator[Array]:
        """Each arrangement of `y` that the first model may have. Sizes can't always tell which."""
        names = self.name, self.other, self.first.name, self.second.name
        is_turned = not self.is_output and any("/transposed" in name for name in names)
        if y.shape == shape and not is_turned:
            yield y
            return
        orders = image_layouts(y.ndim)
        if not self.is_output and y.ndim <= _MOST_PERMUTED_AXES:
            orders = list(itertools.permutations(range(y.ndim)))
        turned = (y.transpose(order) for order in orders)
        yield from {z.strides: z for z in turned if z.shape == shape}.values()
        if not self.is_output and y.size == np.prod(shape):
            yield y.reshape(shape)

    def is_comparable(self, firsts: Mapping[str, Array], seconds: Mapping[str, Array]) -> bool:
        """Inside a model, a name may have passed to a tensor of another size or kind."""
        x, y = firsts.get(self.first.name), seconds.get(self.second.name)
        if x is None or y is None:  # A run of steps gives no state.
            return False
        is_alike = x.size == y.size or (self.name == self.other and x.ndim == y.ndim)
        return self.is_output or (
            is_alike and (len({*self._are_real(x, y)}) == 1 or self._lacks_a_scale)
        )


def _scaled(integers: Array, real: Array) -> Array:
    """By the scale and zero point that bring them closest to `real`."""
    if not integers.size:
        return integers
    centred = integers - integers.mean()
    with np.errstate(all="ignore"):
        scale = (centred * real).sum() / (np.square(centred).sum() or 1)
        return np.asarray(centred * scale + real.mean())


def error_of(got: Array, expected: Array, mean: bool = False) -> float:
    """Relative to the finite `expected` ones. It is NaN if only one has a NaN somewhere."""
    ours, theirs = got.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    if not differs.any():
        return 0.0
    with np.errstate(all="ignore"):
        gaps, finite = np.abs(ours[differs] - theirs[differs]), np.abs(theirs[np.isfinite(theirs)])
        if mean:
            error = np.linalg.norm(gaps) / np.linalg.norm(finite)
        else:
            error = gaps.max() / finite.max(initial=0)
    return float(error)


def is_lossy_pair(first: Probed, second: Probed) -> bool:
    """Whether one rounds where the other doesn't, so that some noise is no fault."""
    if first.is_quantized and second.is_quantized:
        return any(a.is_hybrid and b.has_scales for a, b in ((first, second), (second, first)))
    if any(x.is_compiled and not x.is_quantized for x in (first, second)):
        return False  # Its layers are hidden, and a guess of "float" would excuse real faults.
    if first.is_quantized or second.is_quantized:
        return True
    if first.has_quantized_weights == second.has_quantized_weights:
        return False
    # A conversion holds the same weights as floats, and nothing else says where they came from.
    rounded, other = (first, second) if first.has_quantized_weights else (second, first)
    held = np.isin(np.unique(rounded.weights()), other.weights())
    return bool(2 * np.count_nonzero(held) < held.size)


def pair_tensors(first: Probed, second: Probed, is_lossy: bool) -> list[Pair]:
    """By name, in the first model's order. Outputs whose names differ pair in their order."""
    ours = [x for x in first.outputs if x not in second.tensors]
    theirs = [x for x in second.outputs if x not in first.tensors]
    names = [(x, x) for x in (*first.outputs, *second.outputs) if x not in (*ours, *theirs)]
    names += zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    numbered = [
        {x.name: x.operator for x in model.tensors.values() if _NUMBERED.fullmatch(x.name)}
        for model in (first, second)
    ]
    is_renumbered = first.file and second.file and numbered[0] != numbered[1]
    named = [x for x in first.tensors if not (is_renumbered and x in numbered[0])]
    for ending in _ENDINGS:
        stems = {ending.sub("", name): name for name in reversed([*second.tensors])}
        names += [(x, stems[stem]) for x in named if (stem := ending.sub("", x)) in stems]

    pairs, taken = {}, set[tuple[int, str]]()
    layers = {
        x.rounded.name: x
        for x in first.tensors.values()
        if x.rounded and x.operator != "DequantizeLinear" and x.name not in first.outputs
    }
    for name, other in names:
        a, b = first.tensors[name], second.tensors[other]
        x, y = _as_read(a, b, is_lossy), _as_read(b, a, is_lossy)
        if taken.isdisjoint(claims := {(0, name), (0, x.name), (1, other), (1, y.name)}):
            taken |= claims
            is_output = name in first.outputs and other in second.outputs
            layer = a if name in first.outputs else layers.get(x.name, a)
            pairs[layer.name] = Pair(layer.name, other, layer.operator, x, y, is_output)
    return [pairs[name] for name in first.tensors if name in pairs]


def _as_read(tensor: Probe, other: Probe, is_lossy: bool) -> Probe:
    """The integers are what the next layer gets, and reading only them leaves layers fused."""
    is_rounded = is_lossy or other.rounded or other.is_integer
    return tensor.rounded if tensor.rounded and is_rounded else tensor
