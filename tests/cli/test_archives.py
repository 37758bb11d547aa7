"""Inputs and recorded outputs in .npz files."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.standard_models import parse

A, B, NAME = np.float32([5, 7]), np.float32([1, 2]), "../b:0"


@pytest.fixture
def subtracting(command):
    text = f"""g (float[2] a, float[2] "{NAME}", float gain) => (float[2] y) <float gain = {{1}}> {{
        d = Sub(a, "{NAME}") y = Mul(d, gain) }}"""
    onnx.save(parse(text), "m.onnx")
    return command


@pytest.mark.parametrize(
    ("members", "gain"),
    [
        ({NAME: B, "a": A.astype(">i2")}, 1),
        ({"gain": 3, NAME: B, "a": A}, 3),
        ({"arr_1": B, "arr_0": A}, 1),
        ({"input_0": A, "input_1": B, "input_2": 2}, 2),
    ],
)
def test_run(subtracting, members, gain):
    np.savez_compressed("x.npz", **members)
    subtracting("run", "m.onnx", "x.npz", "-o", "out")
    assert np.load("out/output_0.npy").tolist() == [4 * gain, 5 * gain]


@pytest.mark.parametrize(
    ("members", "others", "message"),
    [
        ({"a": A}, [], "lacks the input '../b:0'"),
        ({"a": A, NAME: B, "gian": 2}, [], "holds 'gian', but the inputs are ['a', '../b:0', 'g"),
        ({"a": np.array([{}])}, [], "x.npz: member 'a.npy': this .npy file holds pickled"),
        ({"a": A}, ["x.npz"], "must come alone"),
    ],
)
def test_refusals(subtracting, members, others, message):
    np.savez("x.npz", **members)
    assert message in subtracting("run", "m.onnx", "x.npz", *others, "-o", "out", status=1).stderr


def test_verify(subtracting):
    inputs = {"a": A, NAME: B}
    Path("case").mkdir()
    np.savez("case/inputs.npz", **inputs)
    assert "but case holds 0" in subtracting("verify", "m.onnx", "case", status=1).stderr
    np.savez("case/outputs.npz", A - B)
    subtracting("verify", "m.onnx", "case")
    np.save("case/output_0.npy", A + B)
    assert "MISMATCH" in subtracting("verify", "m.onnx", "case", status=1).stdout
    np.savez("both.npz", **inputs, y=A - B)
    assert subtracting("verify", "m.onnx", "both.npz").stdout.count(" ok") == 2
