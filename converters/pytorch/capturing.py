"""From a module and example inputs to an exported program, as `torch.onnx.export` goes about it."""

import inspect
import traceback
import warnings
from collections.abc import Mapping
from typing import Any, Final
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import uninteresting_files
from torch.onnx._internal.exporter import _capture_strategies, _compat, _flags

from onnx_ferry.converters.pytorch import tracing
from onnx_ferry.converters.pytorch.calls import is_users
from onnx_ferry.errors import FerryError

_WITHOUT_EFFECT: Final = ("artifacts_dir", "do_constant_folding", "external_data", "verbose")

tracing.register()


def refuse_unless_default(options: Mapping[str, Any]) -> None:
    """The exporter's other options serve its older way of tracing, or reports on its own graph."""
    known = inspect.signature(torch.onnx.export).parameters
    for name, value in options.items():
        if name not in known:
            raise FerryError(f"torch.onnx.export has no option {name!r}")
        if name not in _WITHOUT_EFFECT and value != known[name].default:
            raise FerryError(f"from_torch takes only {name}={known[name].default!r}, got {value!r}")


def arguments(args: Any, kwargs: Any) -> Any:
    """One tensor may stand alone, and a last dictionary holds keywords."""
    if not isinstance(args, (torch.Tensor, tuple, list)):
        raise FerryError(f"args must be a tensor or a tuple of inputs, got {type(args).__name__}")
    return _compat._get_torch_export_args((args,) if torch.is_tensor(args) else tuple(args), kwargs)


def capture(module: Any, args: tuple[Any, ...], kwargs: Any, dynamic_shapes: Any) -> Any:
    if isinstance(module, torch.export.ExportedProgram):
        return module
    if not isinstance(module, torch.nn.Module):
        raise FerryError(f"needs a torch.nn.Module or an ExportedProgram, got {module!r}")
    if module.training:
        warnings.warn("the module is exported in training mode; call eval() first", stacklevel=4)
    errors = []
    with (
        mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", _users_frames),
        mock.patch.object(torch, "istft", tracing.istft),
    ):
        for strategy in _capture_strategies.CAPTURE_STRATEGIES:
            result = _flags.set_onnx_exporting_flag(strategy())(
                module, args, kwargs, dynamic_shapes
            )
            if result.success:
                return result.exported_program
            errors.append(result.exception)
    frames = traceback.extract_tb(errors[0].__traceback__)
    place = [f" at {x.filename}:{x.lineno}" for x in _users_frames(None, frames)][-1:]
    raise FerryError(
        f"torch.export can't capture the module{''.join(place)}: {errors[0]!r}"
    ) from errors[0]


def _users_frames(tracer: object, stack: traceback.StackSummary) -> traceback.StackSummary:
    """PyTorch would record only methods named `forward`, and not the functions that they call."""
    start = next((i for i, x in enumerate(stack) if x.name == "forward"), len(stack))
    frames = (x for x in stack[start:] if x.name == "forward" or is_users(x.filename))
    return traceback.StackSummary.from_list(
        x for x in frames if x.filename not in uninteresting_files()
    )
