"""The way from a host into `hosting.serve`, unless a compiled function answers first.

A ctypes callback won't do: it swallows a KeyboardInterrupt that comes before its `try`.
"""

from onnx_ferry.ops.compiler.control import return_, when
from onnx_ferry.ops.compiler.functions import Argument, call_c, call_void, external
from onnx_ferry.ops.compiler.memory import Pointer, Record, string
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.kernels.abi import CALL
from onnx_ferry.ops.kernels.host import fail


def main(argument: Pointer, has_callee: bool) -> None:
    record = Record(argument, CALL)
    if has_callee:
        callees = record.pointer("callees", i64)
        record["callees"] = callees + 1
        call_void(Pointer.at(callees[0]), argument)
        with when(record["failed"] == 0):
            return_()
    lock, result = call_c(external("PyGILState_Ensure"), result=i32), variable(0)
    # By name, since only functions are imported on Windows.
    interrupt = _global("builtins", "KeyboardInterrupt")
    serve = _global(f"{__package__}.hosting", "serve")
    call = _python("PyLong_FromVoidPtr", argument)
    with when((serve != 0) & (call != 0)):
        result.set(_python("PyObject_CallOneArg", serve, call))
    with when(result == 0):
        # onnxruntime would overwrite a pending exception, so it is raised again after the run.
        matches = call_c(external("PyErr_ExceptionMatches"), interrupt, result=i32)
        call_void(external("PyErr_Clear"))
        with when(matches != 0):
            _python("PyThreadState_SetAsyncExc", _python("PyThread_get_thread_ident"), interrupt)
        fail(record, "the kernel was interrupted")
    for reference in (interrupt, serve, call, result):
        call_void(external("Py_DecRef"), reference)
    call_void(external("PyGILState_Release"), lock)


def _global(module: str, name: str) -> Value:
    found = _python("PyImport_AddModule", string(module))
    return _python("PyObject_GetAttrString", found, string(name))


def _python(function: str, *arguments: Argument) -> Value:
    return call_c(external(function), *arguments)
