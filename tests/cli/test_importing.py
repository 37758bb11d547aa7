import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_ferry.cli import main

DEFINITION = """
import onnx_ferry as ferry
from factors import FACTOR

@ferry.operator(domain="test.cli", shape=lambda x: (x.dtype, x.shape))
def scaled(x):
    return x * FACTOR

g = ferry.Graph()
g.output("y", scaled(g.input("x", "float32", ["n"])))
g.save("scaled.onnx")
"""


@pytest.fixture
def importing(command, monkeypatch):
    """`command`, after which Python forgets the files of its folder."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield command
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(Path.cwd())):
            del sys.modules[name]


def test_a_users_operator_from_definition_to_library(importing):
    Path("my code").mkdir()
    Path("my code/factors.py").write_text("FACTOR = 3")
    Path("my code/my_ops.py").write_text(DEFINITION, "utf-8-sig", newline="\r\n")
    np.savez("case.npz", x=np.float32([1, 2]), y=np.float32([3, 6]))
    result = importing("verify", "scaled.onnx", "case.npz", "--import", "my code/my_ops.py")
    assert "for want of a body: test.cli::scaled" in result.stderr
    assert result.stdout.split()[-3:] == ["kernels", "0", "ok"]
    if shutil.which("cc"):
        importing("--import", "my code/my_ops.py", "compile", "scaled.onnx", "-o", "served")
        command = [sys.executable, "-m", "onnx_ferry", "verify", "served", "case.npz"]
        assert subprocess.check_output(command, text=True).split()[-3:] == ["library", "0", "ok"]


def test_each_file_and_module_runs_once(importing):
    Path("package").mkdir()
    for name in ("one", "json", "odd-name", "package/__init__", "package/two"):
        Path(f"{name}.py").write_text(f"print('ran {name}')")
    names = ["one.py", "one", "json.py", "odd-name.py", "./odd-name.py", "package.two", "package/"]
    result = importing("inspect", "dedup.ms", *(f"--import={name}" for name in names))
    ran = [line[4:] for line in result.stdout.splitlines() if line.startswith("ran ")]
    assert ran == ["one", "json", "odd-name", "package/__init__", "package/two"]
    assert sys.modules["json"].loads("1") == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", "", "there is no file absent.py"),
        ("absent", "", "No module named 'absent'"),
        ("bad.py", "x = (", "SyntaxError: '(' was never closed (bad.py, line 1)"),
        ("bad", "\nimport absent", "bad.py, line 2: ModuleNotFoundError"),
        ("bad.py", "raise SystemExit(0)", "bad.py, line 1: SystemExit"),
        ("bad.py", "import onnx_ferry\nonnx_ferry.Graph().model()", "line 2: graph 'graph' has no"),
    ],
)
def test_a_failure_is_one_message(importing, name, text, message):
    Path("bad.py").write_text(text)
    printed = importing("demo", "--import", name, status=1).stderr
    assert printed.startswith(f"Error: --import {name}: ")
    assert message in printed
    assert printed.count("\n") == 1


def test_every_command_has_it(command):
    assert all("--import" in command(name, "--help").stdout for name in main.commands)


def test_a_model_names_no_code(importing):
    Path("planted.py").write_text("open('ran', 'w').close()")
    header = '<ir_version: 10, opset_import: ["": 21, "planted": 1]>'
    text = "g (float[1] x) => (float[1] y) { y = planted.planted(x) }"
    onnx.save(onnx.parser.parse_model(header + text), "m.onnx")
    importing("run", "m.onnx", "-o", "out", status=1)
    assert not Path("ran").exists()
