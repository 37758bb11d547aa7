"""The kernels of `ops.linalg`."""
