"""Products of -128 and -128, which onnxruntime overflows on Arm without dotprod."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.processor import Processor, targeting
from onnx_ferry.runtime.binding import bind_model

TERMS = 64


def products(weight):
    """Each sum is `TERMS * -128 * weight`, which is `-weight / 2` steps of a quantized result."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>
        products (int8[n, 64] a, int8[n, 64, 3, 3] x, uint8[n, 64, 3, 3] u) => (
            int32[n, 16] sums, int8[n, 16] matrix, int8[n, 16] gemm, float[n, 16] real,
            int8[n, 16, 3, 3] image, uint8[n, 16, 3, 3] mixed
        ) <float one = {1}, float step = {16384}, int8 zero = {0}, uint8 middle = {128}> {
            sums = MatMulInteger(a, b)
            matrix = QLinearMatMul(a, one, zero, b, one, zero, step, zero)
            gemm = com.microsoft.QGemm(a, one, zero, b, one, zero, , step, zero)
            real = com.microsoft.QGemm(a, one, zero, b, one, zero)
            image = QLinearConv(x, one, zero, w, one, zero, step, zero)
            mixed = QLinearConv(u, one, middle, w, one, zero, step, middle)
        }""")
    for name, shape in {"b": (TERMS, 16), "w": (16, TERMS, 1, 1)}.items():
        weights = np.full(shape, weight, np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def check(session):
    x = np.full((2, TERMS, 3, 3), -128, np.int8)
    outputs = session.run(None, {"a": x[..., 0, 0], "x": x, "u": np.zeros(x.shape, np.uint8)})
    assert [np.unique(y).tolist() for y in outputs] == [[2**20], [64], [64], [2**20], [64], [192]]


def bound(model, core):
    model = ir.from_proto(model)
    with targeting(Processor.named(core)):
        bind_model(model, lambda *_: False, [], always=True)
    return ir.to_proto(model)


def weight_types(model):
    return {x.data_type for x in model.graph.initializer if len(x.dims) > 1}


def test_a_session_multiplies_the_least_bytes():
    check(ferry.session(products(-128)))


def test_factors_are_unsigned_for_a_core_that_overflows():
    model = bound(products(-128), "cortex-a53")
    assert weight_types(model) == {onnx.TensorProto.UINT8}
    check(onnxruntime.InferenceSession(model.SerializeToString()))


@pytest.mark.parametrize(("core", "weight"), [("cortex-a53", -127), ("cortex-a76", -128)])
def test_safe_weights_stay_signed(core, weight):
    assert weight_types(bound(products(weight), core)) == {onnx.TensorProto.INT8}
