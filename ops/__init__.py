"""The operators of the `onnx_ferry` domain. Importing this registers their schemas with onnx."""

import importlib
from typing import Final

import onnx

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DOMAIN, gaps, known_operator
from onnx_ferry.ops import linalg, ordering, special, spectral
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.schemas import register_schema

_FILES: Final = """
    distinct batch_gather permute unstack segment_reduce batch_scatter bag_reduce rescale
    integer_conv integer_conv_transpose integer_mat_mul integer_average_pool integer_max_pool
    integer_resize table_lookup interpolated_lookup leading_zeros nan_max_pool
""".split()
"""Each is named after its operator, as are the `FILES` of a family."""

_MODULES: Final = [f"{__name__}.{file}" for file in _FILES] + [
    f"{family.__name__}.{file}"
    for family in (linalg, ordering, special, spectral)
    for file in family.FILES
]

OPERATORS: Final[dict[str, type[FerryOperator]]] = {}
for _module in _MODULES:
    _name = _module.rpartition(".")[2].title().replace("_", "")
    OPERATORS[_name] = getattr(importlib.import_module(_module), _name)
    register_schema(OPERATORS[_name])


def operator_of(node: onnx.NodeProto) -> FerryOperator:
    """What a node of ours means."""
    operator = known_operator(node.domain, node.op_type)
    if operator is not None and issubclass(operator, FerryOperator):
        omitted = gaps(name or None for name in node.input)
        return operator.from_attributes(node.attribute, len(node.output)).omitting(omitted)
    if node.domain == DOMAIN:
        raise FerryError(f"the domain {DOMAIN} has no such operator, only {', '.join(OPERATORS)}")
    raise FerryError(
        f"{node.domain}::{node.op_type} has no portable body, and this process has not defined "
        "it; first run the code that does, with onnx_ferry.operator, or give it to the "
        "command line with --import"
    )
