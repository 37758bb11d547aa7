"""Convolutions, matrix products, pools and resizes, which have kernels of their own."""
