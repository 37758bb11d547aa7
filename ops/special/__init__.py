"""Special functions of each element."""

from typing import Final

FILES: Final[list[str]] = []
