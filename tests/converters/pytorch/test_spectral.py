"""`torch.fft`, `stft` and `istft`, at other lengths than they were exported with."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.support.pytorch import assert_exports, export, torch

RANDOM = np.random.default_rng(0)


def signal(*shape):
    return RANDOM.normal(size=shape).astype("f4")


def test_every_transform_and_norm():
    def transforms(x):
        z, fft = torch.fft.fft(x, norm="ortho"), torch.fft
        return (
            fft.irfft(fft.rfft(x), x.shape[-1]),
            fft.ifft(z, 16, 1, "forward"),
            fft.rfft2(x, (-1, 7), norm="forward"),
            fft.irfftn(z, norm="ortho"),
            fft.hfft(x, 5, 0),
            fft.hfft2(z, norm="forward"),
            fft.ihfftn(x, dim=(2, 0)),
            fft.ifftshift(fft.fftshift(fft.fftn(x, (4, 4), norm="ortho")), -1),
            fft.fftshift(x, 1),
        )

    also = [(signal(2, 4, 101),)]
    assert_exports(transforms, signal(3, 5, 12), symbolic=True, also=also, atol=1e-5)


def test_a_masked_spectrogram_and_back():
    window = torch.hann_window(50)

    def denoise(x):
        spectrum = torch.stft(x, 60, 15, 50, window, return_complex=True)
        masked = spectrum * torch.sigmoid(spectrum.abs())
        aligned = {"center": False, "align_to_window": True, "return_complex": True}
        return (
            torch.istft(masked, 60, 15, 50, window),
            torch.istft(masked, 60, 15, 50, window, normalized=True, length=100),
            torch.stft(x[0], 64, 10, 50, window, **aligned),
        )

    assert_exports(denoise, signal(2, 300), symbolic=True, also=[(signal(3, 1001),)], atol=1e-5)


def test_a_complex_window_is_refused():
    window = torch.ones(8, dtype=torch.complex64)
    with pytest.raises(ferry.FerryError, match="window must be real"):
        export(lambda x: torch.stft(x, 8, window=window, return_complex=True), signal(40))


def test_a_signal_returns_at_its_own_symbolic_length():
    def function(x):
        window = torch.hann_window(32)
        spectrum = torch.stft(x, 32, 8, window=window, return_complex=True)
        return torch.istft(spectrum * 2, 32, 8, window=window, length=x.shape[-1])

    x, other = torch.linspace(-1, 1, 402).reshape(2, -1), torch.linspace(1, 2, 231).reshape(3, -1)
    assert_exports(function, x, symbolic=True, also=[[other]], atol=1e-5)
