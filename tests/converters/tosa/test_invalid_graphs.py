"""Each refusal names the node and the rule that it breaks."""

import numpy as np
import pytest

from onnx_ferry import FerryError
from tests.support.tosa_files import Const, convert, one, shape, single

F, I8, I16, I32 = (np.zeros((2, 3), dtype) for dtype in (np.float32, np.int8, np.int16, np.int32))
CUBE, IMAGE = np.zeros((2, 3, 4), np.float32), np.zeros((1, 4, 4, 2), np.float32)
ZERO, ZERO8, ZERO16, ZERO32 = (one(0, x.dtype) for x in (F, I8, I16, I32))
CONV = [IMAGE, Const(np.zeros((2, 1, 1, 2), np.float32)), ZERO, ZERO, ZERO]
WINDOW = {
    "pad": [0] * 4,
    "stride": [1, 1],
    "dilation": [1, 1],
    "kernel": [1, 1],
    "acc_type": "FP32",
}
SCALE = [one(1, np.int16), one(2, np.int8)]

CASES = [
    ("ABS", [F[:0]], F[:0], {}, "input must not be empty"),
    ("ABS", [IMAGE[None, None, None]], F, {}, "input must have rank 6 or less"),
    ("ADD", [F], F, {}, r"has the inputs \(input1, input2\), got 1"),
    ("ADD", [F, F], [F, F], {}, r"has the outputs \(output\), got 2"),
    ("ADD", [I8, I8], I8, {}, "input1 must be INT32 or FP16 or BF16 or FP32, got INT8"),
    ("ADD", [F, I32], F, {}, "input2 must be FP32 with input1 FP32"),
    ("ADD", [Const(np.int64([1]), "INT64")] * 2, F, {}, "got INT64"),
    ("ADD", [F, F[0]], F, {}, "input2 must have rank 2"),
    ("ADD", [F, F.T], F, {}, "Incompatible dimensions"),
    ("ADD", [F, F], F[:1], {}, r"declared as FP32\[1, 3\], but is float32\[2, 3\]"),
    ("ARGMAX", [F], I32[0], {"axis": -2}, "axis -2 is not an axis"),
    ("AVG_POOL2D", [IMAGE, one(1, np.float32), ZERO], IMAGE, WINDOW, "input_zp must be 0 for FP32"),
    ("CAST", [I8], I32, {"input_unsigned": True}, "TOSA 1.1"),
    ("CLAMP", [I8], I8, {"min_val": b"\2", "max_val": b"\1"}, "must not exceed max_val"),
    ("CLAMP", [F], F, {"min_val": b"\0", "max_val": b"\0"}, "take 4 bytes"),
    ("CONCAT", [], F, {}, "has the inputs"),
    ("CONCAT", [F, F.T], F, {"axis": 0}, "Concat"),
    ("CONV2D", CONV, IMAGE, WINDOW | {"acc_type": "FP16"}, "acc_type must be FP32"),
    ("CONV2D", CONV, IMAGE, WINDOW | {"stride": [2, 2]}, "must exactly cover"),
    ("CONV2D", CONV, IMAGE, WINDOW | {"stride": [0, 1]}, "positive size"),
    ("CONV2D", CONV, IMAGE, WINDOW | {"pad": [0, 0]}, "pad must have 4 entries"),
    ("CONV2D", CONV, IMAGE, WINDOW | {"pad": [-1, 1, 0, 0]}, "negative pad"),
    ("CONV2D", [IMAGE[..., :1], *CONV[1:]], IMAGE, WINDOW, "channels"),
    ("CONV2D", [*CONV[:2], F[0], ZERO, ZERO], IMAGE, WINDOW, "bias must have 1 or 2 entries"),
    ("FFT2D", [CUBE, CUBE], [CUBE, CUBE], {}, "powers of two"),
    ("GATHER", [CUBE, I32[:1]], CUBE, {}, "batch sizes"),
    ("LOGICAL_LEFT_SHIFT", [I8, Const(I8 + 8)], I8, {}, r"shifts must be in 0\.\.7"),
    ("MATMUL", [CUBE[:1], CUBE.mT, ZERO, ZERO], CUBE[..., :3], {}, "batch sizes"),
    ("MAXIMUM", [F, F], F, {"nan_mode": "UNKNOWN"}, "nan_mode must be"),
    ("MAX_POOL2D", [IMAGE], IMAGE, WINDOW | {"pad": [1, 0, 0, 0]}, "less than the kernel"),
    ("MUL", [F, F, one(1, np.int8)], F, {}, r"shift must be in 0\.\.0"),
    ("PAD", [F, shape(0, 0, -1, 1), ZERO], F, {}, "must not be negative"),
    ("RESCALE", [I8, *SCALE, ZERO8, ZERO8], I8, {"scale32": True}, "scale32"),
    ("RESCALE", [I8, *SCALE, ZERO8, ZERO8], I8, {"per_channel": True}, r"shape \[3\]"),
    ("RESCALE", [I8, *SCALE, ZERO8, ZERO8], I8, {"rounding_mode": "DOUBLE_ROUND"}, "rounding_mode"),
    ("RESCALE", [I8, *SCALE, ZERO8, ZERO32], I32, {"input_unsigned": True}, "INT8 or INT16"),
    ("RESCALE", [I16, *SCALE, one(1, np.int16), ZERO16], I16, {}, "input_zp must be"),
    ("RESCALE", [I8, SCALE[0], one(63, np.int8), ZERO8, ZERO8], I8, {}, r"2\.\.62"),
    ("RESHAPE", [F, shape(5)], F[0], {}, "differ in size"),
    (
        "RESIZE",
        [IMAGE, shape(1, 2, 1, 1), shape(0, 0), shape(0, 0)],
        IMAGE,
        {"mode": "NEAREST"},
        "whole",
    ),
    (
        "RESIZE",
        [IMAGE, shape(0, 1, 1, 1), shape(0, 0), shape(0, 0)],
        IMAGE,
        {"mode": "NEAREST"},
        "scale",
    ),
    ("SCATTER", [CUBE, I32[:, :2], CUBE], CUBE, {}, "must fit values"),
    ("SLICE", [F, shape(1, 0), shape(2, 3)], F, {}, "inside the tensor"),
    ("TABLE", [I8, I8[0]], I8, {}, "256 entries"),
    ("TRANSPOSE", [F], F, {"perms": [0, 0]}, "once"),
    ("TRANSPOSE_CONV2D", CONV, IMAGE, WINDOW | {"out_pad": [-1, 1, 0, 0]}, "out_pad"),
]


@pytest.mark.parametrize(
    ("op", "operands", "out", "attributes", "rule"), CASES, ids=[c[0] for c in CASES]
)
def test_refused(op, operands, out, attributes, rule):
    with pytest.raises(FerryError, match=rf"node 'main\d+' \({op}\): .*{rule}"):
        convert(single(op, *operands, out=out, **attributes))
