"""What torch.export lacks to trace some operators: the shapes of their results."""

from typing import Any, Final

import torch

_ISTFT: Final = torch.ops.aten.istft.default


def register() -> None:
    torch.library.register_fake("aten::geqrf", _geqrf)
    torch.library.register_fake("aten::linalg_lstsq", _lstsq)
    schema = (
        str(_ISTFT._schema).removeprefix("aten::istft").replace("int? length", "SymInt? length")
    )
    torch.library.define("onnx_ferry::istft", schema)
    torch.library.register_fake("onnx_ferry::istft", _istft)


def istft(input: Any, *args: Any, length: Any = None, **kwargs: Any) -> Any:
    """Stands in for `torch.istft`, whose signature would fix a symbolic length."""
    function = torch.ops.onnx_ferry.istft if isinstance(length, torch.SymInt) else _ISTFT
    return function(input, *args, **kwargs, **({} if length is None else {"length": length}))


def _istft(spectrum: Any, *args: Any) -> Any:
    length, is_complex = (*args, False)[7:9]
    dtype = spectrum.dtype if is_complex else spectrum.dtype.to_real()
    return spectrum.new_empty((*spectrum.shape[:-2], length), dtype=dtype)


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
