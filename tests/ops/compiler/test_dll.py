"""DLLs, as LLVM's own reader sees them. `tests.oracles.windows_cases` runs some on Windows."""

import ctypes
import mmap
import re
import shutil
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler import coff
from onnx_ferry.ops.compiler.codegen import compile_module, stage_entry
from onnx_ferry.ops.compiler.dll import write_dll
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.processor import Processor
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.runtime.custom_op_layout import NATIVE_HALF
from onnx_ferry.runtime.registration import registration_code
from tests.support.processors import IS_X86

WINDOWS = Processor("x86_64-pc-windows-msvc", "x86-64-v2")
CALLER = """
@pointers = constant [2 x ptr] [
    ptr @a_function_with_a_long_name, ptr getelementptr (i64, ptr @two, i64 1)]
@two = constant [2 x i64] [i64 1, i64 20]
@zeros = global [5000 x i8] zeroinitializer
declare i64 @a_function_with_a_long_name()
define i64 @answer() {
    store volatile i8 3, ptr @zeros
    %function = load volatile ptr, ptr @pointers
    %number = load volatile ptr, ptr getelementptr (ptr, ptr @pointers, i64 1)
    %a = call i64 %function()
    %b = load i64, ptr %number
    %c = load volatile i64, ptr @zeros
    %ab = add i64 %a, %b
    %abc = add i64 %ab, %c
    ret i64 %abc
}"""
CALLEE = "define i64 @a_function_with_a_long_name() { ret i64 100 }"

needs_reader = pytest.mark.skipif(not shutil.which("llvm-readobj"), reason="needs llvm-readobj")


def assembled(text, processor=WINDOWS):
    return processor.machine().emit_object(llvm.parse_assembly(text))


@pytest.fixture
def read(tmp_path):
    def fields(dll, part, key):
        (tmp_path / "a.dll").write_bytes(dll)
        result = subprocess.run(["llvm-readobj", part, tmp_path / "a.dll"], capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")
        return re.findall(rf"^ *{key}: \(?([\w.]+)", result.stdout.decode(), re.MULTILINE)

    return fields


@needs_reader
def test_a_library_of_kernels(read):
    native = compile_module(lambda: stage_entry(NATIVE_HALF), WINDOWS)
    entry = registration_code("acme", ["Node"], {1: NATIVE_HALF.symbol}, WINDOWS)
    dll = write_dll([entry, native])
    assert read(dll, "--coff-exports", "Name") == ["RegisterCustomOps"]
    assert set(read(dll, "--coff-imports", "Name")) - {"ntdll.dll"} == {"ucrtbase.dll"}
    imported = set(read(dll, "--coff-imports", "Symbol")) - {"__chkstk"}
    assert imported == {"__stdio_common_vsprintf", "atoi", "free", "malloc", "memcpy"}
    starts = [int(x, 16) for x in read(dll, "--unwind", "StartAddress")]
    (base,), (export,) = read(dll, "-h", "ImageBase"), read(dll, "--coff-exports", "RVA")
    assert starts == sorted(set(starts))
    assert int(base, 16) + int(export, 16) in starts


@needs_reader
@pytest.mark.skipif(not IS_X86 or sys.platform != "linux", reason="runs x86 code from a mapping")
def test_it_runs_at_another_address(read):
    dll = write_dll([assembled(CALLER), assembled(CALLEE)], ["answer"])
    memory = mmap.mmap(-1, len(dll), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    memory.write(dll)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    (base,), (entry,) = read(dll, "-h", "ImageBase"), read(dll, "--coff-exports", "RVA")
    assert read(dll, "--coff-basereloc", "Type") == ["DIR64"] * 2
    for place in read(dll, "--coff-basereloc", "Address"):
        ctypes.c_int64.from_buffer(memory, int(place, 16)).value += start - int(base, 16)
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(start + int(entry, 16))() == 123


def test_more_relocations_than_a_header_can_count():
    pointers = ", ".join(["ptr @all"] * 70_000)
    image = coff.link([assembled(f"@all = constant [70000 x ptr] [{pointers}]")])
    assert image.pointers == [image.symbols["all"] + 8 * index for index in range(70_000)]


def test_wide_integers_are_divided_without_a_library():
    def quotient(a, b):
        return ((a.to(Type("i", 128)) << 50) // (b.to(Type("i", 128)) << 3)).to(i64)

    code = compile_module(lambda: c_function(quotient, i64, i64, export="quotient"), WINDOWS)
    assert coff.link([code]).imports == {}


def test_another_architecture_is_refused():
    with pytest.raises(FerryError, match="x86-64 only"):
        write_dll([assembled(CALLEE, Processor("aarch64-pc-windows-msvc", "generic"))])
