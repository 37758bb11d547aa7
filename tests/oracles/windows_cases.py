"""What a user does, for a system without the test suite: `python -m tests.oracles.windows_cases`.

It runs the demo and users' operators. Each CASE after that, a folder with a recorded int8 model,
must give its outputs on our layer kernels, in a session and as a compiled library.
"""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import onnx_ferry as ferry
from onnx_ferry.runtime import direct
from tests.support.running import assert_identical, build, open_session, run_session


@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape), compile=True)
def hashed(x):
    y = np.empty_like(x)
    for i in range(len(x)):
        if x[i] < 0:
            raise ValueError(f"entry {i} is {x[i]}, or {x[i] / 8}")
        y[i] = int(x[i]) * 2**40 % 1_000_003 + int(np.hypot(np.float32(3 * i), np.float32(4 * i)))
    return y


@ferry.operator(domain="acme", shape=lambda x: (x.dtype, x.shape), compile=False)
def interrupted(x):
    if not x.any():
        raise KeyboardInterrupt
    return x + 1


def command(*arguments):
    program = [sys.executable, "-c", "from onnx_ferry.cli import main; main()"]
    result = subprocess.run([*program, *map(str, arguments)], input=b"", capture_output=True)
    assert result.returncode == 0, result
    return result.stdout.decode(errors="replace")


def failure(session, x):
    try:
        run_session(session, [x])
    except BaseException as error:
        return f"{type(error).__name__}: {error}"
    return "none"


def check_operators():
    x = np.int64([2**62, 5, 0])
    session = open_session(build(hashed, x), "direct")
    want = [int(n) * 2**40 % 1_000_003 + 5 * i for i, n in enumerate(x)]
    assert "entry 1 is -20, or -2.5" in (text := failure(session, np.int64([1, -20, 3]))), text
    assert_identical(run_session(session, [x]), [np.int64(want)])

    session = ferry.session(build(interrupted, x), bridge="direct")
    assert "KeyboardInterrupt" in (text := failure(session, 0 * x)), text
    assert_identical(run_session(session, [x]), [x + 1])


def check_case(folder, scratch):
    source = folder / json.loads((folder / "case.json").read_text())["model"]
    model, file = ferry.convert(source), scratch / "modèle.onnx"
    inputs, outputs = (sorted(folder.glob(f"{kind}_?.npy")) for kind in ("input", "output"))
    want = list(map(np.load, outputs))
    nodes = ferry.bind(model).graph.node
    assert any(node.op_type.startswith(direct.NODE_PREFIX) for node in nodes)
    assert not any(node.op_type.startswith("Integer") for node in nodes)
    onnx.save(model, file)
    session = ferry.session(file)
    file.unlink()  # Windows would refuse if it were still mapped.
    assert_identical(run_session(session, list(map(np.load, inputs))), want)

    served = scratch / f"servi été 模型 {folder.name}"
    ferry.compile(source, served)
    command("run", served, *inputs, "-o", served / "out")
    assert_identical([np.load(served / "out" / x.name) for x in outputs], want)


class Strict(logging.Handler):
    def emit(self, record):
        raise AssertionError(record.getMessage())


def main(*folders):
    onnxruntime.set_default_logger_severity(4)
    logging.getLogger("onnx_ferry.fallbacks").addHandler(Strict())
    assert "[7, 3, 1, 9]" in (text := command("demo")), text
    check_operators()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            check_case(Path(folder), Path(scratch))
    print(f"{sys.platform}: the demo, users' operators and {len(folders)} cases pass")


if __name__ == "__main__":
    main(*sys.argv[1:])
