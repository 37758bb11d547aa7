"""The kernels of `ops.special`."""
