"""What an Einsum's equation says of its axes."""

import string
from collections import Counter
from collections.abc import Sequence

from onnx_ferry.graphs.types.tensor_type import Shape


def subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' labels and the result's. What is no letter stands for an ellipsis's axis."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    extra = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = (string.digits + string.punctuation)[: max(0, *extra)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    terms = [x.replace("...", spare[len(spare) - n :]) for x, n in zip(terms, extra, strict=True)]
    return terms, result.replace("...", spare)


def sure_sizes(equation: str, operands: Sequence[Shape], inferred: Shape) -> Shape:
    """onnx takes a label's first size, though a later one may broadcast over it."""
    terms, result = subscripts(equation, [*map(len, operands)])
    axes = [
        axis
        for term, shape in zip(terms, operands, strict=True)
        for axis in zip(term, shape, strict=True)
    ]
    return tuple(
        size
        if (isinstance(size, int) and size != 1) or {n for x, n in axes if x == label} <= {1, size}
        else None
        for label, size in zip(result, inferred, strict=True)
    )
