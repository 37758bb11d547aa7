"""Each node means what NumPy says, on this onnxruntime and on that of OLD_ONNXRUNTIME_PYTHON."""

import json
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnx_ferry import FerryError
from onnx_ferry.graphs.building.folding import FoldingBuilder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.legal.kernels import KERNELS, NEWER_KERNELS
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, TensorType, element_code
from tests.support import layers
from tests.support.running import assert_identical
from tests.support.spectra import assert_near, framed, numbers, transformed
from tests.support.tosa_files import assert_same, integers

NAN, INF = np.nan, np.inf
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]

# Arrays travel as lists, since the other interpreter may have another NumPy.
WORKER = """
import json, pickle, sys
import numpy as np, onnxruntime

def kernels():
    return json.dumps([
        (k.op_name, k.version_range, k.type_constraints)
        for k in onnxruntime.capi._pybind_state.get_all_opkernel_def()
        if (k.provider, k.domain) == ("CPUExecutionProvider", "")
    ])

def run(model, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = {f"x{i}": np.array(x, kind).reshape(dims) for i, (x, kind, dims) in enumerate(arrays)}
    return [(y.tolist(), y.dtype.str, y.shape) for y in session.run(None, feeds)]

while True:
    name, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(globals()[name](*arguments), sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""


class Runtime:
    """onnxruntime in a process of its own, which a wrong kernel may well end."""

    def __init__(self, python):
        self.python, self.process = python, None

    def call(self, name, *arguments):
        if self.process is None or self.process.poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen([self.python, "-I", "-c", WORKER], **pipes)
        pickle.dump((name, arguments), self.process.stdin)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            self.close()
            raise

    def close(self):
        if self.process is not None:
            with self.process:
                self.process.kill()

    def __call__(self, function, *arrays, symbolic=False):
        model = legalised(function, *arrays, symbolic=symbolic).SerializeToString()
        results = self.call("run", model, [(x.tolist(), x.dtype.str, x.shape) for x in arrays])
        ((y, dtype, shape),) = results
        return np.array(y, dtype).reshape(shape)


@pytest.fixture(scope="module", params=["current", "old"])
def runtime(request):
    python = sys.executable if request.param == "current" else os.getenv("OLD_ONNXRUNTIME_PYTHON")
    if not python:
        pytest.skip("OLD_ONNXRUNTIME_PYTHON is not set")
    runtime = Runtime(python)
    yield runtime
    runtime.close()


def legalised(function, *arrays, symbolic=False):
    builder = FoldingBuilder("main")
    inputs = [
        builder.input(f"x{i}", TensorType(x.dtype, (None,) * x.ndim if symbolic else x.shape))
        for i, x in enumerate(arrays)
    ]
    builder.output("y", function(builder.op, *inputs))
    model = ir.to_proto(export(builder, [legalise]))
    onnx.checker.check_model(model, full_check=True)
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]


def type_string(dtype):
    return f"tensor({onnx.TensorProto.DataType.Name(element_code(dtype)).lower()})"


def test_the_table_lists_only_kernels_that_exist(runtime):
    registered = {}
    for op, (first, last), constraints in json.loads(runtime.call("kernels")):
        if op in KERNELS and first <= OPSET <= last:
            port = onnx.defs.get_schema(op, OPSET).inputs[op == "Where"]
            registered.setdefault(op, set()).update(constraints[port.type_str])
    assert KERNELS.keys() - registered.keys() == {"HardSwish", "Mish"}  # These are functions.
    for op, types in registered.items():
        newer = NEWER_KERNELS.get(op, []) if runtime.python == sys.executable else []
        assert set(map(type_string, [*KERNELS[op], *newer])) <= types, op


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_of_every_width_wrap_and_compare(runtime, dtype):
    a, b = integers(dtype, 40), integers(dtype, 40, seed=1)[::-1]

    def steps(op, a, b):
        larger = op.Where(a + b > b, op.Max(a * b, b), op.Min(a - b, a))
        return op.Pad(op.Where(op.Equal(a, b) | (a <= b), op.Clip(larger, 3, 99), larger), [1, 0])

    larger = np.where(a + b > b, np.maximum(a * b, b), np.minimum(a - b, a))
    want = np.pad(np.where(a <= b, larger.clip(3, 99), larger), (1, 0))
    assert_identical(runtime(steps, a, b), want)
    if dtype != np.uint64:
        assert runtime(lambda op, x: op.ArgMin(x), a[::-1]) == a[::-1].argmin()


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_each_node_of_half_floats_rounds_its_result(runtime, dtype):
    x = np.float32([2048, 1, 3])
    got = runtime(lambda op, x: ((x.astype(dtype) + 0.5) - 2048).astype(np.float32), x)
    assert got[0] == 0


def test_large_weights_stay_narrow():
    weights = np.ones((300, 300), np.float16)
    model = legalised(lambda op, x: op.MatMul(x, weights), weights[:1])
    assert [x.data_type for x in model.graph.initializer] == [onnx.TensorProto.FLOAT16]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_the_lowest_integer_divides_by_minus_one(runtime, dtype):
    lowest = np.iinfo(dtype).min
    a, b = np.array([lowest, 7, -7], dtype), np.array([-1, -1, 2], dtype)
    assert runtime(lambda op, a, b: a / b, a, b).tolist() == [lowest, -7, -3]
    assert runtime(lambda op, a, b: op.Mod(a, b), a, b).tolist() == [0, 0, 1]
    assert runtime(lambda op, a, b: op.Mod(a, b, fmod=1), a, b).tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    ("x", "middle"),
    [(np.float32([0.5, 2]), np.int32), (np.int32([256, 2]), np.int8), (np.array([1e-60, 2]), "f4")],
)
def test_a_cast_to_bool_sees_the_zero_that_the_cast_before_it_made(runtime, x, middle):
    assert runtime(lambda op, x: x.astype(middle).astype(bool), x).tolist() == [False, True]


@pytest.mark.parametrize("size", [1, 19])
@pytest.mark.parametrize(("op_type", "function"), [("Max", np.maximum), ("Min", np.minimum)])
def test_extrema_keep_nan_wherever_it_stands(runtime, op_type, function, size):
    a = np.float32([NAN, 1, -INF, INF, -0.0]).repeat(size)
    b = np.float32([1, NAN, INF, INF, -0.0]).repeat(size)
    assert_same(runtime(lambda op, *x: op[op_type](*x, nan="propagate"), a, b), function(a, b))
    assert_same(runtime(lambda op, x: op[op_type](2, x, nan="propagate"), a), function(a, 2))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("op_type", "function"), [("IsNaN", np.isnan), ("IsInf", np.isinf)])
def test_nan_and_infinity_are_found_by_comparing(runtime, op_type, function, dtype):
    x = np.array([NAN, INF, -INF, 0, np.finfo(dtype).max, -NAN] * 7, dtype)

    def find(op, x):
        return op[op_type](x)

    assert runtime(find, x).tolist() == function(x).tolist()
    assert op_type not in op_types(legalised(find, x))


def test_only_a_node_that_states_a_meaning_pays_for_it():
    x = np.zeros((1, 1, 4, 4), np.float32)

    def plain(op, x):
        y = op.Sigmoid(op.Max(x, op.MaxPool(x, kernel_shape=[1, 1])))
        return op.ArgMax(op.ReduceMax(op.Where(y > x, x, y), [0]))

    want = ["MaxPool", "Max", "Sigmoid", "Greater", "Where", "ReduceMax", "ArgMax"]
    assert op_types(legalised(plain, x)) == want


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("image", [(4, 5), (2, 4, 5)])
def test_skipped_padding_meets_no_weight(runtime, image, constant):
    rng, rank = np.random.default_rng(0), len(image)
    x = rng.choice(np.float32([1, 2, 3, 1, 2, 0, -1]), (2, 1, *image))
    weights = np.ones((5, 1, *[3] * rank), np.float32)
    flat = weights.reshape(5, -1)
    flat[0, 0], flat[1, -1], flat[2, 0], flat[3, :2] = INF, -INF, NAN, INF

    def convolve(op, x, given):
        return op.Conv(x, weights if constant else given, pads=[1, 1] * rank, padding="skipped")

    want = np.zeros((2, 5, *image), np.float32)
    for place, tap in ((p, t) for p in np.ndindex(image) for t in np.ndindex(*[3] * rank)):
        source = np.add(place, tap) - 1
        if np.all((source >= 0) & (source < image)):
            with np.errstate(invalid="ignore"):
                want[:, :, *place] += x[:, :, *source] * weights[:, 0, *tap]
    np.testing.assert_array_equal(runtime(convolve, x, weights), want)


def test_same_padding_with_a_stride_beyond_the_window(runtime):
    x = np.arange(2 * 7 * 8, dtype=np.float32).reshape(1, 2, 7, 8)
    window = {"kernel_shape": [2, 2], "strides": [4, 1], "auto_pad": "SAME_UPPER"}
    got = runtime(lambda op, x: op.AveragePool(x, **window), x, symbolic=True)
    want = layers.pool(np.nanmean, x.transpose(0, 2, 3, 1), (2, 2), (4, 1), padding="same")
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), want)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("op_type", "function"), [("ReduceSum", np.sum), ("ReduceProd", np.prod)])
def test_integer_reductions_keep_their_low_bits(runtime, op_type, function, dtype, symbolic):
    for x, axis in [(integers(dtype, 60).reshape(3, 20) | 1, 1), (np.ones((0, 2), dtype), 0)]:

        def reduce(op, x, axis=axis):
            return op[op_type](x, [axis], keepdims=0, overflow="wrap")

        assert_identical(runtime(reduce, x, symbolic=symbolic), function(x, axis, dtype))


def test_any_and_all_of_nothing(runtime):
    x = np.zeros((2, 0), bool)
    assert runtime(lambda op, x: op.ReduceMax(x, [1], keepdims=0), x).tolist() == [False] * 2
    assert runtime(lambda op, x: op.ReduceMin(x, [1], keepdims=0), x).tolist() == [True] * 2


def test_a_signal_needs_no_batch(runtime):
    x = np.float32([1, 4, -2, 3])
    y = runtime(lambda op, x: op.DFT(x, None, 0, onesided=1), x[:, None])
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(x), atol=1e-5)


@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (1, 0), (1, 1)])
@pytest.mark.parametrize("length", [3, 16, 1001])
def test_a_transform_of_another_length_has_all_its_digits(runtime, length, inverse, onesided):
    x = np.random.default_rng(0).standard_normal((2, 300, 2), np.float32)
    y = runtime(lambda op, x: op.DFT(x, length, 1, inverse=inverse, onesided=onesided), x)
    assert_near(y, transformed(x, length, 1, inverse, onesided), np.float32)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("size", [64, 400, 900])
def test_so_has_a_short_time_transform(runtime, parts, size):
    x = np.random.default_rng(0).standard_normal((2, 900, parts), np.float32)
    window = np.hamming(size).astype(np.float32)
    y = runtime(lambda op, x: op.STFT(x, 70, window, onesided=0), x)
    assert_near(y, framed(numbers(x), window, 70, onesided=False), np.float32)


def test_float64_without_a_kernel(runtime):
    x = np.linspace(-3, 3, 9)
    y = runtime(lambda op, x: op.Conv(op.Erf(x), np.full((1, 1, 2), 0.1)), x[None, None])
    want = np.convolve([*map(math.erf, x)], [0.1, 0.1], "valid")
    np.testing.assert_allclose(y[0, 0], want, 1e-14)


def test_gather_takes_whole_rows_of_strings(runtime):
    x = np.array([["a", "b"], ["c", "d"]], object)
    assert runtime(lambda op, x: op.Gather(x, [1]), x).tolist() == [["c", "d"]]


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_scatter_adds_at_a_repeated_index(runtime, dtype):
    x, updates = np.ones((3, 2, 64), dtype), np.ones((2, 1000, 64), dtype)
    indices = np.broadcast_to(np.int64([-1, 1]), (2, 1000, 2))
    want = x.copy()
    want[2, 1] = 2001
    assert_identical(
        runtime(lambda op, *x: op.ScatterND(*x, reduction="add"), x, indices, updates), want
    )


def test_a_type_without_a_stand_in_is_refused():
    with pytest.raises(FerryError, match=r"node 'Pad'.*can't run Pad on"):
        legalised(lambda op, x: op.Pad(x, [1, 0]), np.array(["a"], object))


def test_a_layer_norm_without_a_bias_opens(runtime):
    x, scale = np.float32([[[1, 3], [4, 0]]]), np.float32([1, 2])

    def block(op, x):
        y = op.LayerNormalization(x, scale, epsilon=0)
        return y + sum(op.MatMul(y, np.eye(2, dtype=np.float32) * n) for n in (1, 2, 3))

    np.testing.assert_allclose(runtime(block, x), [[[-7, 14], [7, -14]]], rtol=1e-6)


@pytest.mark.parametrize(("batch", "axis"), [(2, -1), (2, 1), (0, -1)])
def test_a_layer_norm_keeps_its_digits_beside_a_large_mean(runtime, batch, axis):
    a, b = np.random.default_rng(0).normal(1500, 1, (2, batch, 3, 96)).astype(np.float32)
    ones, axes = np.ones(a.shape[axis:], np.float32), tuple(range(axis % 3, 3))
    x = (a + b).astype(float)
    want = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    got = runtime(lambda op, a, b: op.LayerNormalization(a + b, ones, axis=axis), a, b)
    np.testing.assert_allclose(got, want, atol=2e-5)


def test_quantized_products_do_not_saturate(runtime):
    x, weights = np.full((1, 64), 127, np.int8), np.full((8, 64), 127, np.int8)
    zero, exact = np.int8(0), {"products": "exact"}

    def layer(op, x):
        x, w = (op.DequantizeLinear(item, np.float32(1), zero, **exact) for item in (x, weights))
        y = op.QuantizeLinear(
            op.MatMul(x, op.Transpose(w, perm=[1, 0])), np.float32(127 * 127), zero, **exact
        )
        return op.DequantizeLinear(op.Transpose(y), np.float32(1), zero, **exact)

    assert runtime(layer, x).tolist() == [[64]] * 8
    assert op_types(legalised(layer, x)).count("BitwiseXor") == 1
