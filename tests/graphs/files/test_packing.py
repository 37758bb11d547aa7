"""Packed weights are smaller, and come back bit for bit."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from onnx_ferry.graphs.files.origins import computed, noting_origins
from onnx_ferry.graphs.files.packing import pack
from onnx_ferry.graphs.rewriting.unpacking import unpack

RANDOM = np.random.default_rng(3)
REAL = RANDOM.standard_normal((32, 3, 5, 64), np.float32)
HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)
GAINS = RANDOM.standard_normal((32, 1, 1, 1))


def integers(low, high, dtype, shape=REAL.shape):
    return RANDOM.integers(low, high, shape, dtype)


def on_a_grid(dtype):
    codes = integers(0, np.iinfo(dtype).max, dtype)
    return computed(codes, [("Mul", np.array(0.013)), ("Add", np.array(-1.7))])


# The weights, and the bytes that each element of the first may take.
CASES = {
    "every float16": (lambda: [HALVES[~np.isnan(HALVES)].astype(np.float32)], 2),
    "NaNs": (lambda: [HALVES.astype(np.float32)], 4),
    "bfloat16": (lambda: [(REAL * 1e9).astype(ml_dtypes.bfloat16).astype(np.float32)], 2),
    "bytes as floats": (lambda: [integers(-128, 128, np.int8).astype(np.float32)], 1),
    "int4": (lambda: [integers(-8, 8, np.int8)], 0.5),
    "int2": (lambda: [integers(-2, 2, np.int8)], 0.25),
    "an odd count of int4": (lambda: [integers(-8, 8, np.int8, (101, 101))], 1),
    "a palette": (lambda: [RANDOM.choice(np.float32([-0.0, 0, *REAL.flat[:200]]), 9999)], 1),
    "sparse": (lambda: [np.where(REAL > 1, REAL, 0)], 0.85),
    "nearly empty": (lambda: [np.where(REAL > 3.5, REAL, 0)], 0.05),
    "a table": (lambda: [(np.tanh(np.linspace(-8, 8, 2**16)) * 32767).astype(np.int16)], 0.5),
    "indices": (lambda: [abs(np.arange(-99, 19901))], 0.25),
    "uint16, moved": (lambda: [on_a_grid(np.uint16).transpose(3, 0, 2, 1).reshape(64, -1)], 2),
    "two directions, with their gates in another order": (
        lambda: [np.stack([on_a_grid(np.uint16).reshape(32, -1)[::-1] for _ in "fb"])],
        2,
    ),
    "scaled again": (lambda: [computed(on_a_grid(np.uint8), [("Mul", GAINS)])], 1),
    "times one": (lambda: [computed(REAL, [("Mul", np.ones(()))])], 4),
    "shared": (lambda: [REAL, REAL.copy(), REAL.transpose(1, 0, 3, 2)], 4),
    "alike but not shared": (lambda: [REAL, REAL[::-1], REAL.view(np.int32)], 12),
}


@pytest.mark.parametrize("name", CASES)
def test_weights_come_back(name):
    make, allowed = CASES[name]
    with noting_origins():
        arrays = make()
        weights = [ir.val(f"w{i}", const_value=ir.tensor(x)) for i, x in enumerate(arrays)]
        outputs = [ir.val(f"y{x.name}", x.const_value.dtype, x.const_value.shape) for x in weights]
        nodes = [
            ir.node("Identity", [x], outputs=[y]) for x, y in zip(weights, outputs, strict=True)
        ]
        graph = ir.Graph(
            [], outputs, nodes=nodes, initializers=weights, name="g", opset_imports={"": 13}
        )
        pack(model := ir.Model(graph, ir_version=7))
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    assert proto.ByteSize() < allowed * arrays[0].size + 2000

    folded = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {})
    unpack(model)
    unpacked = [node.inputs[0].const_value.numpy() for node in graph]
    for results in (folded, unpacked):
        for got, want in zip(results, arrays, strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
