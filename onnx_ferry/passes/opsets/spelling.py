"""Saying what a standard node says in the words of another opset.

Most revisions of an operator only add element types, or attributes whose defaults keep the old
meaning; the two schemas tell whether a node can cross those. The others are listed here.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.inference import default_attributes, find_schema
from onnx_ferry.graphs.rewriting.inspection import (
    all_nodes,
    constant_tensor,
    input_at,
    integers,
    shape_of,
)
from onnx_ferry.graphs.types.families import POOLS, REDUCTIONS

NEWEST_OPSET: Final = 28
"""The revisions that are known here are those after opset 7, up to this one."""
_OLDEST_OPSET: Final = 7
_LOST_CHOICE: Final = "tf_half_pixel_for_nn"
_WAS_EVEN: Final = "onnx_ferry.was_even"
"""Before opset 18, a Split without sizes had to be."""

_Crossing = Callable[[ir.Node, OpSchema, OpSchema], None]
"""Changes a node of the first schema for the second."""


def respell(node: ir.Node, old: int, new: int) -> None:
    """Change `node`, which is of opset `old`, in place. Refused unless the meaning is certain."""
    source, target = find_schema(node.op_type, old), find_schema(node.op_type, new)
    if source is None or target is None:
        raise FerryError(f"opset {new if source else old} has no such operator")
    low, high = sorted((source.since_version, target.since_version))
    if low == high:
        return
    attributes, inputs = dict(node.attributes), node.inputs
    try:
        if high > NEWEST_OPSET or min(old, new) < _OLDEST_OPSET:
            _refuse(node, source, target)
        for version, cross in sorted(_CROSSINGS.get(node.op_type, {}).items(), reverse=new < old):
            if low < version <= high:
                cross(node, source, target)
        _drop_idle_attributes(node, source, target)
        _check_ports(node, target)
    except FerryError as error:
        inputs = _restore(node, attributes, inputs)
        raise FerryError(f"opset {new} can't express it: {error}") from None
    finally:
        for value in set(inputs):
            _remove_if_unread(value)


def respell_all(model: ir.Model, opset: int) -> bool:
    """Whether every standard node went to `opset`. Any other keeps its own, as its `version`.

    onnxruntime takes any Constant in any opset.
    """
    old, model.opset_imports[""] = model.opset_imports.get("", opset), opset
    nodes = [x for x in all_nodes(model.graph) if not x.domain]
    for node in nodes:
        try:
            if (node.version or old) != opset and node.op_type != "Constant":
                respell(node, node.version or old, opset)
            node.version = None
        except FerryError:
            node.version = node.version or old
    return not any(node.version for node in nodes)


def _restore(
    node: ir.Node, attributes: Mapping[str, ir.Attr], inputs: Sequence[ir.Value | None]
) -> Sequence[ir.Value | None]:
    """Returns the inputs that it had meanwhile."""
    interim = node.inputs
    node.attributes.clear()
    node.attributes.update(attributes)
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
    return interim


def state_defaults(node: ir.Node, old: int, new: int) -> None:
    """Write out the defaults of opset `old` that `new` has changed or dropped."""
    source, target = find_schema(node.op_type, old), find_schema(node.op_type, new)
    if node.domain or source is None or target is None or source is target:
        return
    for name, default in default_attributes(source).items():
        later = default_attributes(target).get(name)
        if name not in node.attributes and (later is None or later.value != default.value):
            node.attributes.add(default)


def has_operator(op_type: str, opset: int) -> bool:
    return (schema := find_schema(op_type, opset)) is not None and not schema.deprecated


def _attribute(node: ir.Node, schema: OpSchema, name: str) -> ir.Attr | None:
    return node.attributes.get(name) or default_attributes(schema).get(name)


def _drop_idle_attributes(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    for name in node.attributes.keys() - target.attributes.keys():
        value, default = node.attributes.pop(name).value, default_attributes(source).get(name)
        if name == "dilations" and set(value) == {1}:
            continue
        if name == "noop_with_empty_axes" and "axes" in node.attributes:
            continue
        if default is None or value != default.value:
            raise FerryError(f"it has {name}={value!r}")


def _check_ports(node: ir.Node, schema: OpSchema) -> None:
    if schema.deprecated:
        raise FerryError("the operator is deprecated there")
    while len(node.inputs) > schema.min_input and node.inputs[-1] is None:
        node.resize_inputs(len(node.inputs) - 1)
    if len(node.inputs) > schema.max_input or len(node.outputs) > schema.max_output:
        raise FerryError("it has an input or output that the operator lacks there")
    for ports, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for index, value in enumerate(values):
            port = ports[min(index, len(ports) - 1)]
            if value is not None and isinstance(value.type, ir.TensorType):
                name = value.type.dtype.name.lower()
                if f"tensor({name})" not in port.types:
                    raise FerryError(f"its {port.name} is of the type {name}")


def _is_upward(source: OpSchema, target: OpSchema) -> bool:
    return source.since_version < target.since_version


def _refuse(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    raise FerryError("the operator may mean something else there")


def _became_inputs(node: ir.Node, source: OpSchema, target: OpSchema, **places: int) -> None:
    """These attributes became the inputs at these places."""
    for name, place in places.items():
        if _is_upward(source, target):
            if (item := _attribute(node, source, name)) is not None:
                node.attributes.pop(name, None)
                node.resize_inputs(max(len(node.inputs), place + 1))
                node.replace_input_with(place, _constant(node, item))
        elif (value := input_at(node, place)) is not None:
            if (tensor := constant_tensor(value)) is None or name not in target.attributes:
                raise FerryError(f"its input {name} must be a constant there")
            numbers, kind = tensor.numpy().ravel().tolist(), target.attributes[name].type
            node.replace_input_with(place, None)
            if kind == OpSchema.AttrType.FLOAT:
                if float(np.float32(numbers[0])) != numbers[0]:
                    raise FerryError(f"its input {name} must fit float32 there")
                node.attributes.add(ir.AttrFloat32(name, numbers[0]))
            elif kind == OpSchema.AttrType.INT:
                node.attributes.add(ir.AttrInt64(name, numbers[0]))
            elif numbers:
                node.attributes.add(ir.AttrInt64s(name, numbers))
            elif node.op_type not in REDUCTIONS:
                raise FerryError(f"its input {name} is empty")


def _remove_if_unread(constant: ir.Value | None) -> None:
    """onnxruntime warns of constants that nothing reads."""
    if constant is None or constant.graph is None or constant.uses() or constant.is_graph_output():
        return
    if producer := constant.producer():
        constant.graph.remove(producer)
    else:
        del constant.graph.initializers[constant.name or ""]


def _constant(reader: ir.Node, item: ir.Attr) -> ir.Value:
    """An attribute as an input. Floats take the type of the node's data."""
    dtype = ir.DataType.INT64
    if item.type == ir.AttributeType.FLOAT:
        if (data := reader.inputs[0]) is None or data.dtype is None:
            raise FerryError("its element type can't be inferred; give it a value_info")
        dtype = data.dtype
    with np.errstate(over="ignore"):
        tensor = ir.Tensor(np.array(item.value).astype(dtype.numpy()))
    value = ir.val(f"{reader.outputs[0].name}/{item.name}", tensor.dtype, tensor.shape)
    reader.prepend(ir.node("Constant", [], {"value": tensor}, outputs=[value]))
    return value


def _gained_choices(node: ir.Node, source: OpSchema, target: OpSchema, **new: set[str]) -> None:
    """Exporters write some before their time, and those can go up."""
    for name, choices in new.items():
        choice = node.attributes.get_string(name)
        if choice in choices and (choice == _LOST_CHOICE or not _is_upward(source, target)):
            raise FerryError(f"it has {name}={choice!r}")


def _softmax(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    """Before opset 13 it worked on all the axes from `axis` on, as one."""
    axis, shape = _attribute(node, source, "axis"), shape_of(node.inputs[0])
    assert axis is not None
    if axis.value != -1 and (shape is None or set(shape[axis.value :][1:]) - {1}):
        raise FerryError("it is not over the last axis")
    node.attributes.add(axis)


def _state_axes(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    """The newer function that defines the operator fails without them."""
    if axes := _attribute(node, source, "axes"):
        node.attributes.add(axes)


def _last_window(pool: ir.Node, source: OpSchema, target: OpSchema) -> None:
    """Before opset 22, inference counts one that starts in the padding, and no runtime does."""
    if _is_upward(source, target) or not pool.attributes.get_int("ceil_mode"):
        return
    kernel = pool.attributes.get_ints("kernel_shape", ())
    strides = pool.attributes.get_ints("strides", [1] * len(kernel))
    pads = pool.attributes.get_ints("pads", [0] * 2 * len(kernel))[len(kernel) :]
    windows = zip(kernel, strides, pads, strict=False)
    pads_itself = pool.attributes.get_string("auto_pad", "NOTSET") != "NOTSET"
    if pads_itself or any(stride + pad > size for size, stride, pad in windows):
        raise FerryError("its ceil_mode counts another number of windows there")


def _split_count(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    if _is_upward(source, target) and input_at(node, 1) is None:
        node.meta[_WAS_EVEN] = True
        node.attributes.add(ir.AttrInt64("num_outputs", len(node.outputs)))
    elif "num_outputs" in node.attributes:
        shape, axis = shape_of(node.inputs[0]), node.attributes.get_int("axis", 0)
        size = shape[axis] if shape else None
        if _WAS_EVEN in node.meta or (isinstance(size, int) and not size % len(node.outputs)):
            del node.attributes["num_outputs"]


def _zero_sizes(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    if not _is_upward(source, target) and 0 not in (integers(node.inputs[1]) or [0]):
        node.attributes.pop("allowzero", None)


def _roi_corners(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    name, old = "coordinate_transformation_mode", "output_half_pixel"
    if _is_upward(source, target):
        node.attributes.add(ir.AttrString(name, old))
    elif node.attributes.get_string(name) == old:
        del node.attributes[name]
    else:
        _refuse(node, source, target)


def _grid_modes(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    """Opset 20 took images of any rank, and so "bilinear" became "linear"."""
    is_upward = _is_upward(source, target)
    if not is_upward and len(shape_of(node.inputs[0]) or ()) != 4:
        raise FerryError("its image may not have two axes")
    if (mode := node.attributes.get_string("mode", "nearest")) != "nearest":
        mode = mode.removeprefix("bi") if is_upward else f"bi{mode}"
        node.attributes.add(ir.AttrString("mode", mode))


def _dft_axis(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    if not _is_upward(source, target) and input_at(node, 2) is None:
        node.attributes.add(ir.AttrInt64("axis", -2))
    _became_inputs(node, source, target, axis=2)


def _dropout_ratio(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        _refuse(node, source, target)  # In inference it was all false, and became all true.
    _became_inputs(node, source, target, ratio=1)


def _batch_statistics(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    """Before opset 14, more outputs than one meant training."""
    if len(node.outputs) > 1:
        _refuse(node, source, target)


def _float_modulo(node: ir.Node, source: OpSchema, target: OpSchema) -> None:
    dtype = node.outputs[0].dtype
    if not node.attributes.get_int("fmod") and dtype and dtype.is_floating_point():
        raise FerryError("it has fmod=0 on floats")


def _resize_modes(*choices: str) -> _Crossing:
    return partial(_gained_choices, coordinate_transformation_mode=set(choices))


_AXES: Final = partial(_became_inputs, axes=1)
_SCATTER: Final = partial(_gained_choices, reduction={"max", "min"})
_CROSSINGS: Final[Mapping[str, Mapping[int, _Crossing]]] = {
    **{op_type: {18: _AXES} for op_type in REDUCTIONS},
    **{op_type: {13: _AXES} for op_type in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{op_type: {13: _softmax} for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    **{op_type: {22: _last_window} for op_type in POOLS},
    "BatchNormalization": {14: _batch_statistics},
    "Clip": {11: partial(_became_inputs, min=1, max=2)},
    "DFT": {20: _dft_axis},
    "Dropout": {12: _dropout_ratio},
    "GridSample": {20: _grid_modes},
    "GroupNormalization": {21: _refuse},
    "MeanVarianceNormalization": {13: _state_axes},
    "Mod": {28: _float_modulo},
    "Pad": {
        11: partial(_became_inputs, pads=1, value=2),
        19: partial(_gained_choices, mode={"wrap"}),
    },
    "Reshape": {14: _zero_sizes},
    "Resize": {
        11: _refuse,
        13: _resize_modes(_LOST_CHOICE),
        19: _resize_modes("half_pixel_symmetric"),
    },
    "RoiAlign": {16: _roi_corners},
    "Scan": {9: _refuse},
    "ScatterElements": {18: _SCATTER},
    "ScatterND": {18: _SCATTER},
    "Slice": {10: partial(_became_inputs, starts=1, ends=2, axes=3)},
    "Split": {13: partial(_became_inputs, split=1), 18: _split_count},
}
"""By operator and the version that changed it."""
