"""What the host owes every kernel's caller: shared buffers, small stacks, and an end on request."""

import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.integer_conv import IntegerConv
from tests.support.running import assert_identical, build, open_session, run, run_session

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(-100, 100, shape).astype(dtype)


def long_chain(x):
    for _ in range(12):
        x = x * 2.0 + 1.0
    return x


def integer_layer(x):
    channels = x.shape[-1]
    weights = integers(np.int8, channels, 3, 3, channels)
    return IntegerConv(pads=(1, 1, 1, 1))(x, weights, np.int8(3), np.int8(0))[0]


def mixed_rows(x):
    return long_chain(x.builder.op.Transpose(long_chain(x)))


IN_PLACE = {
    "last vector": (long_chain, floats(20)),
    "region": (lambda x: x * 2.0 + 1.0, floats(100_003)),
    "reduction": (lambda x: x.builder.op.ReduceSum(long_chain(x), [0]), floats(40, 20)),
    "sequence": (mixed_rows, floats(20, 20)),
    "permute": (lambda x: ferry.permute(x, (1, 0)), floats(100, 100)),
    "gather": (lambda x: ferry.gather(x, x, 0, 0, out_of_range="zero"), RANDOM.permutation(1000)),
    "unstack": (lambda x: ferry.unstack(x, 1), floats(100, 3)),
    "layer": (lambda x: integer_layer(x).astype(np.int8), integers(np.int8, 1, 40, 40, 28)),
}


@pytest.mark.parametrize("offset", [0, 3, -3])
@pytest.mark.parametrize("name", IN_PLACE)
def test_an_output_may_be_the_memory_of_an_input(name, offset):
    function, x = IN_PLACE[name]
    model = build(function, x)
    assert all(node.op_type.startswith("OnnxFerry") for node in ferry.bind(model).graph.node)
    session = open_session(model, threads=2)
    want, memory = run_session(session, [x])[0], np.pad(x.ravel(), 3)
    given, got = memory[3:-3], memory[3 + offset :][: want.size].reshape(want.shape)
    binding = session.io_binding()
    binding.bind_input("x0", "cpu", 0, x.dtype, x.shape, given.ctypes.data)
    binding.bind_output("y0", "cpu", 0, got.dtype, got.shape, got.ctypes.data)
    session.run_with_iobinding(binding)
    assert_identical(got, want)


def wide_region(x):
    """Every power is alive at once, so most are spilled."""
    powers = [x.builder.op.Tanh(x * np.float32(i)) for i in range(2, 32)]
    for power in powers + powers:
        x = x + power
    return x


def many_steps(x):
    for _ in range(100):
        x = x.builder.op.Transpose(x * 0.5 + 1.0)
    return x


def wide_convolution(x):
    op = x.builder.op
    for _ in range(2):
        x = op.Conv(x, floats(8, x.shape[1], 3, 3), pads=[1] * 4)
        x = op.PRelu(x, floats(8, 1, 1))
    return x


DEEP = [
    (integer_layer, integers(np.int8, 1, 7, 7, 512)),
    (wide_convolution, floats(1, 512, 14, 14)),
    (wide_region, floats(4096)),
    (many_steps, floats(9, 9)),
    (lambda x: ferry.permute(x, (2, 1, 0)), floats(300, 3, 300)),
    (lambda x: ferry.unstack(x, 1), floats(20, 3000)),
    (lambda x: ferry.unique(x, sorted=True), RANDOM.integers(0, 2**40, 200_000)),
]
IN_A_SMALL_THREAD = """
import pathlib, sys, threading
import numpy as np
from tests.support.running import open_session, run_session
threading.stack_size(64 << 10)
for path in pathlib.Path(sys.argv[1]).glob("*.onnx"):
    session, x, y = open_session(path), np.load(path.with_suffix(".npy")), []
    thread = threading.Thread(target=lambda: y.extend(run_session(session, [x])))
    thread.start()
    thread.join()
    np.save(path.with_suffix(".npy"), y[0])
"""


def test_kernels_run_in_a_stack_of_64_kib(tmp_path, pytestconfig):
    wanted = {}
    for number, (function, x) in enumerate(DEEP):
        onnx.save(model := build(function, x), tmp_path / f"{number}.onnx")
        assert all(node.op_type.startswith("OnnxFerry") for node in ferry.bind(model).graph.node)
        np.save(path := tmp_path / f"{number}.npy", x)
        wanted[path] = run(model, x)[0]
    command = [sys.executable, "-c", IN_A_SMALL_THREAD, tmp_path]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True, timeout=300)
    for path, want in wanted.items():
        assert_identical(np.load(path), want)


ENDLESS = """
<ir_version: 10, opset_import: ["": 21]>
endless (float[20] x) => (float[20] y) <int64 turns = {TURNS}, bool yes = {1}> {
    y = Loop (turns, yes, x) <body = t (int64 i, bool go, float[20] a) => (bool on, float[20] z) {
        on = Identity (go)
        b = Mul (a, a)  c = Sub (b, a)  d = Abs (c)  e = Neg (d)  f = Mul (e, a)  g = Add (f, a)
        h = Abs (g)  j = Sub (h, a)  k = Neg (j)  l = Mul (k, a)  m = Abs (l)  z = Neg (m)
    }>
}
"""


def test_a_long_loop_ends_on_request():
    brief, model = (
        onnx.shape_inference.infer_shapes(onnx.parser.parse_model(ENDLESS.replace("TURNS", turns)))
        for turns in ("50", "1000000000000")
    )
    assert "Loop" not in [node.op_type for node in ferry.bind(brief).graph.node]
    assert "Loop" in [node.op_type for node in ferry.bind(model).graph.node]
    session, options = open_session(model), onnxruntime.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(Exception, match="terminate"):
        session.run(None, {"x": floats(20)}, options)
