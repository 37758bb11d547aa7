"""The operators of the `onnx_ferry` domain. Importing this registers their schemas with onnx."""

from typing import Final

import onnx

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DOMAIN, known_operator
from onnx_ferry.ops.bag_reduce import BagReduce
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.batch_scatter import BatchScatter
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.integer_resize import IntegerResize
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.ops.nan_max_pool import NanMaxPool
from onnx_ferry.ops.permute import Permute
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.ops.schemas import register_schema
from onnx_ferry.ops.segment_reduce import SegmentReduce
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.ops.unstack import Unstack

OPERATORS: Final[dict[str, type[FerryOperator]]] = {
    operator.op_type: operator
    for operator in (
        Distinct,
        BatchGather,
        Permute,
        Unstack,
        SegmentReduce,
        BatchScatter,
        BagReduce,
        Rescale,
        IntegerConv,
        IntegerConvTranspose,
        IntegerMatMul,
        IntegerAveragePool,
        IntegerMaxPool,
        IntegerResize,
        TableLookup,
        InterpolatedLookup,
        LeadingZeros,
        NanMaxPool,
    )
}

for _operator in OPERATORS.values():
    register_schema(_operator)


def operator_of(node: onnx.NodeProto) -> FerryOperator:
    """What a node of ours means."""
    operator = known_operator(node.domain, node.op_type)
    if operator is not None and issubclass(operator, FerryOperator):
        return operator.from_attributes(node.attribute, len(node.output))
    if node.domain == DOMAIN:
        raise FerryError(f"the domain {DOMAIN} has no such operator, only {', '.join(OPERATORS)}")
    raise FerryError(
        f"{node.domain}::{node.op_type} has no portable body, and this process has not defined "
        "it; first run the code that does, with onnx_ferry.operator"
    )
