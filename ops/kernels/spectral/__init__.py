"""The kernels of `ops.spectral`."""
