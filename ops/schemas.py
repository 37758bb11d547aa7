"""Our operators' ONNX schemas, through which onnx's checker and shape inference know them."""

import dataclasses
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceContext, InferenceError

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DATA_DEPENDENT, DOMAIN, DOMAIN_VERSION, KNOWN, gaps
from onnx_ferry.graphs.types.tensor_type import DType, TensorType, element_code
from onnx_ferry.ops.base import FerryOperator, Port


def register_schema(operator: type[FerryOperator]) -> None:
    """Make `operator` known to onnx and to us, in place of any that had its domain and name."""
    version = DOMAIN_VERSION if operator.domain == DOMAIN else 1
    schema = OpSchema(
        operator.op_type,
        operator.domain,
        version,
        inspect.getdoc(operator) or "",
        inputs=[_parameter(port) for port in _inputs(operator.input_ports)],
        outputs=[_parameter(port) for port in operator.output_ports],
        type_constraints=[
            (name, [_type_string(dtype) for dtype in dtypes], "")
            for name, dtypes in operator.type_variables.items()
        ],
        attributes=[_attribute(field) for field in operator.attribute_fields()],
    )
    schema.set_type_and_shape_inference_function(partial(_infer, operator))
    if onnx.defs.has(operator.op_type, operator.domain):
        onnx.defs.deregister_schema(operator.op_type, version, operator.domain)
    onnx.defs.register_schema(schema)
    KNOWN[operator.domain, operator.op_type] = operator


def _inputs(ports: Sequence[Port]) -> Sequence[Port]:
    """onnx would demand the optional inputs before a variadic one, so they count as part of it."""
    is_variadic = ports[-1].option == "Variadic"
    return [port for port in ports if not (is_variadic and port.option == "Optional")]


def _attribute(field: dataclasses.Field[Any]) -> OpSchema.Attribute:
    kind, doc = field.metadata["kind"], field.metadata["doc"]
    if field.default is None or field.default is dataclasses.MISSING:
        return OpSchema.Attribute(field.name, kind, doc, required=field.default is not None)
    default = onnx.helper.make_attribute(field.name, field.default, attr_type=kind.value)
    return OpSchema.Attribute(field.name, default, doc)


def _parameter(port: Port) -> OpSchema.FormalParameter:
    option = getattr(OpSchema.FormalParameterOption, port.option)
    return OpSchema.FormalParameter(
        port.name,
        port.type_variable,
        port.doc,
        param_option=option,
        is_homogeneous=port.homogeneous,
        min_arity=port.fewest,
    )


def _type_string(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_code(dtype)).lower()})"


def _infer(operator: type[FerryOperator], context: InferenceContext) -> None:
    places = [
        index if context.has_input(index) else None for index in range(context.get_num_inputs())
    ]
    protos = [context.get_input_type(index) for index in places if index is not None]
    known = [proto for proto in protos if proto is not None and proto.tensor_type.elem_type]
    if len(known) < len(protos):
        return  # An input comes from a node that onnx doesn't know.
    attributes = [context.get_attribute(field.name) for field in operator.attribute_fields()]
    try:
        node = operator.from_attributes(filter(None, attributes), context.get_num_outputs())
        results = node.omitting(gaps(places)).infer(
            [TensorType.from_proto(proto) for proto in known]
        )
    except FerryError as error:
        raise InferenceError(f"{operator.op_type}: {error}") from None
    for index, result in enumerate(results):
        # onnx gives each unknown size a fresh name.
        context.set_output_type(index, result.with_dim(DATA_DEPENDENT, None).to_proto())
