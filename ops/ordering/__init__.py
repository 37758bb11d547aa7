"""Operators that search, scan or select along an axis."""

from typing import Final

FILES: Final = """
    search_sorted sorted_slice cumulative_product cumulative_extreme pairwise_distance
""".split()
