"""GridSample, the Fourier transforms and the products of bytes, at fixed and symbolic sizes."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest

from onnx_ferry.converters.middle import read_middle
from onnx_ferry.converters.options import DEFAULT_OPTIONS
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from tests.support.tosa_target import assert_computes_alike, model_of, normal, unoptimized

LACKED = {"ConvInteger", "DFT", "GridSample", "MatMulInteger", "STFT"}
TABLE = Rewrites()
add_decompositions(TABLE, LACKED)


def decomposed(model, *arrays, free=(), most_axes=4):
    """The results, with the axes `free` of every input symbolic."""
    for port, axis in itertools.product(model.graph.input, free):
        port.type.tensor_type.shape.dim[axis].dim_param = f"{port.name}{axis}"
    middle = TABLE(read_middle(model, DEFAULT_OPTIONS).model).model
    assert LACKED.isdisjoint(node.op_type for node in middle.graph)
    assert max(len(node.outputs[0].shape) for node in middle.graph) <= most_axes
    return unoptimized(ir.to_proto(middle), *arrays)


def samplers(x, grid, modes=("nearest", "linear", "cubic"), opset=21):
    settings = list(itertools.product(modes, ("zeros", "border", "reflection"), (0, 1)))
    nodes = (
        f'y{i} = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, g)'
        for i, (mode, padding, align) in enumerate(settings)
    )
    outputs = [f"y{i}" for i in range(len(settings))]
    return model_of(" ".join(nodes), {"x": x, "g": grid}, None, outputs, opset)


@pytest.mark.parametrize(
    ("shape", "free"), [((2, 3, 4, 5), ()), ((2, 3, 2, 7), (0, 1, 2)), ((1, 2, 3, 4, 2), ())]
)
def test_grid_sample(shape, free):
    rank = len(shape) - 2
    x, grid = normal(*shape), normal(shape[0], *[6] * rank, rank) * 2
    grid[:, 0] = np.round(grid[:, 0] * 4) / 4  # Ties, and the borders themselves.
    model = samplers(x, grid, ("nearest", "linear", "cubic")[: 5 - rank])
    expected = unoptimized(model, x, grid)
    np.testing.assert_allclose(
        decomposed(model, x, grid, free=free, most_axes=rank + 2), expected, atol=1e-5
    )


def test_a_point_that_is_far_away_or_nan_reads_only_its_own_image():
    x = np.float32([np.inf, 3]).reshape(2, 1, 1, 1)
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, 1e8, -9] * 2).reshape(2, 1, 3, 2)
    zeros, _, border, *_ = results = decomposed(samplers(x, grid, ["nearest"]), x, grid)
    assert not zeros.any()
    np.testing.assert_array_equal(results[2:], [np.broadcast_to(x, border.shape)] * 4)


def test_grid_sample_of_opset_16_as_tosa():
    x, grid = normal(2, 3, 4, 5), normal(2, 3, 2, 2)
    assert_computes_alike(samplers(x, grid, ["bilinear"], opset=16), x, grid)


@pytest.mark.parametrize(("hop", "length", "parts"), [(4, 12, 1), (3, 7, 1), (10, 4, 2)])
def test_stft(hop, length, parts):
    x, window, onesided = normal(2, 31, parts), normal(length), 2 - parts
    nodes = f"y = STFT<onesided={onesided}>(x, hop, w) z = STFT<onesided={onesided}>(x, hop, , n)"
    model = model_of(nodes, {"x": x}, {"hop": hop, "w": window, "n": length}, "yz")
    signal = x.astype(np.float64) @ [1, 1j][:parts]
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, axis=1)[:, ::hop]
    spectra = np.fft.fft([frames * window, frames])[..., : length // 2 + 1 if onesided else None]
    expected = np.stack([spectra.real, spectra.imag], -1)
    np.testing.assert_allclose(decomposed(model, x), expected, atol=1e-5)
    np.testing.assert_allclose(decomposed(model, x, free=(0, 1)), expected, atol=1e-5)


def test_stft_as_tosa():
    x, window = normal(2, 40), normal(8)
    model = model_of("y = STFT(x, hop, w)", {"x": x, "w": window}, {"hop": 6})
    assert_computes_alike(model, x, window)


@pytest.mark.parametrize("length", [4, 7, 8, 13])
def test_the_inverse_of_a_one_sided_spectrum(length):
    x = normal(2, 5, 2)
    model = model_of("y = DFT<inverse=1, onesided=1>(x, n)", {"x": x}, {"n": length})
    expected = np.fft.irfft(x @ [1, 1j], length)[..., None]
    np.testing.assert_allclose(decomposed(model, x)[0], expected, atol=1e-6)


@pytest.mark.parametrize("terms", [257, 258, 4112, 5000, 30000])
def test_products_of_bytes_are_exact(terms):
    random = np.random.default_rng(terms)
    a, b = random.integers(250, 256, (2, terms), "u1"), random.integers(-128, 128, (terms, 3), "i1")
    a[0], b[:, 0], b[:, 1] = 255, 127, -128
    zeros = {"p": np.uint8([0, 3]), "q": np.int8([-128, 127, 5])}
    constants = zeros | {"b": b, "w": b.T[..., None], "zero": np.uint8(0), "last": [2]}
    nodes = "y = MatMulInteger(a, b, p, q) x = Unsqueeze(a, last) z = ConvInteger(x, w, zero, q)"
    y, z = decomposed(model_of(nodes, {"a": a}, constants, "yz"), a, free=[0])
    weights = b.astype(int) - zeros["q"]
    np.testing.assert_array_equal(y, (a.astype(int) - zeros["p"][:, None]) @ weights)
    np.testing.assert_array_equal(z[..., 0], a @ weights)
