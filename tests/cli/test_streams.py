"""Links, pipes, modes and signals: what a shell user expects of any command."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.cli.signals import removed_if_ended
from onnx_ferry.graphs.files import saving

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")


def is_converted(data):
    return onnx.load_from_string(data) == ferry.convert("lookup.tosa")


@contextmanager
def piped(name):
    """The file's contents as a shell's `<(cat name)` gives them."""
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(Path(name).read_bytes())
    with os.fdopen(reading):
        yield f"/dev/fd/{reading}"


@pytest.mark.parametrize("exists", [True, False])
def test_a_symbolic_link_is_written_through(command, exists):
    Path("store").mkdir()
    if exists:
        Path("store/real").write_bytes(b"old")
    Path("link").symlink_to("store/real")
    command("convert", "lookup.tosa", "-o", "link")
    assert Path("link").is_symlink()
    assert is_converted(Path("store/real").read_bytes())


def test_a_hard_link_is_written_through(command):
    Path("first").write_bytes(b"old" * 9999)
    Path("second").hardlink_to("first")
    command("convert", "lookup.tosa", "-o", "second")
    assert is_converted(Path("first").read_bytes())


def test_a_file_keeps_its_mode_and_a_new_one_gets_the_usual(command):
    Path("usual").touch()
    Path("private").touch(0o600)
    for name in ("new", "private"):
        command("convert", "lookup.tosa", "-o", name)
    assert Path("new").stat().st_mode == Path("usual").stat().st_mode
    assert stat.S_IMODE(Path("private").stat().st_mode) == 0o600


def test_the_outputs_of_run_are_written_through(command):
    np.save("i.npy", np.int32([[4, 0, 2, 0]]))
    Path("output_0.npy").symlink_to("real.npy")
    command("run", "lookup.tosa", "i.npy", "-o", ".")
    assert np.load("real.npy").shape == (1, 3, 4)


def test_a_fifo_gets_the_model(command):
    os.mkfifo("fifo")
    with os.fdopen(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
        command("convert", "lookup.tosa", "-o", "fifo")
        assert is_converted(fifo.read())
    assert Path("fifo").is_fifo()


def test_a_fifo_cannot_take_external_weights(command, monkeypatch):
    os.mkfifo("fifo")
    monkeypatch.setattr(saving, "MAX_EMBEDDED_BYTES", 0)
    assert "second file" in command("convert", "lookup.tosa", "-o", "fifo", status=1).stderr


def test_a_loop_of_links_is_refused(command):
    Path("loop").symlink_to("loop")
    assert "cannot write loop" in command("convert", "lookup.tosa", "-o", "loop", status=1).stderr


def test_standard_output_carries_only_the_model(command):
    arguments = ["-m", "onnx_ferry", "convert", "/dev/stdin", "-o", "/dev/stdout"]
    source = Path("lookup.tosa").read_bytes()
    done = subprocess.run([sys.executable, *arguments], input=source, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"/dev/stdin -> /dev/stdout\n")
    assert is_converted(done.stdout)


def test_a_source_and_its_inputs_may_be_pipes(command):
    np.save("input_0.npy", np.int32([[4, 0, 2, 0]]))
    with piped("lookup.tosa") as source, piped("input_0.npy") as indices:
        command("run", source, indices, "-o", ".")
    assert np.load("output_0.npy")[0, 0].tolist() == [50, 10, 30, 10]
    with piped("lookup.tosa") as source:
        command("verify", source, ".")
    with piped("lookup.tosa") as source:
        assert "It can be converted" in command("inspect", source).stdout


def test_a_piped_onnx_model_is_refused_as_that(command):
    command("convert", "lookup.tosa", "-o", "m.onnx")
    with piped("m.onnx") as model:
        assert "not from a pipe" in command("inspect", model, status=1).stderr


WAIT_WHILE_WRITING = """
import pathlib, sys
from onnx_ferry.cli import main
from onnx_ferry.graphs.files.saving import scratch_folder, staged
@main.command()
def wait():
    with scratch_folder(pathlib.Path()), staged(pathlib.Path(), "m.onnx") as scratch:
        (scratch / "m.onnx").write_text("half")
        print(flush=True)
        sys.stdin.read()
main(["wait"])
"""


def test_a_terminated_command_leaves_the_old_file_and_no_folder(tmp_path):
    (tmp_path / "m.onnx").write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", WAIT_WHILE_WRITING], cwd=tmp_path, **pipes
    ) as child:
        child.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 3
        child.terminate()
        assert child.wait() == -signal.SIGTERM
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_a_command_leaves_handlers_as_they_were(handler, tmp_path):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with removed_if_ended(tmp_path):
            assert (signal.getsignal(signal.SIGTERM) is handler) != (handler is signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


def test_any_thread_may_save(command):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(command, "convert", "lookup.tosa", "-o", "m.onnx").result()
    assert is_converted(Path("m.onnx").read_bytes())
