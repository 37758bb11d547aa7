"""The package's exception, and the wording of refusals. Every other module may import this one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Final

_SCREEN: Final = 1600
"""Twenty lines of eighty characters."""
_LIST: Final = 1000
"""Leaves room on the screen for a file's name in front, and for advice behind."""
_NAME: Final = 100
_QUOTED: Final = re.compile(r"(?<![\w'])'[^'\n]*'(?!\w)")


class FerryError(Exception):
    """The package refused a file, a graph or an argument; the message says why."""

    def __str__(self) -> str:
        return shortened(super().__str__())


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, a node, an operator) in front of any refusal raised inside."""
    try:
        yield
    except FerryError as error:
        error.args = (f"{place}: {error}",)
        raise


def shortened(message: str) -> str:
    """Exporters join the names of all that they fused, so one name can be longer than a screen."""
    return _cut(_QUOTED.sub(lambda name: _cut(name[0], _NAME), message), _SCREEN)


def listed(reasons: Sequence[str]) -> str:
    """As many obstacles as fit. If not all do, one stands for those that differ only in names."""
    shown = [shortened(reason) for reason in reasons]
    counts = [1] * len(shown)
    if len("; ".join(shown)) > _LIST:
        kinds = defaultdict(list)
        for reason in shown:
            kinds[_QUOTED.sub("", reason)].append(reason)
        counts = [len(alike) for alike in kinds.values()]
        shown = [x + f" (and {len(rest)} more like it)" * bool(rest) for x, *rest in kinds.values()]
    sizes = accumulate(len(reason) + 2 for reason in shown)
    fitting = max(1, sum(size <= _LIST + 2 for size in sizes))
    left = sum(counts[fitting:])
    return "; ".join([*shown[:fitting], *[f"{left} more obstacles"] * bool(left)])


def first_of(nodes: Sequence[str]) -> str:
    """One node's name, which stands for all."""
    return f"node {nodes[0]!r}{f' and {len(nodes) - 1} more' * (len(nodes) > 1)}"


def _cut(text: str, most: int) -> str:
    """The middle goes: a message has its file in front, and its cause behind the last node."""
    half = (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"
