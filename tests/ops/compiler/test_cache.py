import logging
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler import cache
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.processor import Processor, target
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.runtime import direct
from tests.support.running import build

KERNEL = Staged("onnx_ferry.ops.kernels.gather", (4,))


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The kernels that the cache asks to have compiled, starting empty."""
    asked = []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_compile", lambda kernel, _: asked.append(kernel) or b"code")
    return asked


def twice(kernel=KERNEL):
    return [cache.object_code(kernel, target()) for _ in range(2)]


def test_a_kernel_is_compiled_once_and_says_so(compilations, caplog):
    with caplog.at_level(logging.INFO, "onnx_ferry"):
        assert twice() == [b"code"] * 2
    assert compilations == [KERNEL]
    assert [message.split(" for ")[0] for message in caplog.messages] == ["compiling gather"]


def test_variants_that_are_equal_but_differ_and_processors_have_their_own_entries(compilations):
    for variant in (0, 0.0, -0.0, ("add", "../x")):
        twice(Staged(KERNEL.module, (variant,)))
    twice()
    cache.object_code(KERNEL, Processor.named("generic", "+other"))
    assert len(compilations) == 6


def test_a_damaged_entry_is_replaced(compilations, tmp_path):
    twice()
    (entry,) = tmp_path.rglob("*.o")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert twice() == [b"code"] * 2
    assert len(compilations) == 2


def test_an_unwritable_cache_only_costs_time(compilations, tmp_path):
    (tmp_path / "onnx-ferry").write_text("a file where the folder would be")
    assert twice() == [b"code"] * 2
    assert len(compilations) == 2


def test_entries_that_nothing_uses_are_removed(compilations, tmp_path):
    twice()
    (used,) = tmp_path.rglob("*.o")
    (unused := used.with_name("gather_4.0123456789abcdef.o")).touch()
    for entry in (used, unused):
        os.utime(entry, (time.time() - 40 * 24 * 3600,) * 2)
    twice()
    twice(Staged(KERNEL.module, (8,)))
    assert (used.exists(), unused.exists()) == (True, False)


@pytest.mark.skipif(os.name == "nt", reason="has no modes")
@pytest.mark.parametrize("doubt", ["mode", "owner"])
def test_what_another_could_have_written_is_not_run(compilations, tmp_path, monkeypatch, doubt):
    twice()
    (entry,) = tmp_path.rglob("*.o")
    if doubt == "mode":
        entry.chmod(0o620)
        twice()
        assert (len(compilations), entry.stat().st_mode & 0o777) == (2, 0o600)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
        twice()
        assert len(compilations) == 3


@pytest.mark.skipif(os.name == "nt", reason="has no modes")
def test_the_first_use_makes_an_old_cache_private_and_drops_its_weights(compilations, tmp_path):
    (folder := tmp_path / "onnx-ferry").mkdir(0o755)
    for name in (f"plan_{'5e' * 32}", f"user_{'5e' * 16}", f"jitted_{'5e' * 16}"):
        (folder / f"{name}-0123456789abcdef.o").write_text("weights")
    twice()
    (entry,) = folder.iterdir()
    assert entry.name.startswith("gather_")
    assert [x.stat().st_mode & 0o777 for x in (folder, entry)] == [0o700, 0o600]


def write_in_a_new_process(before="", after=""):
    code = f"""
import faulthandler, os, pathlib, signal
import onnx_ferry as ferry
from onnx_ferry.ops.compiler import cache
{before}
cache.write("entry.o", b"code")
{after}
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120).returncode


def test_the_next_process_removes_a_killed_write(compilations, tmp_path):
    assert write_in_a_new_process("pathlib.Path.replace = lambda *_: os._exit(9)") == 9
    assert list(tmp_path.rglob("entry.o"))
    assert cache.read("entry.o") is None
    assert not list((tmp_path / "onnx-ferry").iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_write_keeps_the_handlers_that_c_code_installed(compilations):
    numbers = [int(signal.SIGTERM), int(signal.SIGHUP)]
    before = f"for number in {numbers}: faulthandler.register(number)"
    after = f"for number in {numbers}: signal.raise_signal(number)"
    assert write_in_a_new_process(before, after) == 0
    assert cache.read("entry.o") == b"code"


def test_models_that_differ_only_in_their_numbers_have_the_same_entries():
    def entries(seed):
        random = np.random.default_rng(seed)

        def floats(*shape):
            return random.uniform(1, 2, shape).astype(np.float32)

        def network(x):
            op, weights = x.builder.op, random.integers(-100, 100, (16, 3, 3, 16), np.int8)
            (x,) = IntegerConv()(x, weights, np.int8(seed), np.int8(0))
            multiplier, bias = random.integers([[2**30], [1]], [[2**31], [99]], (2, 16), np.int32)
            (x,) = Rescale(output_zero_point=seed)(x, multiplier, np.int8([40 + seed]), bias)
            x = op.Transpose(x.astype(np.float32) * floats() + floats(16), perm=[0, 3, 1, 2])
            x = op.PRelu(op.Conv(x, floats(8, 16, 3, 3), floats(8)), floats(8, 1, 1))
            x = op.LeakyRelu(op.Clip(x, -floats(), floats()), alpha=float(floats()))
            return op.HardSigmoid(op.ReduceSum(x / floats(), [2]), beta=float(floats()))

        with direct.collected() as kernels:
            ferry.bind(build(network, np.zeros((1, 64, 64, 16), np.int8)))
        return {code.symbol for code in kernels.values()}

    assert {symbol.split("_")[0] for symbol in entries(1)} >= {"tiles", "rows"}
    assert entries(1) == entries(2) == entries(3)
