"""Our transforms and the standard ones, beside NumPy's in float64."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import onnx_ferry as ferry
from onnx_ferry.ops.spectral.fourier import Fourier
from tests.ops.routes import ROUTES, compute
from tests.support.running import assert_identical, build, run
from tests.support.spectra import assert_near, framed, numbers, transformed

RANDOM = np.random.default_rng(0)
FORMS = [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 0, 1), (2, 1, 0), (2, 1, 1)]
"""The parts of the input, `inverse` and `onesided`."""
LONG = [97, 120, 210, 343, 400, 512, 625, 1009, 2018, 4096, 6561, 10007, 20000]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), FORMS)
def test_the_kernel_at_every_length(dtype, parts, inverse, onesided):
    operator = Fourier(axis=1, inverse=inverse, onesided=onesided)
    for length in [*range(1, 66), *LONG]:
        size = RANDOM.choice([length, RANDOM.integers(1, 2 * length + 1)])
        outer, inner = RANDOM.choice([(1, 1), (2, 1), (9, 1), (2, 11)][: 3 + (length < 1000)])
        x = RANDOM.normal(size=(outer, size, inner, parts)).astype(dtype)
        (y,) = operator(x, np.int64(length))
        assert_near(y, transformed(x, length, 1, inverse, onesided), dtype)


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), FORMS)
def test_every_route_cuts_and_pads_alike(route, parts, inverse, onesided):
    operator = Fourier(axis=-3, inverse=inverse, onesided=onesided)
    for dtype, length in [("f4", 1001), ("f8", 16), ("f8", 7), ("f8", 1)]:
        x = RANDOM.normal(size=(2, 6, 3, parts)).astype(dtype)
        (y,) = compute(route, operator, x, np.array(length), symbolic=True)
        assert_near(y, transformed(x, length, 1, inverse, onesided), dtype, ulps=32)


def standard(op_type, arrays, opset=21, **attributes):
    """An array is fed, None is left out, and anything else is a constant."""
    named = {f"x{i}": x for i, x in enumerate(arrays) if x is not None}
    fed = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
    inputs = ["" if x is None else f"x{i}" for i, x in enumerate(arrays)]
    graph = helper.make_graph(
        [helper.make_node(op_type, inputs, ["y"], **attributes)],
        "main",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in fed.items()
        ],
        [onnx.ValueInfoProto(name="y")],
        [
            numpy_helper.from_array(np.array(x), name)
            for name, x in named.items()
            if name not in fed
        ],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), [*fed.values()]


def by_the_kernel(model, fed):
    assert not {"DFT", "STFT"} & {node.op_type for node in ferry.bind(model).graph.node}
    return run(model, *fed, threads=2)[0]


@pytest.mark.parametrize(("parts", "inverse", "onesided"), FORMS[:4] + FORMS[5:])
def test_a_standard_dft_in_each_spelling(parts, inverse, onesided):
    x = RANDOM.normal(size=(3, 300, 21, parts)).astype("f4")
    for inputs, settings, length, axis in [
        ([], {}, None, 2),
        ([], {"opset": 17}, None, 1),
        ([np.int32(8)], {"opset": 17, "axis": -2}, 8, 2),
        ([np.array(777), np.int64(1)], {}, 777, 1),
        ([None, np.array(-4)], {}, None, 0),
    ]:
        model, fed = standard("DFT", [x, *inputs], inverse=inverse, onesided=onesided, **settings)
        want = transformed(x, length, axis, inverse, onesided)
        assert_near(by_the_kernel(model, fed), want, "f4")
        assert_near(run(ferry.optimize(model), *fed, route="portable")[0], want, "f4")


@pytest.mark.parametrize(("parts", "onesided"), [(1, 0), (1, 1), (2, 0)])
def test_a_standard_stft_in_each_spelling(parts, onesided):
    x, window = (RANDOM.normal(size=shape).astype("f4") for shape in [(3, 1500, parts), 400])
    for inputs, hop, weights in [
        ([np.int64(160), window], 160, window),
        ([np.int32(3), window[:37], np.array(37, "i4")], 3, window[:37]),
        ([np.array(100), None, np.array(64)], 100, np.ones(64)),
        ([np.int64(1)], 1, np.ones(1500)),
    ]:
        model, fed = standard("STFT", [x, *inputs], onesided=onesided)
        want = framed(numbers(x), weights, hop, onesided)
        assert_near(by_the_kernel(model, fed), want, "f4")
        assert_near(run(ferry.optimize(model), *fed, route="portable")[0], want, "f4")


def test_an_stft_as_pytorch_exports_it():
    x, window = (RANDOM.normal(size=shape).astype("f4") for shape in [(2, 300), 100])
    model, fed = standard("STFT", [x, np.int64(25), window, np.int64(100)], 17, onesided=1)
    want = framed(x, window, 25)
    assert_near(by_the_kernel(model, fed), want, "f4")
    assert_near(run(ferry.optimize(model), *fed, route="portable")[0], want, "f4")


def test_a_phase_by_division_keeps_the_noise_that_spares_it_a_nan():
    def phases(x):
        y = x.builder.op.STFT(x, 5, np.ones(20, "f4"), onesided=1)
        return x.builder.op.Atan(y[..., 1] / y[..., 0])

    model = build(phases, x := np.ones((1, 60, 1), "f4"))
    (want,) = run(model, x, route="portable")
    assert np.isfinite(want).all()
    np.testing.assert_allclose(run(model, x)[0], want, 1e-6)
    assert ferry.optimize(model) == model


def test_optimize_keeps_an_accurate_node_and_a_fixed_size():
    x = np.zeros((2, 16, 1), "f4")
    model = build(lambda x: x.builder.op.DFT(x), x)
    assert ferry.optimize(model) == model
    model = ferry.optimize(build(lambda x: x.builder.op.DFT(x, 12), x))
    assert [node.op_type for node in model.graph.node] == ["Fourier", "Reshape"]


def test_a_row_is_untouched_by_its_neighbors_and_by_threads():
    x = RANDOM.normal(size=(300, 400, 1)).astype("f4")
    model, _ = standard("DFT", [x], onesided=1)
    (want,) = run(model, x)
    x[1::3], x[2::3] = np.nan, np.inf
    (got,) = run(model, x, threads=2)
    assert_identical(got[::3], want[::3])
    assert not np.isfinite(got[1::3, :, 0]).any()


@pytest.mark.parametrize("shape", [(0, 5, 2), (3, 0, 2), (3, 5, 0, 1)])
def test_no_elements(shape):
    model, fed = standard("DFT", [np.zeros(shape, "f4"), None, np.int64(1)])
    assert by_the_kernel(model, fed).shape == (*shape[:-1], 2)


SIGNAL = np.zeros((2, 8, 1), "f4")


@pytest.mark.parametrize(
    ("op_type", "inputs", "cause"),
    [
        ("DFT", [np.zeros((2, 8, 3), "f4")], "1 or 2 parts"),
        ("DFT", [SIGNAL, np.array(-1)], "length must be in"),
        ("DFT", [SIGNAL, np.array(2**40)], "length must be in"),
        ("DFT", [SIGNAL, np.array(4), np.array(2)], "last axis"),
        ("DFT", [SIGNAL, np.array(4), np.array(3)], "out of range"),
        ("STFT", [SIGNAL, np.array(0), np.ones(4, "f4")], "hop must be positive"),
        ("STFT", [SIGNAL, np.array(1), np.ones(9, "f4")], "longer than the signal"),
        ("STFT", [SIGNAL, np.array(1), np.ones(0, "f4")], "window's length"),
        ("STFT", [SIGNAL, np.array(1), np.ones(4, "f4"), np.array(5)], "cannot be reshaped"),
    ],
)
def test_a_bad_input_is_an_error(op_type, inputs, cause):
    with pytest.raises(Exception, match=cause):
        by_the_kernel(*standard(op_type, inputs))


def test_through_a_compiled_library(tmp_path):
    x, window = (RANDOM.normal(size=shape).astype("f4") for shape in [(1, 5000, 1), 1009])
    ferry.compile(standard("STFT", [x, np.int64(256), window], onesided=1)[0], tmp_path)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    assert_near(session.run(None, {"x0": x, "x2": window})[0], framed(x[..., 0], window, 256), "f4")
