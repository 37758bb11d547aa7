"""TOSA as a dialect."""
