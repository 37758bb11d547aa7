"""The code of a small library that hands our custom ops to onnxruntime.

It stands in for `AddExternalCustomOp` of onnxruntime-extensions, which Windows builds lack.
"""

from onnx_ferry.ops.compiler.control import while_
from onnx_ferry.ops.compiler.functions import c_function, call_c
from onnx_ferry.ops.compiler.memory import Pointer, Record, static, string
from onnx_ferry.ops.compiler.types import address, i64
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.runtime.custom_op_layout import CUSTOM_OP
from onnx_ferry.runtime.ort_api import Api, Slot


def main(argument: Pointer, domain: str) -> None:
    """Add a `CUSTOM_OP` to those that `RegisterCustomOps` gives to any options from now on."""
    newest, added = static(8).view(i64), Record(argument, CUSTOM_OP)
    added["next"], newest[0] = newest[0], added.start.word

    def register(options: Value, base: Value) -> Value:
        api = Api(call_c(Pointer(Pointer(base, address)[0]), 1))
        # The options only borrow the domain, and never say when they are done with it.
        ops, op = api.get(Slot.CREATE_CUSTOM_OP_DOMAIN, string(domain)), variable(newest[0])
        with while_(lambda: op != 0):
            api.do(Slot.CUSTOM_OP_DOMAIN_ADD, ops, op)
            op.set(Record.at(op, CUSTOM_OP)["next"])
        return api.status(Slot.ADD_CUSTOM_OP_DOMAIN, options, ops)

    c_function(register, address, address, export="RegisterCustomOps")
