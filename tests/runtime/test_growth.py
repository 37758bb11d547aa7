"""Opening a model costs in proportion to its file, whatever its shape and its sizes."""

import cProfile
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.oracles.plain import floats, our_session, parsed

IF = """{y} = If(flag) <then_branch = yes () => (float[8] a) {{ t = Tanh({x}) a = Add(t, {x}) }},
    else_branch = no () => (float[8] b) {{ b = Neg({x}) }}>"""
STEPS = {
    "residuals": "{y}t = Tanh({x}) {y} = Add({x}, {y}t)",
    "branches": IF,
    "one tensor with many readers": "{y}t = Mul(v0, {x}) {y} = Sub(v0, {y}t)",
    "layers": "{y}m = MatMul({x}, w) {y} = Add({x}, {y}m)",
    "nodes that stay": "{y}t = Tanh({x}) {y}a = Add({y}t, {x}) {y} = Hardmax({y}a)",
    "repairs": """{y}i = Cast<to = 7>({x}) {y}s = ReduceSum({y}i) {y}f = Cast<to = 1>({y}s)
        {y} = Add({x}, {y}f)""",
}


def calls_to_open(step, count, first_output):
    nodes = " ".join(step.format(x=f"v{n}", y=f"v{n + 1}") for n in range(count))
    outputs = ", ".join(f"float[8] v{n}" for n in range(first_output, count + 1))
    model = parsed(f"(float[8] v0, bool flag) => ({outputs}) {{ {nodes} }}", w=floats(8, 8))
    our_session(model)  # Compiles the kernels.
    model.graph.node[0].name = "another model"
    with cProfile.Profile() as profile:
        our_session(model)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_four_times_the_nodes_take_four_times_the_calls(step):
    assert calls_to_open(step, 120, 120) < 4.5 * calls_to_open(step, 30, 30)


def test_likewise_if_every_tensor_is_an_output():
    step = STEPS["residuals"]
    assert calls_to_open(step, 400, 1) < 4.5 * calls_to_open(step, 100, 1)


CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, w)"
HUGE = {
    "a resize to a size": f'{CONV} r = Resize<mode = "linear">(c, , , sizes) y = Relu(r)',
    "a resize by a scale": f"{CONV} r = Resize(c, , scales) y = Relu(r)",
    "a resize before a layer": 'r = Resize<mode = "linear">(x, , , sizes) y = Conv(r, w)',
    "a pad": "p = Pad(x, pads) n = Neg(p) y = Abs(n)",
    "a tile": "t = Tile(x, repeats) n = Neg(t) y = Abs(n)",
}
OPEN_ALL = """
import logging, pathlib, resource, sys
import onnx_ferry as ferry

resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
logging.basicConfig(stream=sys.stdout, level=logging.WARNING)
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    ferry.session(path)
    print(path.stem)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits a process's memory")
def test_a_size_of_a_billion_takes_no_memory_to_open(tmp_path):
    constants = {
        "w": floats(8, 8, 3, 3),
        "sizes": [1, 8, 16, 10**9],
        "scales": np.float32([1, 1, 1, 10**9 / 16]),
        "pads": [0] * 7 + [10**9],
        "repeats": [1, 1, 1, 10**9 // 16],
    }
    for name, nodes in HUGE.items():
        model = parsed(f"(float[1, 8, 16, 16] x) => (y) {{ {nodes} }}", **constants)
        onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / f"{name}.onnx")
    command = [sys.executable, "-c", OPEN_ALL, tmp_path]
    assert subprocess.check_output(command, text=True, timeout=600).splitlines() == sorted(HUGE)
