"""A user's shape rule: what it says of a graph's types, and what a kernel must check for it."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Final

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import with_gaps
from onnx_ferry.graphs.types.tensor_type import Dim, DType, TensorType, as_dtype, unite_shapes
from onnx_ferry.ops.user.sizes import Decisions, Expression, Size, every_way, expression_of

_SAMPLE_SIZES: Final = (1, 2, 3, 240)
_SAMPLE_RANKS: Final = (1, 2, 3, 4)


class UntraceableError(FerryError):
    """The rule does with an unknown size or rank what only a number allows."""


@dataclass(frozen=True)
class Output:
    dtype: DType
    shape: tuple[Expression | None, ...] | None

    @property
    def unsized(self) -> tuple[None, ...] | None:
        return None if self.shape is None else (None,) * len(self.shape)


@dataclass(frozen=True)
class Case:
    """What the rule does if the inputs' sizes meet the `conditions`."""

    conditions: tuple[tuple[Expression, bool], ...] = ()
    outputs: tuple[Output, ...] = ()
    is_list: bool = False
    refusal: str | None = None


@dataclass(frozen=True)
class Argument:
    """An input as the rule sees it."""

    dtype: DType
    shape: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)


@dataclass(frozen=True)
class ShapeRule:
    function: Callable[..., Any]
    input_names: Sequence[str]
    """Those of the inputs that are given."""
    absent: tuple[int, ...]
    """The places of the others."""
    settings: Mapping[str, Any]

    def cases(self, inputs: Sequence[TensorType]) -> list[Case]:
        """All that the rule can do for such inputs, in terms of their unknown sizes."""
        try:
            cases = list(every_way(partial(self._run, inputs)))
        except (TypeError, AttributeError) as error:
            raise UntraceableError(_refusal(error)) from error
        if all(case.refusal for case in cases):
            raise UntraceableError(cases[0].refusal)
        return cases

    def infer(self, inputs: Sequence[TensorType]) -> tuple[list[TensorType], bool]:
        """The outputs' types, and whether the rule lists them."""
        try:
            cases = [case for case in self.cases(inputs) if not case.refusal]
        except UntraceableError:
            if all(x.size is not None for x in inputs) or not (cases := self._sampled(inputs)):
                raise
        if len({tuple(output.dtype for output in case.outputs) for case in cases}) > 1:
            raise FerryError("the number and types of its outputs must not depend on sizes")
        results = []
        for choices in zip(*(case.outputs for case in cases), strict=True):
            shapes = (x.shape and tuple(_dim(size, inputs) for size in x.shape) for x in choices)
            results.append(TensorType(choices[0].dtype, reduce(unite_shapes, shapes)))
        return results, cases[0].is_list

    def _sampled(self, inputs: Sequence[TensorType]) -> list[Case]:
        """Numbers in place of the unknown sizes tell the outputs' types and ranks, but no size."""
        knows_ranks = all(x.shape is not None for x in inputs)
        found = []
        for size, rank in itertools.product(_SAMPLE_SIZES, (0,) if knows_ranks else _SAMPLE_RANKS):
            with suppress(UntraceableError):
                (case,) = self.cases([_sample(x, size, rank) for x in inputs])
                outputs = (
                    Output(x.dtype, x.unsized if knows_ranks else None) for x in case.outputs
                )
                found.append(Case((), tuple(outputs), case.is_list))
        return found

    def _run(self, inputs: Sequence[TensorType], decisions: Decisions) -> Case:
        def size(index: int, axis: int, dim: Dim) -> Any:
            text = f"{self.input_names[index]}.shape[{axis}]"
            return dim if isinstance(dim, int) else Size(("size", index, axis), text, decisions)

        arguments = [
            Argument(x.dtype, x.shape and tuple(size(i, *item) for item in enumerate(x.shape)))
            for i, x in enumerate(inputs)
        ]
        try:
            result = self.function(*with_gaps(arguments, self.absent), **self.settings)
            is_list = isinstance(result, list) and not _is_pair(result)
            is_list |= isinstance(result, tuple) and bool(result) and all(map(_is_pair, result))
            outputs = tuple(map(_output, result if is_list and result else [result]))
        except (TypeError, AttributeError):
            raise
        except Exception as error:
            return Case(tuple(decisions.items()), refusal=_refusal(error))
        return Case(tuple(decisions.items()), outputs, is_list)


def _sample(x: TensorType, size: int, rank: int) -> TensorType:
    """`x` with a `size` for each unknown one, and a `rank` if it has none."""
    dims = (None,) * rank if x.shape is None else x.shape
    return TensorType(x.dtype, tuple(dim if isinstance(dim, int) else size for dim in dims))


def _is_pair(item: Any) -> bool:
    sequences = (list, tuple)
    return isinstance(item, sequences) and len(item) == 2 and not isinstance(item[0], sequences)


def _output(pair: Any) -> Output:
    if not _is_pair(pair) or pair[0] is None or not isinstance(pair[1], list | tuple | None):
        raise FerryError(f"shape must give (dtype, shape) or a list of those, got {pair!r}")
    dtype, shape = pair
    return Output(as_dtype(dtype), None if shape is None else tuple(map(_size, shape)))


def _size(size: Any) -> Expression | None:
    if size is None or isinstance(size, str):  # Two nodes mustn't claim one name for their sizes.
        return None
    expression = expression_of(size)
    if expression is None or (isinstance(expression, int) and expression < 0):
        raise FerryError(f"shape gives the size {size!r}, which is neither None nor a count")
    return expression


def _dim(size: Expression | None, inputs: Sequence[TensorType]) -> Dim:
    match size:
        case ("size", int(index), int(axis)):
            return (inputs[index].shape or ())[axis]
    return size if isinstance(size, int) else None


def _refusal(error: Exception) -> str:
    if isinstance(error, FerryError):
        return str(error)
    return f"its shape rule raised {type(error).__name__}: {error}"
