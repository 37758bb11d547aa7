"""The kernels of `ops.linalg`. Each algorithm is written once, on the views in `matrices`."""
