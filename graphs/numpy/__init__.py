"""NumPy's functions on graph values, in standard operators. See docs/numpy.md."""
