"""The PyOp bridge: the same kernels, called from Python through `onnx_op`.

An exception in a PyOp aborts the process. So each result comes with its shape, which a standard
Reshape then applies; on failure that shape is impossible, and Reshape raises an ordinary error.
"""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.types.tensor_type import Array, DType, Shape
from onnx_ferry.ops import OPERATORS
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.runtime import packed_pyop
from onnx_ferry.runtime.pyop_ports import IMPOSSIBLE_SHAPE, SIZES, UNSAFE_TYPES, add_pyop, declare

BREAK_EVEN: Final = {
    **dict.fromkeys("Cholesky Eigh Lu Qr Slogdet Solve Svd CumulativeProduct".split(), 0),
    **dict.fromkeys("CumulativeExtreme Distinct PairwiseDistance SpecialFunction".split(), 2**11),
    **dict.fromkeys("Fourier InverseShortTimeFourier ShortTimeFourier SortedSlice".split(), 2**14),
    **dict.fromkeys("Rescale SegmentReduce".split(), 2**18),
}
"""From so many elements in an input on, the kernel makes up for the call and the copies, as
`benchmarks.bridges` shows. No other is sure to: it only moves data, or reads little of a table."""
_UNKNOWN_SIZE: Final = 2**14

_log = logging.getLogger("onnx_ferry")


def install() -> None:
    """Declare every PyOp. Call once: adding one to a domain that is in use crashes."""
    for operator in (OPERATORS[name] for name in BREAK_EVEN):
        for inputs, outputs in _signatures(operator):
            ports = [*outputs, *[SIZES] * len(outputs)]
            name = _node_type(operator.op_type, inputs, outputs)
            declare(name, inputs, ports, "fields", partial(_invoke, operator, outputs))
    packed_pyop.install()


def bind_operator(node: Node, operator: FerryOperator) -> bool:
    """Unless its portable body must run, or is faster."""
    if not _is_faster_than_body(node, operator):
        return False
    if isinstance(operator, UserOperator):
        return packed_pyop.bind_operator(node, operator)
    inputs, results = node.operands, node.outputs
    if any(item.dtype in UNSAFE_TYPES for item in (*inputs, *results)):
        return False
    if (launch := operator.launch([x.type for x in inputs])) is None:
        return False
    address_of(launch.kernel)  # Compile now, where an interrupt is harmless.
    types = {
        port.type_variable: y.dtype for port, y in zip(operator.output_ports, results, strict=False)
    }
    outputs = [types[port.type_variable] for port in operator.output_ports]
    node_type = _node_type(operator.op_type, [x.dtype for x in inputs], outputs)
    fields = json.dumps(dataclasses.asdict(operator))
    ports = add_pyop(node_type, inputs, [*outputs, *[SIZES] * len(outputs)], fields=fields)
    name = f"{node.ir.name}: an index is out of range or a shape is wrong"
    for index, old in enumerate(results):
        pair = ports[index], ports[len(outputs) + index]
        node.builder.replace(old, node.op.Reshape(*pair, name=f"{name} (output {index})"))
    return True


def _is_faster_than_body(node: Node, operator: FerryOperator) -> bool:
    if isinstance(operator, UserOperator):
        body = node.builder.model.functions.get(node.ir.op_identifier())
        loops = body and any(x.op_type in ("Loop", "Scan") for x in all_nodes(body.graph))
        return bool(loops) or not operator.has_body
    size = max(_likely_size(x.type.shape) for x in node.operands)
    return size >= BREAK_EVEN.get(operator.op_type, math.inf)


def _likely_size(shape: Shape | None) -> int:
    """Beside known sizes, an unknown one is mostly a batch of 1."""
    known = [size for size in shape or () if isinstance(size, int)]
    return math.prod(known) if known or shape == () else _UNKNOWN_SIZE


def _signatures(operator: type[FerryOperator]) -> Iterator[tuple[list[DType], list[DType]]]:
    choices = [
        [dtype for dtype in dtypes if dtype not in UNSAFE_TYPES]
        for dtypes in operator.type_variables.values()
    ]
    for choice in itertools.product(*choices):
        types = dict(zip(operator.type_variables, choice, strict=True))
        yield (
            [types[port.type_variable] for port in operator.input_ports],
            [types[port.type_variable] for port in operator.output_ports],
        )


def _node_type(op_type: str, inputs: Sequence[DType], outputs: Sequence[DType]) -> str:
    return "_".join([op_type, *(dtype.name for dtype in (*inputs, *outputs))])


def _invoke(
    operator: type[FerryOperator], outputs: Sequence[DType], *inputs: Array, fields: str
) -> list[Array]:
    arrays = [np.empty(0, dtype) for dtype in outputs]
    shapes = [IMPOSSIBLE_SHAPE] * len(outputs)
    try:
        results = operator(**json.loads(fields)).compute(inputs)
        for index, array in enumerate(results):
            # A 0 in a shape copies that size of the array, which is 0 too.
            arrays[index], shapes[index] = array, np.array(array.shape, np.int64)
    except BaseException as error:
        _log.error("%s: %s", operator.op_type, str(error) or type(error).__name__)
    return arrays + shapes
