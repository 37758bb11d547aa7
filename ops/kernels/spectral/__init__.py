"""Fourier transforms, and the limits that their operators share."""

from typing import Final

LONGEST: Final = 2**31 - 1
"""Of a length or a hop, so that a product of two fits 64 bits."""
LEAST_ENVELOPE: Final = 1e-11
"""Below this sum of squared windows, a sample counts as lost, as in PyTorch."""
