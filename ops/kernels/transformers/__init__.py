"""Attention and the other kernels of sequence models."""
