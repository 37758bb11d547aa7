"""The lowest version of each operator that has its types and options.

A runtime refuses a version that it doesn't know, and so a model that it would get wrong.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from onnx_ferry.converters.rules import by_name
from onnx_ferry.graphs.types.tensor_type import Shape


class Tensor(NamedTuple):
    element: str
    shape: Shape
    scales: int
    """How many it has."""


_BY_ELEMENT: Final = by_name(
    {
        "ABS": "int8:2 uint8:2 int16:3",
        "ADD": "int8:2 int64:4 float16:6",
        "ARG_MAX ARG_MIN GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SELECT": "int8:2",
        "SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM": "int8:2",
        "AVERAGE_POOL_2D BATCH_MATMUL GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D": "int8:2 int16:3",
        "MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6 RSQRT SOFTMAX TANH TOPK_V2": "int8:2 int16:3",
        "BATCH_TO_SPACE_ND MAXIMUM MINIMUM NOT_EQUAL SPACE_TO_BATCH_ND": "int8:2 int16:4",
        "BROADCAST_TO": "int8:3 int16:3",
        "CAST": "uint32:2 int8:3 uint16:4 float16:5 float64:5 int4:6 bfloat16:7 int2:8 uint4:8",
        "CONCATENATION PACK": "int8:2 int16:3 uint32:4",
        "CONV_2D": "int8:3 int16:4",
        "DEPTHWISE_CONV_2D": "int8:3 int16:5",
        "DEQUANTIZE": "int8:2 int16:3 float16:3 int4:6 int2:7 uint4:8",
        "DYNAMIC_UPDATE_SLICE": "float16:3 int16:4",
        "EQUAL": "int8:2 string:3 int16:5",
        "EXP LOG REDUCE_PROD SQRT FLOOR_MOD": "int8:2 int16:2",
        "FLOOR_DIV": "float32:2 int8:3 int16:3",
        "FULLY_CONNECTED": "int8:4 int16:7",
        "GATHER": "int8:2 bool:3 int16:4 int4:7",
        "GATHER_ND": "string:2 int16:3 bool:5",
        "GELU": "int8:2 uint8:2",
        "LEAKY_RELU": "int16:2",
        "MUL": "int8:2 int16:4 int64:5 uint32:7 float16:8",
        "PAD PADV2": "int8:2 int16:3 bool:5",
        "RELU": "int8:2 uint8:2 int16:3",
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "int8:2 int16:4",
        "REVERSE_V2": "bool:2 int8:3",
        "SIGN": "int32:2",
        "SLICE": "int8:2 string:3 int16:4 uint32:6 float16:8",
        "STRIDED_SLICE": "int8:2 bool:3",
        "SUB": "int8:2 int64:4",
        "SVDF": "int8:3",
        "TILE": "string:2",
        "TRANSPOSE": "int8:2 bool:3 int16:5",
        "UNPACK": "int8:2 uint8:2 bool:3 int16:4",
    }
)
"""By the type of the first input."""
_BY_LAST_ELEMENT: Final = {
    "FILL": "bool:2 string:2 int8:3 int16:3",
    "SPARSE_TO_DENSE": "int64:2 int8:3 uint8:3",
    "SPLIT": "int8:2 int32:3 int16:4",
}
_BY_WEIGHTS: Final = {
    "CONV_2D": "int4:7",
    "EMBEDDING_LOOKUP": "int4:4 int2:5",
    "FULLY_CONNECTED": "int4:10 int2:14",
    "TRANSPOSE_CONV": "int8:2",
}
_BY_RESULT: Final = {"CAST": _BY_ELEMENT["CAST"], "QUANTIZE": "int16:2 int4:4 uint4:5"}
_WITH_FIVE_AXES: Final = by_name(
    {"DIV": 2, "MAXIMUM MINIMUM SELECT SUB": 3, "PAD PADV2 STRIDED_SLICE TRANSPOSE": 4, "SLICE": 5}
)
_HYBRID: Final = by_name(
    {
        "BATCH_MATMUL": (1, 4, 1),
        "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN RNN": (2, 3, 2),
        "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN": (2, 3, 2),
        "CONV_2D": (2, 2, 5),
        "DEPTHWISE_CONV_2D": (4, 4, 6),
        "FULLY_CONNECTED": (3, 9, 12),
        "LSTM": (3, 4, 3),
        "SVDF": (2, 4, 2),
    }
)
"""For floats by integer weights: plainly, with the option `asymmetric`, and by channel."""


def version(
    name: str, inputs: Sequence[Tensor], y: Tensor | None, options: Mapping[str, Any]
) -> int:
    if not inputs or y is None:
        return 1
    rows = zip(
        (_BY_ELEMENT, _BY_LAST_ELEMENT, _BY_WEIGHTS, _BY_RESULT),
        (inputs[0], inputs[-1], inputs[:2][-1], y),
        strict=True,
    )
    by_type = [
        int(entry.partition(":")[2])
        for table, tensor in rows
        for entry in table.get(name, "").split()
        if entry.startswith(f"{tensor.element}:")
    ]
    return max([1, *by_type, *_by_features(name, inputs, y, options)])


def _by_features(
    name: str, inputs: Sequence[Tensor], y: Tensor, options: Mapping[str, Any]
) -> Iterator[int]:
    x, weights, geometry = inputs[0], inputs[:2][-1], options.get("geometry", {})
    if max(len(x.shape), len(y.shape)) > 4:
        yield _WITH_FIVE_AXES.get(name, 1)
    if name in _HYBRID and x.element == "float32" and weights.element == "int8":
        plain, asymmetric, by_channel = _HYBRID[name]
        yield max(
            plain, asymmetric * options.get("asymmetric", 0), by_channel * (weights.scales > 1)
        )
    sums_are_stated = x.element == "int16" and options.get("sum_type", "float32") != "float32"
    match name:
        case "ADD" | "SUB" if x.element == "int16" and not options.get("powers_of_two"):
            yield 3 if name == "ADD" else 5
        case "BROADCAST_TO":
            yield 2  # There was never a first.
        case "CONV_2D":
            is_grouped = isinstance(x.shape[3], int) and x.shape[3] != weights.shape[3]
            yield max(6 * is_grouped, 8 * sums_are_stated)
        case "DEPTHWISE_CONV_2D":
            yield 2 * (max(geometry["dilations"]) > 1)
        case "DEQUANTIZE" | "EMBEDDING_LOOKUP" if weights.scales > 1:
            yield 5 if name == "DEQUANTIZE" else 4
        case "FULLY_CONNECTED":
            yield max(5 * options["keep_dims"], 6 * (len(inputs) == 2), 11 * sums_are_stated)
        case "GATHER":
            yield 5 * bool(options.get("batch_dims"))
        case "QUANTIZE":
            yield 3 * (y.scales > 1)
        case "RESIZE_BILINEAR":
            yield 3 * options["half_pixel"]
        case "RESIZE_NEAREST_NEIGHBOR":
            yield 3 * (options["half_pixel"] or options["align_corners"])
        case "STRIDED_SLICE":
            yield 8 * options.get("offset", 0)
        case "TRANSPOSE":
            yield 6 * (len(x.shape) > 5)
        case "TRANSPOSE_CONV":
            is_activated = options.get("activation", "none") != "none"
            yield max(3 * (len(inputs) == 4), 4 * is_activated, 5 * sums_are_stated)
        case "WHERE":
            yield 2 * (x.element != "bool")
