"""The kernels of `ops.ordering`."""
