"""Fourier transforms."""

from typing import Final

FILES: Final[list[str]] = []
