"""Ctrl-C in a kernel that is Python, which reaches the caller as a KeyboardInterrupt."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import onnxruntime


def _interruptible(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def run(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except Exception:
            _raise_any_interrupt()
            raise

    return run


def _raise_any_interrupt() -> None:
    """Python raises what is pending as it enters a function."""


class InterruptibleSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """An interrupted kernel fails, and leaves the interrupt pending. A plain session would raise
    the failure, and the interrupt would then come up somewhere in its handler."""

    run = _interruptible(onnxruntime.InferenceSession.run)
    run_with_iobinding = _interruptible(onnxruntime.InferenceSession.run_with_iobinding)
    run_with_ort_values = _interruptible(onnxruntime.InferenceSession.run_with_ort_values)
