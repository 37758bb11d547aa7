"""The operands that each operator takes: their number, element types and ranks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

from onnx_ferry.converters.rules import by_name
from onnx_ferry.converters.tosa.tensors import TosaTensor
from onnx_ferry.errors import FerryError

MAX_RANK: Final = 6

_INT = "INT8|INT16|INT32"
_FLOAT = "FP16|BF16|FP32"
_NUMBER = f"INT32|{_FLOAT}"
_NARROW = f"INT8|INT16|{_FLOAT}"
# INT64 is 1.1's, but exporters move and cast it in files of either version.
_ANY = f"BOOL|{_INT}|INT64|{_FLOAT}"
_STORED = f"{_ANY}|INT4|INT48"
_SAME_FLOAT = "FP16 FP16, BF16 BF16, FP32 FP32"

_UNARY = "input:A:r -> output:A:r"
_BINARY = "input1:A:r input2:A:r -> output:A:r"
_CONVOLUTION = "input:A:{0} weight:B:{0} bias:C:1 input_zp:A:1 weight_zp:B:1 -> output:C:{0}"
_PRODUCTS = "INT8 INT8|INT4 INT32, INT16 INT8 INT48, FP16 FP16 FP16, BF16 BF16 BF16, FP32 FP32 FP32"

# A port is name:type:rank. A, B and C stand for the columns of the rows of types that follow;
# ports of rank `r` agree in rank, and `*` is any rank. A leading * repeats a port.
_TABLE: Final = {
    "ABS": (_UNARY, _NUMBER),
    "ADD SUB MAXIMUM MINIMUM": (_BINARY, _NUMBER),
    "ARGMAX": ("input:A:* -> output:INT32:*", _NARROW),
    "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT": (_BINARY, _INT),
    "AVG_POOL2D": ("input:A:4 input_zp:A:1 output_zp:A:1 -> output:A:4", _NARROW),
    "BITWISE_AND BITWISE_OR BITWISE_XOR": (_BINARY, _INT),
    "BITWISE_NOT": (_UNARY, _INT),
    "CAST": ("input:A:r -> output:B:r", f"{_ANY} {_ANY}"),
    "CEIL COS ERF EXP FLOOR LOG RECIPROCAL RSQRT SIGMOID SIN TANH": (_UNARY, _FLOAT),
    "CLAMP": (_UNARY, _NARROW),
    "CLZ": (_UNARY, "INT32"),
    "CONCAT": ("*inputs:A:r -> output:A:r", _ANY),
    "CONST": ("-> output:A:*", _STORED),
    "CONST_SHAPE": ("-> output:A:1", "SHAPE"),
    "CONV2D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": (_CONVOLUTION.format(4), _PRODUCTS),
    "CONV3D": (_CONVOLUTION.format(5), _PRODUCTS),
    "EQUAL GREATER GREATER_EQUAL": ("input1:A:r input2:A:r -> output:BOOL:r", _NUMBER),
    "FFT2D": ("input_real:A:3 input_imag:A:3 -> output_real:A:3 output_imag:A:3", "FP32"),
    "GATHER": ("values:A:3 indices:B:2 -> output:A:3", f"{_ANY} INT32|INT64"),
    "IDENTITY VARIABLE_READ VARIABLE_WRITE": (_UNARY, _STORED),
    "INTDIV": (_BINARY, "INT32"),
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR": (_BINARY, "BOOL"),
    "LOGICAL_NOT REDUCE_ALL REDUCE_ANY": (_UNARY, "BOOL"),
    "MATMUL": (
        "a:A:3 b:A:3 a_zp:A:1 b_zp:A:1 -> output:B:3",
        f"INT8 INT32, INT16 INT48, FP16 FP16, {_FLOAT} FP32",
    ),
    "MAX_POOL2D": ("input:A:4 -> output:A:4", _NARROW),
    "MUL": ("input1:A:r input2:A:r shift:INT8:1 -> output:B:r", f"{_INT} INT32, {_SAME_FLOAT}"),
    "NEGATE": ("input:A:r input_zp:A:1 output_zp:A:1 -> output:A:r", f"{_INT}|{_FLOAT}"),
    "PAD": ("input:A:r padding:SHAPE:1 pad_const:A:1 -> output:A:r", _ANY),
    "POW": (_BINARY, _FLOAT),
    "REDUCE_MAX REDUCE_MIN": (_UNARY, f"{_INT}|{_FLOAT}"),
    "REDUCE_PRODUCT": (_UNARY, _FLOAT),
    "REDUCE_SUM": (_UNARY, _NUMBER),
    "RESCALE": (
        "input:A:r multiplier:B:1 shift:INT8:1 input_zp:A:1 output_zp:C:1 -> output:C:r",
        f"{_INT} INT16|INT32 {_INT}, INT48 INT16 {_INT}",
    ),
    "RESHAPE": ("input:A:* shape:SHAPE:1 -> output:A:*", _ANY),
    "RESIZE": (
        "input:A:4 scale:SHAPE:1 offset:SHAPE:1 border:SHAPE:1 -> output:B:4",
        f"INT8 INT8|INT32, INT16 INT16|INT48, {_SAME_FLOAT}",
    ),
    "REVERSE TRANSPOSE": (_UNARY, _ANY),
    "RFFT2D": ("input:A:3 -> output_real:A:3 output_imag:A:3", "FP32"),
    "SCATTER": ("values:A:3 indices:B:2 input:A:3 -> output:A:3", f"{_ANY} INT32|INT64"),
    "SELECT": ("condition:BOOL:r input2:A:r input3:A:r -> output:A:r", _ANY),
    "SLICE": ("input:A:r start:SHAPE:1 size:SHAPE:1 -> output:A:r", _ANY),
    "TABLE": ("input:A:r table:A:1 -> output:B:r", "INT8 INT8, INT16 INT32"),
    "TILE": ("input:A:r multiples:SHAPE:1 -> output:A:r", _ANY),
}


@dataclass(frozen=True)
class _Port:
    name: str
    element: str
    rank: str


@dataclass(frozen=True)
class _Signature:
    inputs: list[_Port]
    outputs: list[_Port]
    rows: list[dict[str, str]]

    @classmethod
    def parse(cls, ports: str, rows: str) -> Self:
        inputs, outputs = (
            [_Port(*port.split(":")) for port in side.split()] for side in ports.split("->")
        )
        choices = [
            dict(zip("ABC", choice, strict=False))
            for row in rows.split(",")
            for choice in itertools.product(*(column.split("|") for column in row.split()))
        ]
        return cls(inputs, outputs, choices)

    def check(self, inputs: Sequence[TosaTensor], outputs: Sequence[TosaTensor]) -> None:
        operands = _match("inputs", self.inputs, inputs) + _match("outputs", self.outputs, outputs)
        rows, shared_rank = self.rows, None
        for index, (port, tensor) in enumerate(operands):
            allowed = [row.get(port.element, port.element) for row in rows]
            if tensor.element not in allowed:
                given = ", ".join(f"{port.name} {tensor}" for port, tensor in operands[:index][:4])
                raise FerryError(
                    f"{port.name} must be {' or '.join(dict.fromkeys(allowed))}"
                    f"{f' with {given}' if given else ''}, got {tensor}"
                )
            rows = [row for row, name in zip(rows, allowed, strict=True) if name == tensor.element]
            if len(tensor.shape or ()) > MAX_RANK:
                raise FerryError(f"{port.name} must have rank {MAX_RANK} or less, got {tensor}")
            if 0 in (tensor.shape or ()) and tensor.element != "SHAPE":
                raise FerryError(f"{port.name} must not be empty, got {tensor}")
            if tensor.shape is None or port.rank == "*":
                continue
            if port.rank == "r" and shared_rank is None:
                shared_rank = len(tensor.shape)
            rank = shared_rank if port.rank == "r" else int(port.rank)
            if len(tensor.shape) != rank:
                raise FerryError(f"{port.name} must have rank {rank}, got {tensor}")


def _match(
    role: str, ports: Sequence[_Port], tensors: Sequence[TosaTensor]
) -> list[tuple[_Port, TosaTensor]]:
    if tensors and ports and ports[0].name.startswith("*"):
        return [(_Port("each input", ports[0].element, ports[0].rank), x) for x in tensors]
    if len(ports) != len(tensors):
        names = ", ".join(port.name for port in ports)
        raise FerryError(f"has the {role} ({names}), got {len(tensors)}")
    return list(zip(ports, tensors, strict=True))


_SIGNATURES: Final = by_name({ops: _Signature.parse(*entry) for ops, entry in _TABLE.items()})


def check_signature(op: str, inputs: Sequence[TosaTensor], outputs: Sequence[TosaTensor]) -> None:
    """Refuse operands that `op` doesn't take. Control flow is held against its bodies instead."""
    if op in _SIGNATURES:
        _SIGNATURES[op].check(inputs, outputs)
