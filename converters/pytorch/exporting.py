"""`from_torch`: the stages of `torch.onnx.export`, with our rules among its translations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.onnx._internal.exporter import _capture_strategies, _dynamic_shapes, _flags, _ir_passes

from onnx_ferry.converters.pytorch.translating import translate
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.passes import raising
from onnx_ferry.passes.lowering import checked_opset, set_opset


def from_torch(
    module: Any,
    args: Any = (),
    *,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    opset_version: int | None = None,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
    optimize: bool = True,
) -> onnx.ModelProto:
    """The portable ONNX model of a `torch.nn.Module` or an `ExportedProgram`.

    `args` are example inputs, and the options are those of `torch.onnx.export`.
    """
    opset = checked_opset(opset_version or OPSET)
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    program = _capture(module, args, kwargs, dynamic_shapes)
    result = translate(
        program, max(opset, OPSET), custom_translation_table or {}, optimize=optimize
    )
    _ir_passes.rename_inputs(result.model, input_names)
    _ir_passes.rename_outputs(result.model, output_names)
    if _dynamic_shapes.convert_str_to_export_dim(dynamic_shapes)[1]:
        result._rename_dynamic_axes(dynamic_shapes)
    set_opset(result.model, opset)
    return raising.optimize(ir.to_proto(result.model))


def _capture(module: Any, args: tuple[Any, ...], kwargs: Any, dynamic_shapes: Any) -> Any:
    if isinstance(module, torch.export.ExportedProgram):
        return module
    shapes, _ = _dynamic_shapes.convert_str_to_export_dim(dynamic_shapes)
    errors = []
    for strategy in _capture_strategies.CAPTURE_STRATEGIES:
        result = _flags.set_onnx_exporting_flag(strategy())(module, args, kwargs, shapes)
        if result.success:
            return result.exported_program
        errors.append(result.exception)
    raise FerryError(f"torch.export can't capture the module: {errors[0]}") from errors[0]
