"""Fourier transforms."""

from typing import Final

FILES: Final = ["fourier", "short_time_fourier", "inverse_short_time_fourier"]
