"""The shapes of the results of two operators that torch.export can't trace without them."""

from typing import Any

import torch


def register() -> None:
    torch.library.register_fake("aten::geqrf", _geqrf)
    torch.library.register_fake("aten::linalg_lstsq", _lstsq)


def _geqrf(a: Any) -> tuple[Any, Any]:
    return a.new_empty(a.shape), a.new_empty(*a.shape[:-2], torch.sym_min(*a.shape[-2:]))


def _lstsq(a: Any, b: Any, rcond: object = None, *, driver: str | None = None) -> tuple[Any, ...]:
    """For matrices of full rank. Others have no residuals, so a model that reads those fails."""
    (*batch, m, n), has_values = a.shape, driver in ("gelsd", "gelss")
    are_vectors = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    k = 1 if are_vectors else b.shape[-1]
    both = torch.broadcast_shapes(batch, b.shape[: -1 if are_vectors else -2])
    return (
        a.new_empty(*both, n) if are_vectors else a.new_empty(*both, n, k),
        a.new_empty((*both, k) if (has_values or driver == "gels") and m > n else 0),
        a.new_empty(0 if driver == "gels" else batch, dtype=torch.int64),
        a.new_empty((*batch, torch.sym_min(m, n)) if has_values else 0),
    )
