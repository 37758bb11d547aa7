"""Operators that users define with `operator`, from a function on NumPy arrays."""
