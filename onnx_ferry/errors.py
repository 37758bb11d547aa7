"""The package's exception. Every other module may import this one."""

from collections.abc import Iterator
from contextlib import contextmanager


class FerryError(Exception):
    """The package refused a file, a graph or an argument; the message says why."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, a node, an operator) in front of any refusal raised inside."""
    try:
        yield
    except FerryError as error:
        error.args = (f"{place}: {error}",)
        raise
