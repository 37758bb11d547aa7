"""The `opset` of `lower` and `convert`."""

from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.passes.lowering import set_opset
from tests.support.running import assert_identical, open_session, run, run_session
from tests.support.standard_models import op_types, parse, run_reference

MODELS = Path(__file__).parents[3] / "models"
CONSTANTS = "int64[1] one = {1}, float[4] w = {1, -2, 3, 4}, int8 top = {-128}, int8 low = {15}"
X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32) * 3
BYTES = np.arange(-128, 128).astype(np.int8).reshape(-1, 4)


def model_of(nodes, x=X, opset=21):
    dtype = "float" if x is X else "int8"
    model = parse(f"g ({dtype}[n, 4] x) => (y) <{CONSTANTS}> {{ {nodes} }}", opset)
    return onnx.shape_inference.infer_shapes(model)


def lowered(model, opset):
    result = ferry.lower(model, opset=opset)
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset
    return result


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("y = Gelu(x)", X),
        ('y = Gelu<approximate = "tanh">(x)', X),
        ("y = Mish(x)", X),
        ("y = HardSwish(x)", X),
        ("y = LayerNormalization(x, w, w)", X),
        ("y = GroupNormalization<num_groups = 1>(x, w, w)", X),
        ("y = Trilu(x, one)", X),
        ("y = Trilu<upper = 0>(x)", X),
        ("y = ReduceMean(x, one)", X),
        ("y = Shape<start = -1>(x)", X),
        ("a, y = Split<num_outputs = 2>(x)", X),
        ("y = CastLike(x, one)", X),
        ("y = Mul(x, x)", BYTES),
        ("y = Relu(x)", BYTES),
        ("y = BitwiseXor(x, top)", BYTES),
        ("y = BitwiseAnd(low, x)", BYTES),
    ],
)
def test_what_opset_13_lacks_is_built_from_what_it_has(nodes, x):
    model = model_of(nodes, x)
    (got,), (want,) = run(lowered(model, 13), x, route="portable"), run_reference(model, x)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("new", [13, 17, 19, 21])
@pytest.mark.parametrize(
    ("node", "old", "axis"),
    [("DFT(x)", 17, 1), ("DFT(x)", 20, 2), ("DFT<axis = -2>(x)", 19, 2), ("DFT(x, , one)", 21, 1)],
)
def test_a_transform_keeps_its_axis(node, old, axis, new):
    text = f"g (float[2, 3, 4, 1] x) => (float[2, 3, 4, 2] y) <int64 one = {{1}}> {{ y = {node} }}"
    x = np.stack([X, X[::-1] ** 2])
    (got,) = run(lowered(parse(text, old), new), x[..., None], route="portable")
    np.testing.assert_allclose(got @ [1, 1j], np.fft.fft(x, axis=axis), atol=1e-4)


def test_an_old_batch_normalization_that_trains_is_refused():
    with pytest.raises(ferry.FerryError, match="something else"):
        ferry.lower(
            model_of("y, m, v, a, b = BatchNormalization(x, w, w, w, w)", opset=9), opset=14
        )


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (19, 1), (20, 2)])
@pytest.mark.parametrize("target", [13, 18, 21])
def test_a_fourier_transform_keeps_the_default_axis_of_its_opset(opset, axis, target):
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 1)).astype(np.float32)
    model = parse("g (float[n, 3, 5, 1] x) => (float[n, 3, 5, 2] y) { y = DFT(x) }", opset)
    (y,) = run(lowered(model, target), x, route="portable")
    np.testing.assert_allclose(
        y[..., 0] + 1j * y[..., 1], np.fft.fft(x[..., 0], axis=axis), 0, 1e-5
    )


@pytest.mark.parametrize("declared", ["?, ?, ?", "2, ?, 3"])
def test_a_zero_in_a_reshape_still_means_zero(declared):
    text = f"""g (float[a, b] x, int64[3] s) => (float[{declared}] y) {{
        y = Reshape<allowzero = 1>(x, s)
    }}"""
    session = open_session(lowered(parse(text), 13), "portable")
    for sizes in product(*(range(3) if x == "?" else [int(x)] for x in declared.split(", "))):
        x = np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes[0] * sizes[1], sizes[2])
        assert_identical(run_session(session, [x, np.int64(sizes)]), [x.reshape(sizes)])


@pytest.mark.parametrize(
    ("nodes", "old", "new", "message"),
    [
        ("[n] y = BitwiseOr(x, low)", 21, 17, r"node 'n' \(BitwiseOr\): opset 17 has no such"),
        ("a = Shape(w)\n [n] y = ReduceMax(x, a)", 21, 13, "'n'.*axes must be a constant"),
        ("y = Softmax<axis = 0>(x)", 11, 13, "Softmax that gives 'y'.*not over the last axis"),
        ("y = Neg(x)", 21, 12, "opset must be from 13 to 28, got 12"),
        ("y = Neg(x)", 21, "13", "opset must be from 13 to 28, got '13'"),
    ],
)
def test_refusals(nodes, old, new, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.lower(model_of(nodes, BYTES if "Bit" in nodes else X, old), opset=new)


@pytest.mark.parametrize(("opset", "ir_version"), [(13, 7), (17, 8), (19, 9), (21, 10), (24, 12)])
def test_the_ir_version_follows(opset, ir_version):
    model = ferry.convert(MODELS / "dedup.ms", opset=opset)
    onnx.checker.check_model(model, full_check=True)
    assert "Distinct" in op_types(model.graph)
    assert (model.opset_import[0].version, model.ir_version) == (opset, max(ir_version, 8))
    assert lowered(model, opset).ir_version == ir_version
    ids = np.int32([7, 3, 7, 7, 1, 3, 9, 1])
    assert_identical(
        run(model, ids, route="portable"), run(ferry.convert(MODELS / "dedup.ms"), ids)
    )


def test_a_model_straight_from_the_builder_has_constants_without_value_info():
    builder = Builder("g")
    x = builder.input("x", TensorType(np.dtype(np.int8), (1, 64, 1, 4)))
    (sums,) = IntegerConv()(x, np.ones((300, 1, 1, 4), np.int8), np.int8(0), np.int8(0))
    builder.output("y", builder.op.ReduceMax(sums, [2, 3], keepdims=0))
    model = export(builder)
    set_opset(model, 13)
    got = run(ir.to_proto(model), BYTES.reshape(1, 64, 1, 4), route="portable")
    assert_identical(got, [BYTES.sum(1, np.int32)[None]])


def test_a_wrapping_cast_is_kept_apart_from_the_next():
    result = lowered(model_of("u = Cast<to = 2>(x)\n y = Cast<to = 6>(u)", BYTES), 13)
    assert op_types(result.graph) == ["Cast", "Shape", "Reshape", "Cast"]
    assert_identical(run(result, BYTES), [BYTES.astype(np.int32) % 256])


def test_the_mask_of_an_old_dropout_is_refused():
    model = parse("g (float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout(x) }", 10)
    with pytest.raises(ferry.FerryError, match=r"Dropout.*something else"):
        ferry.lower(model, opset=13)
