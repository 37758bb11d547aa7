import ctypes
import os
import subprocess
import sys

import pytest

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler.code import Loaded
from onnx_ferry.ops.compiler.functions import call_void, external
from onnx_ferry.ops.compiler.loader import address_of
from onnx_ferry.ops.compiler.processor import Processor
from tests.support.processors import IS_X86
from tests.support.staging import compiled

TINY = """
import time
from onnx_ferry.ops.compiler.types import i64
def main(argument, number, pause=0):
    print("staging", flush=True)
    time.sleep(pause)
    argument.view(i64)[0] = number + {}
"""
ANSWER = """
import ctypes, os, pathlib, sys, threading, time
sys.path.append(pathlib.Path("a Path"))
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.loader import address_of
def answer(*variant):
    result = ctypes.c_int64()
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(Staged("tiny", variant)))
    function(ctypes.byref(result))
    return result.value
"""


@pytest.fixture
def python(tmp_path):
    """Runs code in a new process that has the kernel `tiny`, and gives the words that it prints."""
    (tmp_path / "tiny.py").write_text(TINY.format(0))
    path = os.pathsep.join([str(tmp_path), *filter(None, sys.path)])
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}
    return lambda code: subprocess.check_output(
        [sys.executable, "-B", "-c", ANSWER + code], env=environment, text=True, timeout=120
    ).split()


def test_a_later_process_stages_nothing_until_a_source_changes(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('hello')")
    code = "print(answer(7), 'onnx_ferry.ops.compiler.codegen' in sys.modules)"
    assert python(code) == ["hello", "staging", "7", "True"]
    assert python(code) == ["hello", "7", "False"]
    (tmp_path / "tiny.py").write_text(TINY.format(1))
    assert python(code) == ["hello", "staging", "8", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_during_a_compilation(python):
    code = """
threading.Thread(target=answer, args=(1, 0.3)).start()
while "tiny" not in sys.modules:
    time.sleep(0.01)
if os.fork():
    os.wait()
else:
    print(answer(1, 0.3), answer(2), flush=True)
    os._exit(0)
"""
    assert python(code) == ["staging", "staging", "1", "2"]


@pytest.mark.skipif(not IS_X86, reason="names x86 processors")
@pytest.mark.parametrize("name", ["no-such-chip", 'x" y'])
def test_an_unknown_processor_is_a_refusal(name):
    with pytest.raises(FerryError, match="no processor is named"):
        compiled(lambda: None, processor=Processor.named(name))


def test_a_missing_symbol_is_a_refusal():
    code = compiled(lambda: call_void(external("no_such_function")))
    for _ in range(2):
        with pytest.raises(FerryError, match="cannot load the kernel"):
            address_of(code)


def test_code_that_is_loaded_already():
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    assert address_of(Loaded("callback", address)) == address
