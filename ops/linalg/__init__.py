"""Factorisations of batches of matrices, and what follows from them."""

from typing import Final

FILES: Final = ["cholesky", "eigh", "lu", "qr", "slogdet", "solve", "svd"]
