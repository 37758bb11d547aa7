"""Which Transposes, GatherNDs and Splits are raised, and that they mean the same afterwards."""

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import SESSION_ROUTES, assert_identical, run
from tests.support.standard_models import op_types, parse, run_reference

OURS = {"BatchGather", "Permute", "Unstack"}
CONSTANTS = """int64[1] last = {-1}, int64[1] two = {2}, int64[1] zero = {0},
    int64[3] ones = {1, 1, 1}, int64[3] uneven = {0, 1, 2}, int64[3] cube = {48, 48, 48},
    float scale = {0.5}"""
CUBE, IMAGE = "float[48, 48, 48] x", "float[200, 200, 3] x"
SPLIT = "a, b, c = Split<axis = 2, num_outputs = 3>(x)\n"
SQUEEZES = "p = Squeeze(a, last)\n q = Squeeze(b, two)\n r = Squeeze(c, two)\n y = Sum(p, q, r)"
GATHER = "y = GatherND<batch_dims = 1>(x, i)"


def model_of(inputs, nodes, opset=21):
    model = parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {nodes} }}", opset)
    return onnx.shape_inference.infer_shapes(model)


def arrays_for(model):
    rng = np.random.default_rng(0)
    tensors = [info.type.tensor_type for info in model.graph.input]
    return [
        rng.integers(-5, 5, [dim.dim_value or 4 for dim in tensor.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
        for tensor in tensors
    ]


RAISED = {
    "reversal": (CUBE, "y = Transpose(x)"),
    "few channels": (IMAGE, "y = Transpose<perm = [2, 0, 1]>(x)"),
    "symbolic image": ("uint8[n, h, w, 3] x", "y = Transpose<perm = [0, 3, 1, 2]>(x)"),
    "large matrix": ("float[2048, 1024] x", "y = Transpose(x)"),
    "between plain nodes": (CUBE, "a = Relu(x)\n b = Transpose(a)\n c = Neg(b)\n y = Flatten(c)"),
    "split": (IMAGE, SPLIT + SQUEEZES),
    "split by sizes": (IMAGE, "a, b, c = Split<axis = -1>(x, ones)\n" + SQUEEZES),
    "unused slices": (IMAGE, SPLIT + "y = Squeeze(b, two)"),
    "short rows": ("float[4, 5, 2] x, int64[4, 100, 100, 1] i", GATHER),
    "symbolic batch": ("float[n, 5] x, int64[n, w, 1] i", GATHER),
    "two batch axes": ("float[n, 2, 5] x, int64[n, 2, 1] i", GATHER.replace("1", "2")),
}
KEPT = {
    "small": ("float[8, 8, 8] x", "y = Transpose(x)"),
    "medium matrix": ("float[300, 300] x", "y = Transpose(x)"),
    "some channels": ("float[32, 300, 300] x", "y = Transpose<perm = [1, 2, 0]>(x)"),
    "symbolic matrix": ("float[n, m] x", "y = Transpose(x)"),
    "long runs": ("float[512, 64, 64] x", "y = Transpose<perm = [1, 0, 2]>(x)"),
    "only unit axes": ("float[1, 1, 100000] x", "y = Transpose(x)"),
    "strings": ("string[48, 48, 48] x", "y = Transpose(x)"),
    "before MatMul": (CUBE, "a = Transpose(x)\n y = MatMul(a, x)"),
    "cancelling": (CUBE, "a = Transpose(x)\n b = Relu(a)\n y = Transpose(b)"),
    "joined": (CUBE, "a = Transpose(x)\n n = Neg(x)\n b = Transpose(n)\n y = Add(a, b)"),
    "after a pool": (IMAGE, "a = MaxPool<kernel_shape = [1]>(x)\n b = Relu(a)\n y = Transpose(b)"),
    "quantized": (CUBE, "a = Transpose(x)\n y = QuantizeLinear(a, scale)"),
    "constant": (CUBE, "a = Expand(scale, cube)\n b = Transpose(a)\n y = Add(x, b)"),
    "small split": ("float[4, 4, 3] x", SPLIT + SQUEEZES),
    "split by other sizes": (IMAGE, "a, b, c = Split<axis = 2>(x, uneven)\n y = Squeeze(b, two)"),
    "slice read whole": (IMAGE, SPLIT + "p = Squeeze(a, two)\n y = Add(b, c)"),
    "other axis squeezed": ("float[1, 40000, 3] x", SPLIT + "y = Squeeze(a, zero)"),
    "all axes squeezed": ("float[1, 40000, 3] x", SPLIT + "y = Squeeze(a)"),
    "split of a transpose": (
        "float[3, 200, 200] z",
        "x = Transpose<perm = [1, 2, 0]>(z)\n" + SPLIT + "p = Squeeze(a, two)\n y = Transpose(p)",
    ),
    "long rows": ("float[4, 5, 512] x, int64[4, 100, 1] i", GATHER),
    "two coordinates": ("float[4, 5, 5] x, int64[4, 40000, 2] i", GATHER),
    "batches that may differ": ("float[n, 5] x, int64[m, w, 1] i", GATHER),
}


@pytest.mark.parametrize("name", RAISED)
def test_raised(name):
    model = model_of(*RAISED[name])
    result = ferry.optimize(model)
    onnx.checker.check_model(result, full_check=True)
    assert len(OURS.intersection(op_types(result.graph))) == 1
    assert not {"GatherND", "Split", "Transpose"}.intersection(op_types(result.graph))
    arrays = arrays_for(model)
    expected = run(model, *arrays, route="portable")
    for route in SESSION_ROUTES:
        assert_identical(run(result, *arrays, route=route), expected)


@pytest.mark.parametrize("name", KEPT)
def test_kept(name):
    model = model_of(*KEPT[name])
    assert op_types(ferry.optimize(model).graph) == op_types(model.graph)


def test_an_older_split_and_its_constants_go():
    text = f"""g ({IMAGE}) => (float[200, 200] p, float[200, 200] q) <int64[1] two = {{2}}> {{
        a, b, c = Split<axis = 2>(x)
        last = Constant<value_ints = [-1]>()
        p = Squeeze(a, two)
        q = Squeeze(c, last)
    }}"""
    model = parse(text, 13)
    result, arrays = ferry.optimize(model), arrays_for(model)
    assert (op_types(result.graph), len(result.graph.initializer)) == (["Unstack"], 0)
    assert_identical(run(result, *arrays), [x.copy() for x in run_reference(model, *arrays)])


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_a_bad_index_stays_an_error(route):
    result = ferry.optimize(model_of(*RAISED["symbolic batch"]))
    with pytest.raises(Exception, match=r"(?i)index|Reshape"):
        run(result, np.zeros((1, 5), np.float32), np.int64([[[-6]]]), route=route)
