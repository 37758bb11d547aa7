"""`raise`, which ends the kernel with the exception's text."""

from typing import Any

from onnx_ferry.ops.compiler.types import f64, i64
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.user.translation.kernel import kernel
from onnx_ferry.ops.user.translation.objects import (
    Message,
    Number,
    UnsupportedError,
    described,
    is_known,
)


def raise_(exception: Any) -> None:
    if isinstance(exception, type) and issubclass(exception, Exception):
        exception = Message((exception.__name__,), True)
    if not (isinstance(exception, Message) and exception.is_exception):
        raise UnsupportedError(f"raising {described(exception)}")
    numbers: list[Value] = []

    def template(x: Any) -> str:
        if isinstance(x, Message):
            return "".join(map(template, x.parts))
        if not isinstance(x, Number):
            return (str(x) if is_known(x) else "...").replace("%", "%%")
        kind = x.value.type.kind
        numbers.append(x.value.to(f64 if kind == "f" else i64))
        return {"f": "%.7g", "u": "%llu"}.get(kind, "%lld")

    kernel().fail(template(exception), *numbers)
