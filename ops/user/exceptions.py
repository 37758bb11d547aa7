"""The message of an exception in numba's code, without Python.

numba keeps each `raise` as a pickled constant, with a function that turns the values known only at
run time into Python objects. Here each constant becomes its text, with a hole for each such value,
and the functions of Python's that would make the objects fill the holes.
"""

import pickle
import re
from collections.abc import Callable
from typing import Final

from llvmlite import ir

from onnx_ferry.ops.compiler.control import break_, cases, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.functions import c_function, call_void, print_into, subroutine
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack, string
from onnx_ferry.ops.compiler.types import Type, address, f64, i32, i64, u8, unsigned
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import MESSAGE_BYTES, words
from onnx_ferry.ops.user.heap import Heap

_RAISED: Final = words("template", "length", "values", "convert", "value_count")
"""numba's `excinfo`. The length and the count fill only half a word."""
_HOLE: Final = "\x01"
_NUMBERS: Final = {
    "PyLong_FromLong": (i64, "%lld"),
    "PyLong_FromLongLong": (i64, "%lld"),
    "PyLong_FromSsize_t": (i64, "%lld"),
    "PyBool_FromLong": (i64, "%lld"),
    "PyLong_FromUnsignedLongLong": (i64, "%llu"),
    "PyFloat_FromDouble": (f64, "%.7g"),
}


def without_python(module: str) -> str:
    """numba's IR, with texts for its pickles."""
    constant = r'^(@\.const\.pickledata\.\w+(?:\.\d+)? = [\w ]*constant )\[\d+ x i8\] c"(.*)"'
    module = re.sub(constant, _as_text, module, flags=re.MULTILINE)
    return re.sub(r"(?ms)^define [^\n]*@__excinfo_unwrap_args.*?^}", _without_objects, module)


def _as_text(match: re.Match[str]) -> str:
    escaped = match[2].encode()
    pickled = re.sub(rb"\\(\\|\w\w)", lambda x: _unescaped(x[1]), escaped)
    match pickle.loads(pickled):  # numba has just made it, from the user's own function.
        case (type() as kind, tuple() | None as arguments, _):
            parts = [_HOLE if isinstance(x, ir.Value) else str(x) for x in arguments or ()]
            text = f"{kind.__name__}: {', '.join(parts)}".removesuffix(": ")
        case _:
            text = "an exception"
    data = text.encode(errors="replace") + b"\0"
    spelled = "".join(f"\\{byte:02x}" for byte in data)
    return f'{match[1]}[{len(data)} x i8] c"{spelled}"'


def _unescaped(code: bytes) -> bytes:
    return code if code == b"\\" else bytes([int(code, 16)])


def _without_objects(function: re.Match[str]) -> str:
    """It needs neither its module's globals nor a tuple of the values."""
    needless = r"= (load ptr, ptr @\"?_ZN08NumbaEnv|(tail )?call [^\n]*@PyTuple_Pack\()[^\n]*"
    return re.sub(needless, "= inttoptr i64 1 to ptr", function[0])


class Messages:
    """Making one adds the stand-ins for Python's functions to the program."""

    def __init__(self, heap: Heap) -> None:
        self._state = heap.state
        self._put = subroutine(self._stage_put)
        self._put_template = subroutine(self._stage_put_template)
        for name, (kind, form) in _NUMBERS.items():
            self._stand_in(name, self._number_writer(form), kind)
        self._stand_in("PyUnicode_FromKindAndData", self._put_string, i32, address, i64)
        c_function(lambda _: 0, address, export="PyObject_Hash")

    def write(self, raised_at: Pointer, message: Pointer) -> None:
        """Add the exception's text to the C string `message`."""
        raised, state = Record(raised_at, _RAISED), self._state()
        state["text"], state["end"] = message, message + (MESSAGE_BYTES - 5)
        with while_(lambda: state.pointer("text")[0] != 0):
            state["text"] = state["text"] + 1
        state["template"] = raised["template"]
        self._put_template()
        with when(raised.field("value_count").view(i32)[0] > 0):
            call_void(raised.pointer("convert"), raised.pointer("values"))

    def _stand_in(self, name: str, write: Callable[..., None], *parameters: Type) -> None:
        def body(*arguments: Value) -> Value:
            write(*arguments)
            self._put_template()
            return as_value(1).to(address)

        c_function(body, *parameters, export=name)

    def _stage_put(self, byte: Value) -> None:
        """A full message ends between characters, since Python refuses broken UTF-8."""
        state = self._state()
        text = state.pointer("text")
        with when((text.word >= state["end"]) & (byte & 0xC0 != 0x80)):
            state["end"] = 0
        with otherwise(state["end"] != 0):
            text[0], text[1], state["text"] = byte, 0, text + 1

    def _stage_put_template(self) -> None:
        """As far as the next hole."""
        state = self._state()
        with while_(lambda: state.pointer("template")[0] != 0):
            byte = state.pointer("template")[0]
            state["template"] = state["template"] + 1
            with when(byte == ord(_HOLE)):
                break_()
            self._put(byte)

    def _number_writer(self, form: str) -> Callable[[Value], None]:
        def write(number: Value) -> None:
            digits, count = stack(u8, 32), variable(0)
            print_into(digits, 32, string(form), number)
            with while_(lambda: digits[count] != 0):
                self._put(digits[count])
                count += 1

        return write

    def _put_string(self, width: Value, data: Value, length: Value) -> None:
        for index in loop(length):
            point = variable(0)
            for size in cases(width, (1, 2, 4)):
                point.set(Pointer(data, unsigned(size))[index].to(i64))
            more = (point > 0x7F).to(i64) + (point > 0x7FF).to(i64) + (point > 0xFFFF).to(i64)
            self._put((select(more == 0, 0, 0xFF80 >> more) | point >> 6 * more).to(u8))
            for done in loop(1, more + 1):
                self._put((0x80 | (point >> 6 * (more - done)) & 0x3F).to(u8))
