"""Writes `.ms` files that the real MindSpore Lite runtime loads too."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

from onnx_ferry.converters.nnacl.primitives import NAMES

TYPE_CODES = {
    "bool": 30,
    "int8": 32,
    "int16": 33,
    "int32": 34,
    "int64": 35,
    "uint8": 37,
    "float16": 42,
    "float32": 43,
    "float64": 44,
}
NCHW, NHWC = 0, 1
QUANT_WEIGHT, QUANT_ALL = 4, 5

_ACT = "activation_type:i1"
_CONV = "_ kernel_size:i8[] stride:i8[] dilation:i8[] pad_mode:i1"
_CHANNELS = f"pad_list:i8[] _ group:i8 in_channel:i8 out_channel:i8 {_ACT}"
_FIELDS = {
    "AddFusion DivFusion MulFusion SubFusion": _ACT,
    "Activation": f"{_ACT} alpha:f4 min_val:f4 max_val:f4 approximate:?",
    "ArgMaxFusion ArgMinFusion": "axis:i8 top_k:i8 keep_dims:? out_max_value:?",
    "AvgPoolFusion MaxPoolFusion": (
        f"kernel_size:i8[] strides:i8[] pad:i8[] pad_mode:i1 round_mode:i1 _ global_:? {_ACT}"
    ),
    "BatchNorm FusedBatchNorm InstanceNorm": "epsilon:f4",
    "BroadcastTo": "shape:i8[]",
    "Clip": "max:f4 min:f4",
    "Concat Flatten LogSoftmax OneHot Stack Unstack": "axis:i8",
    "ConstantOfShape": "data_type:i8 value:f4[]",
    "Conv2DFusion": f"{_CONV} {_CHANNELS}",
    "Conv2dTransposeFusion": f"{_CONV} _ {_CHANNELS} output_paddings:i8[]",
    "Crop": "axis:i8 offsets:i8[]",
    "Custom": "type:str",
    "DepthToSpace SpaceToDepth": "block_size:i8 format:i4 mode:str",
    "Eltwise": "mode:i1",
    "ExpFusion": "base:f4 scale:f4 shift:f4",
    "FullConnection": f"has_bias:? use_axis:? axis:i8 {_ACT}",
    "L2NormalizeFusion": f"axis:i8[] epsilon:f4 {_ACT}",
    "LayerNormFusion": "begin_norm_axis:i8 epsilon:f4 elementwise_affine:? begin_params_axis:i8",
    "LSTM": (
        "bidirectional:? has_bias:? input_size:i8 hidden_size:i8 _ _ _ zoneout_cell:f4 "
        "zoneout_hidden:f4"
    ),
    "MatMulFusion": f"transpose_a:? transpose_b:? {_ACT}",
    "PadFusion": "_ padding_mode:i1 constant_value:f4",
    "PowFusion": "scale:f4 shift:f4",
    "QuantDTypeCast": "src_t:i8 dst_t:i8 axis:i8",
    "Range": "d_type:i8 start:i8 limit:i8 delta:i8",
    "ReduceFusion": "keep_dims:? mode:i1 reduce_to_end:? coeff:f4",
    "Resize": (
        "_ method:i1 new_height:i8 new_width:i8 preserve_aspect_ratio:? "
        "coordinate_transform_mode:i1 cubic_coeff:f4 _ _ nearest_mode:i1"
    ),
    "ScaleFusion": f"axis:i8 {_ACT}",
    "SliceFusion": "axes:i8[]",
    "Softmax Squeeze Unsqueeze": "axis:i8[]",
    "Split": "output_num:i8 size_splits:i8[] axis:i8",
    "StridedSlice": (
        "begin_mask:i8 end_mask:i8 ellipsis_mask:i8 new_axis_mask:i8 shrink_axis_mask:i8"
    ),
    "TileFusion": "dims:i8[]",
    "TopKFusion": "sorted:? axis:i8 largest:i8",
    "MetaGraph": (
        "name:str version:str _ inputs:u4[] outputs:u4[] _ nodes:table[] tensors:table[] "
        "subgraphs:table[] obfuscate:?"
    ),
    "SubGraph": "name:str inputs:u4[] outputs:u4[] nodes:u4[] tensors:u4[]",
    "CNode": "name:str _ primitive:table inputs:u4[] outputs:u4[] quant_type:i4",
    "Primitive": "code:u1 value:table",
    "Tensor": (
        "node_type:i4 data_type:i4 dims:i4[] format:i4 _ _ data:u1[] quant:table[] "
        "clusters:f4[] name:str huffman:? packing:i4 external:table[]"
    ),
    "QuantParam": "scale:f8 zero_point:i4 _ _ _ bits:i4 _ var_corr:f4 mean_corr:f4",
    "ExternalData": "_ location:str",
}
FIELDS = {name: fields.split() for names, fields in _FIELDS.items() for name in names.split()}
_SCALARS = {
    "?": "Bool",
    "i1": "Int8",
    "u1": "Uint8",
    "i4": "Int32",
    "i8": "Int64",
    "f4": "Float32",
    "f8": "Float64",
}


def channels(scale, zero_point=0, **others):
    """A tensor's `quant`, from numbers or from lists with one entry a channel."""
    columns = {"scale": np.atleast_1d(scale), "zero_point": zero_point, **others}
    rows = np.broadcast(*columns.values())
    return [("QuantParam", dict(zip(columns, row, strict=True))) for row in rows]


@dataclass
class MsFile:
    """Each method returns the numbers of the tensors that it adds."""

    version: str = ""
    tensors: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    inputs: list = field(default_factory=list)

    def tensor(self, dtype, dims=(), /, **fields):
        described = {"node_type": 2, "data_type": TYPE_CODES[np.dtype(dtype).name], "dims": dims}
        self.tensors.append(
            {**described, "format": NHWC, "name": f"t{len(self.tensors)}", **fields}
        )
        return len(self.tensors) - 1

    def input(self, dtype, dims, **fields):
        self.inputs.append(self.tensor(dtype, dims, **fields))
        return self.inputs[-1]

    def constant(self, array, **fields):
        """Python numbers become int32 or float32."""
        if not isinstance(array, (np.ndarray, np.generic)):
            array = np.asarray(
                array,
                np.float32 if np.size(array) and np.asarray(array).dtype.kind == "f" else np.int32,
            )
        data = {"data": array.tobytes()} if array.size else {}
        return self.tensor(array.dtype, array.shape, node_type=0, **data | fields)

    def node(self, op, inputs, outputs, quant_type=0, **attributes):
        primitive = ("Primitive", {"code": NAMES.index(op), "value": (op, attributes)})
        node = {"primitive": primitive, "inputs": inputs, "outputs": outputs}
        self.nodes.append({"name": f"{op}-{len(self.nodes)}", "quant_type": quant_type, **node})
        return outputs

    def save(self, path, outputs, subgraph_count=1, **fields):
        ports = {"name": "main", "inputs": self.inputs, "outputs": outputs}
        contents = {"nodes": range(len(self.nodes)), "tensors": range(len(self.tensors))}
        graph = {
            "version": self.version,
            "nodes": [("CNode", node) for node in self.nodes],
            "tensors": [("Tensor", tensor) for tensor in self.tensors],
            "subgraphs": [("SubGraph", ports | contents)] * subgraph_count,
        }
        builder = flatbuffers.Builder()
        builder.ForceDefaults(True)
        builder.Finish(_table(builder, "MetaGraph", ports | graph | fields), b"MSL2")
        path.write_bytes(builder.Output())
        return path


def _table(builder, table, values):
    entries = [entry.partition(":") for entry in FIELDS.get(table, [])]
    slots = {name: (slot, kind) for slot, (name, _, kind) in enumerate(entries)}
    written = [
        (*slots[name], _payload(builder, slots[name][1], value)) for name, value in values.items()
    ]
    builder.StartObject(len(entries))
    for slot, kind, payload in written:
        getattr(builder, f"Prepend{_SCALARS.get(kind, 'UOffsetTRelative')}Slot")(slot, payload, 0)
    return builder.EndObject()


def _payload(builder, kind, value):
    """A scalar itself, or else the offset at which the value is now written."""
    if kind in _SCALARS:
        return np.array(value, kind).item()
    if kind == "str":
        return builder.CreateString(value)
    if kind == "table":
        return _table(builder, *value)
    if kind == "table[]":
        offsets = [_table(builder, *item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(value, bytes):
        builder.Prep(8, len(value))
        return builder.CreateByteVector(value)
    return builder.CreateNumpyVector(np.array(value, kind[:-2]))
