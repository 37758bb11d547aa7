"""`run` and `verify` on a model with state, given a leading axis of steps."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.converters.tflite.cases import drawn
from tests.support.running import assert_identical
from tests.support.streaming import FIRST, RING, model_of, ring_outputs

STEPS = np.int64([[0, 1], [3, 3], [2, 0]])


@pytest.fixture
def command(command):
    onnx.save(RING, "ring.onnx")
    np.save("input_0.npy", STEPS)
    return command


def test_run_stacks_the_outputs_and_leaves_out_the_state(command):
    np.save("first.npy", -FIRST)
    for extra, first in (([], FIRST), (["first.npy"], -FIRST)):
        command("run", "ring.onnx", "input_0.npy", *extra, "-o", "out")
        assert [x.name for x in Path("out").iterdir()] == ["output_0.npy"]
        assert_identical(np.load("out/output_0.npy"), np.stack(ring_outputs(STEPS, first)))


def test_verify_carries_the_state(command):
    np.save("output_0.npy", ring_outputs(STEPS))
    assert command("verify", "ring.onnx", ".").stdout.count(" ok") == 2
    np.savez("both.npz", x=STEPS, y=[ring_outputs(x[None])[0] for x in STEPS])
    assert command("verify", "ring.onnx", "both.npz", status=1).stdout.count("MISMATCH") == 2


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (STEPS[:0], "at least 1"),
        (STEPS + 1, "step 1: "),
        (STEPS.T, "takes int64[steps, 2], got int64[2, 3]"),
    ],
)
def test_wrong_steps_are_refused(command, steps, message):
    np.save("x.npy", steps)
    assert message in command("run", "ring.onnx", "x.npy", "-o", "out", status=1).stderr


def test_scalars_have_steps_and_an_input_without_is_for_each(command):
    text = """(int64 x, int64 gain, int64 v = {0}) => (int64 v_next, int64 y) {
        v_next = Add(v, x) y = Mul(v_next, gain) }"""
    onnx.save(model_of(text), "m.onnx")
    np.savez("in.npz", x=[1, 2, 3], gain=10)
    assert "output_0.npy: y " in command("run", "m.onnx", "in.npz", "-o", ".").stdout
    assert np.load("output_0.npy").tolist() == [10, 30, 60]
    np.savez("in.npz", x=[1, 2, 3], gain=[1, 2])
    assert "one number of steps" in command("run", "m.onnx", "in.npz", "-o", ".", status=1).stderr


def test_convert_and_inspect_lead_to_streams(command):
    graph, _ = drawn("svdf-int8")
    graph.save(Path("m.tflite"))
    assert "Stream(session)" in command("convert", "m.tflite", "-o", "m.onnx").stderr
    for name in ("m.tflite", "m.onnx", "lookup.tosa"):
        assert ("Stream(session)" in command("inspect", name).stdout) == name.startswith("m.")
    assert json.loads(command("inspect", "ring.onnx", "--json").stdout)["state"] == ["ring"]
