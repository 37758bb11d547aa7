"""The PyOp bridge: the same kernels, called from Python through `onnx_op`.

An exception in a PyOp aborts the process. So each result comes with its shape, which a standard
Reshape then applies; on failure that shape is impossible, and Reshape raises an ordinary error.
"""

import dataclasses
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.ops import OPERATORS
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.user.definition import UserOperator
from onnx_ferry.runtime import packed_pyop
from onnx_ferry.runtime.pyop_ports import IMPOSSIBLE_SHAPE, SIZES, UNSAFE_TYPES, add_pyop, declare

_log = logging.getLogger("onnx_ferry")


def install() -> None:
    """Declare every PyOp. Call once: adding one to a domain that is in use crashes."""
    for operator in (item for item in OPERATORS.values() if item.has_kernels()):
        for inputs, outputs in _signatures(operator):
            ports = [*outputs, *[SIZES] * len(outputs)]
            name = _node_type(operator.op_type, inputs, outputs)
            declare(name, inputs, ports, "fields", partial(_invoke, operator, outputs))
    packed_pyop.install()


def bind_operator(node: Node, operator: FerryOperator) -> bool:
    """Unless it must run its portable body."""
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
    is_stacked, op = _is_variadic(type(operator)), node.op
    name = f"{node.ir.name}: an index is out of range or a shape is wrong"
    arrays = [
        op.Reshape(ports[index], ports[len(outputs) + index], name=f"{name} (output {index})")
        for index in range(1 if is_stacked else len(results))
    ]
    for index, old in enumerate(results):
        node.builder.replace(old, op.Gather(arrays[0], index) if is_stacked else arrays[index])
    return True


def _is_variadic(operator: type[FerryOperator]) -> bool:
    """A PyOp has a fixed number of outputs, so variadic ones come stacked."""
    return operator.output_ports[-1].option == "Variadic"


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
        for index, array in enumerate([np.stack(results)] if _is_variadic(operator) else results):
            # A 0 in a shape copies that size of the array, which is 0 too.
            arrays[index], shapes[index] = array, np.array(array.shape, np.int64)
    except BaseException as error:
        _log.error("%s: %s", operator.op_type, str(error) or type(error).__name__)
    return arrays + shapes
