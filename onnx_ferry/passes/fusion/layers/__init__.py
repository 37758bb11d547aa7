"""Giving a model's convolutions, matrix products, pools and resizes to the layer kernels."""
