"""Operators that search, scan or select along an axis."""

from typing import Final

FILES: Final[list[str]] = []
