"""The operators of the `onnx_ferry` domain. Importing this registers their schemas with onnx."""

from typing import Final

import onnx

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DOMAIN, operator_name
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.schemas import register_schema
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.ops.unstack import Unstack

OPERATORS: Final[dict[str, type[FerryOperator]]] = {
    operator.op_type: operator
    for operator in (
        Distinct,
        BatchGather,
        Permute,
        Unstack,
        Rescale,
        IntegerConv,
        IntegerConvTranspose,
        IntegerMatMul,
        IntegerAveragePool,
        IntegerMaxPool,
        TableLookup,
        InterpolatedLookup,
    )
}

for _operator in OPERATORS.values():
    register_schema(_operator)


def operator_of(node: onnx.NodeProto) -> FerryOperator:
    """What a node of our domain means."""
    name = operator_name(node.op_type)
    if name not in OPERATORS:
        raise FerryError(f"the domain {DOMAIN} has no such operator, only {', '.join(OPERATORS)}")
    return OPERATORS[name].from_attributes(node.attribute, len(node.output))
