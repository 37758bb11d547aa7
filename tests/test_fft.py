"""`ferry.fft` by every route, beside NumPy and, where it is installed, PyTorch."""

from functools import partial

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.ops.routes import ROUTES, compute
from tests.support.running import build
from tests.support.spectra import assert_near, framed, numbers

RANDOM = np.random.default_rng(0)


def pairs_of(z):
    return np.stack([z.real, z.imag], -1) if z.dtype.kind == "c" else z[..., None]


def by_route(route, function, x, symbolic=True):
    """Complex numbers go in, and parts come out."""
    if route == "arrays":
        return pairs_of(function(x))
    return compute(route, function, pairs_of(x) if x.dtype.kind == "c" else x, symbolic=symbolic)[0]


def overlapped(spectrum, window, hop):
    frames = np.fft.irfft(spectrum.astype(complex), len(window), -2)
    size = (frames.shape[-1] - 1) * hop + len(window)
    sums, envelope = np.zeros((*frames.shape[:-2], size)), np.zeros(size)
    for index in range(frames.shape[-1]):
        sums[..., index * hop :][..., : len(window)] += frames[..., index] * window
        envelope[index * hop :][: len(window)] += window.astype(float) ** 2
    return sums / envelope


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("shape", "n_fft", "hop"), [((2, 9000), 400, 160), ((700,), 64, 7), ((3, 300), 101, 101)]
)
def test_both_directions(route, shape, n_fft, hop):
    x, window = RANDOM.normal(size=shape).astype("f4"), RANDOM.uniform(0.5, 1, n_fft).astype("f4")
    settings, margin = {"n_fft": n_fft, "hop_length": hop, "window": window}, n_fft // 2
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], "reflect")
    want = framed(padded, window, hop).swapaxes(-1, -2)
    assert_near(by_route(route, partial(ferry.fft.stft, **settings), x), want, "f4")

    spectrum = numbers(RANDOM.normal(size=(*want.shape, 2))).astype("c8")  # Of no signal.
    signal = overlapped(spectrum, window, hop)[..., margin:]
    for length in (None, 5, signal.shape[-1] + 9):
        got = by_route(route, partial(ferry.fft.istft, length=length, **settings), spectrum)
        longer = np.concatenate([signal, np.zeros((*shape[:-1], 9))], -1)
        expected = longer[..., :length] if length else signal[..., :-margin]
        assert_near(got.reshape(*expected.shape, 1), expected, "f4")


@pytest.mark.parametrize("route", ["arrays", "portable"])
@pytest.mark.parametrize(
    ("dtype", "settings", "padding"),
    [
        ("f4", {}, "replicate"),
        ("f4", {"win_length": 11, "hop_length": 3, "normalized": True}, "circular"),
        ("f4", {"center": False, "onesided": False}, "reflect"),
        ("c8", {"window": np.hanning(22)[1:-1].astype("f4")}, "constant"),
    ],
)
@pytest.mark.filterwarnings("ignore:A window was not provided")
def test_the_meaning_is_pytorchs(route, dtype, settings, padding):
    torch = pytest.importorskip("torch")
    x = numbers(RANDOM.normal(size=(2, 90, 1 + (dtype == "c8")))).astype(dtype)
    theirs = {k: torch.tensor(v) if k == "window" else v for k, v in settings.items()}
    spectrum = torch.stft(torch.tensor(x), 20, pad_mode=padding, return_complex=True, **theirs)
    got = by_route(route, partial(ferry.fft.stft, n_fft=20, pad_mode=padding, **settings), x)
    assert_near(got, spectrum.numpy().astype(complex), "f4")
    want = torch.istft(spectrum, 20, return_complex=dtype == "c8", **theirs).numpy()
    inverse = partial(ferry.fft.istft, n_fft=20, return_complex=dtype == "c8", **settings)
    got = by_route(route, inverse, spectrum.numpy(), symbolic=False)
    assert_near(got.reshape(*want.shape, -1), numbers(pairs_of(want)), "f4")


@pytest.mark.parametrize("route", ["arrays", "portable", "direct"])
def test_a_gap_between_windows_is_an_error(route):
    with pytest.raises(Exception, match="leave a gap"):
        by_route(route, partial(ferry.fft.istft, n_fft=8, hop_length=9), np.ones((5, 4), "c8"))


@pytest.mark.parametrize("route", ROUTES)
def test_an_empty_batch(route):
    assert by_route(route, partial(ferry.fft.stft, n_fft=8), np.ones((0, 20), "f4")).size == 0
    assert by_route(route, partial(ferry.fft.istft, n_fft=8), np.ones((0, 5, 4), "c8")).size == 0


def test_fixed_sizes_stay_known():
    def round_trip(x):
        spectrum = ferry.fft.stft(x, 16, 4)
        assert spectrum.shape == (2, 9, 26, 2)
        y = ferry.fft.istft(spectrum, 16, 4)
        assert y.shape == (2, 100)
        return y

    build(round_trip, np.zeros((2, 100), "f4"))


@pytest.mark.parametrize(
    ("x", "settings", "cause"),
    [
        (np.zeros(4, "f4"), {}, "reflect padding of 4 needs more than 4"),
        (np.zeros(7, "f4"), {"center": False}, "does not fit the signal"),
        (np.zeros(20, "i4"), {}, "must be one of float32, float64"),
        (np.zeros(20, "f4"), {"hop_length": 0}, "hop must be positive"),
        (np.zeros(20, "f4"), {"window": np.ones(7)}, "8 real numbers"),
        (np.zeros(20, "f4"), {"pad_mode": "mirror"}, "pad_mode"),
        (np.zeros(20, "c8"), {"onesided": True}, "no one-sided"),
        (np.zeros((1, 1, 20), "f4"), {}, r"\[batch, samples\]"),
    ],
)
def test_refusals(x, settings, cause):
    with pytest.raises(ferry.FerryError, match=cause):
        ferry.fft.stft(x, 8, **settings)
