"""`from_torch`: the stages of `torch.onnx.export`, with our rules among its translations.

Those stages are private, so this package holds to one minor release of PyTorch.
"""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Final

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.files.saving import save_model
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.passes import raising
from onnx_ferry.passes.lowering import checked_opset, set_opset

_CHATTY: Final = ("onnx_ir", "onnxscript", "torch.onnx._internal.exporter._registration")


@contextmanager
def _quiet() -> Iterator[None]:
    """Without what the exporter says of its own workings, on which a user can't act."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*(LeafSpec|_check_is_size|\._flat_weights)")
        try:
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)


@_quiet()
def from_torch(
    module: Any,
    args: Any = (),
    f: str | os.PathLike[str] | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
    optimize: bool = True,
    keep_initializers_as_inputs: bool = False,
    **options: Any,
) -> onnx.ModelProto:
    """The portable ONNX model of a `torch.nn.Module` or an `ExportedProgram`.

    `args` are example inputs, and the options are those of `torch.onnx.export`. A value in
    `custom_translation_table` may also be a function made with `ferry.operator`.
    """
    try:
        from torch.onnx._internal.exporter import _dynamic_shapes

        from onnx_ferry.converters.pytorch import capturing, translating
    except ModuleNotFoundError as error:
        raise FerryError(f"from_torch needs onnx-ferry[torch]: {error}") from error

    capturing.refuse_unless_default(options)
    opset = checked_opset(opset_version or OPSET)
    args, kwargs = capturing.arguments(args, kwargs)
    if dynamic_shapes is None and dynamic_axes:
        dynamic_shapes, args, kwargs = _dynamic_shapes.from_dynamic_axes_to_dynamic_shapes(
            module,
            args,
            kwargs,
            dynamic_axes=dynamic_axes,
            input_names=input_names,
            output_names={*(output_names or ())},
        )
    shapes, has_names = _dynamic_shapes.convert_str_to_export_dim(dynamic_shapes)
    program = capturing.capture(module, args, kwargs, shapes)
    custom = custom_translation_table or {}
    result = translating.translate(program, max(opset, OPSET), custom, optimize=optimize)
    if has_names:
        result._rename_dynamic_axes(dynamic_shapes)
    model = result.model
    _name_ports(model, input_names or (), output_names or ())
    _check(model)
    set_opset(model, opset)
    proto = raising.optimize(ir.to_proto(model))
    if keep_initializers_as_inputs:
        proto = ir.to_proto(common.AddInitializersToInputsPass()(load_model(proto)).model)
    if f is not None:
        save_model(load_model(proto), f)
    return proto


def _name_ports(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """An inner value that has one of these names gives it up."""
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise FerryError(f"each input and output needs a name of its own, got {inputs}, {outputs}")
    for ports, names in ((model.graph.inputs, inputs), (model.graph.outputs, outputs)):
        for port, name in zip(ports, names, strict=False):
            port.name = name
    common.NameFixPass()(model)


def _check(model: ir.Model) -> None:
    """The exporter checks no node that it writes."""
    try:
        common.CheckerPass(full_check=True)(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FerryError(f"PyTorch's exporter wrote an invalid node: {error}") from error
