"""A compiled library's `RegisterCustomOps`, through which onnxruntime learns of its kernels."""

from collections.abc import Mapping, Sequence

from onnx_ferry.ops.compiler.codegen import compile_module
from onnx_ferry.ops.compiler.control import return_, when
from onnx_ferry.ops.compiler.functions import c_function, call_c, call_void, external
from onnx_ferry.ops.compiler.memory import Pointer, Record, static, string
from onnx_ferry.ops.compiler.processor import Processor
from onnx_ferry.ops.compiler.types import address, i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP, LINK, NATIVE_HALF, OLDEST_API
from onnx_ferry.runtime.ort_api import Api, Slot


def registration_code(
    domain: str, node_types: Sequence[str], symbols: Mapping[int, str], processor: Processor
) -> bytes:
    """An object file to link with `NATIVE_HALF` and the kernels, whose `symbols` are by key.

    It is compiled for any processor, so that it can refuse one that is less than `processor`.
    """

    def register(options: Value, base: Value) -> Value:
        get_api, get_release = (Pointer(Pointer(base, address)[i]) for i in range(2))
        api, version = Api(call_c(get_api, 1)), _api_version(Pointer.at(call_c(get_release)))
        with when(version < OLDEST_API):
            return_(api.error(string(f"these kernels need onnxruntime 1.{OLDEST_API} or later")))
        if not node_types:
            return as_value(0)
        for feature, present in processor.isa.features_present():
            with when(~present):
                return_(api.error(string(_lacks(processor, feature))))

        # The options only borrow the domain, and never say when they are done with it.
        ops = api.get(Slot.CREATE_CUSTOM_OP_DOMAIN, string(domain))
        kernels = _linked_list(symbols)
        for name in node_types:
            op = Record(static(CUSTOM_OP.itemsize), CUSTOM_OP)
            op["name"], op["api_version"], op["kernels"] = string(name), version, kernels
            call_void(external(NATIVE_HALF.symbol, hidden=True), op.start)
            api.do(Slot.CUSTOM_OP_DOMAIN_ADD, ops, op.start)
        return api.status(Slot.ADD_CUSTOM_OP_DOMAIN, options, ops)

    return compile_module(
        lambda: c_function(register, address, address, export="RegisterCustomOps"),
        Processor(processor.triple, "generic"),
    )


def _api_version(release: Pointer) -> Value:
    """As `custom_op_layout.api_version`."""
    major, minor = (call_c(external("atoi"), release + i, result=i32).to(i64) for i in (0, 2))
    return 1000 * (major - 1) + minor


def _lacks(processor: Processor, feature: str) -> str:
    return (
        f"these kernels were compiled for {processor.name}, and this processor lacks {feature}; "
        f"compile them again with a --cpu that it has, such as {processor.isa.common_processor}"
    )


def _linked_list(symbols: Mapping[int, str]) -> Pointer:
    first = Record(static(len(symbols) * LINK.itemsize), LINK)
    for index, (key, symbol) in enumerate(symbols.items()):
        link = first + index
        link["key"], link["kernel"] = key, external(symbol, hidden=True)
        link["next"] = (link + 1).start if index + 1 < len(symbols) else 0
    return first.start
