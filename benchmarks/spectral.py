"""Fourier transforms of float32 on one thread: `python -m benchmarks.spectral`. Needs PyTorch.

Ours is a session. The first and the last table give it the standard node that onnxruntime runs
too; for `ferry.fft`, onnxruntime runs the portable body.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import onnx_ferry as ferry
from benchmarks.timing import Call, medians, model_of, print_ratios, runner
from onnx_ferry.graphs.types.tensor_type import Array

LENGTHS = (400, 512, 1009, 1024, 2048)
SAMPLES = (16_000, 480_000)
TRANSFORMS = [(1, 512), (1, 4096), (1, 10007), (1, 48000), (1, 2**20), (1000, 64), (256, 1000)]
RANDOM = np.random.default_rng(0)


def contest(function: Callable[..., Any], x: Array, peer: Call) -> dict[str, float]:
    model = model_of(function, [x])
    ours, plain = (runner(model, [x], bridge, threads=1) for bridge in ("direct", None))
    return medians({"ours": ours, "PyTorch": peer, "onnxruntime": plain}, 31, patience=0.15)


def short_time(n_fft: int, samples: int) -> list[dict[str, float]]:
    x, hop = RANDOM.standard_normal((1, samples), np.float32), n_fft // 4
    window = torch.hann_window(n_fft)
    forward = partial(torch.stft, torch.tensor(x), n_fft, hop, window=window, return_complex=True)
    spectrum, weights = forward().contiguous(), window.numpy()
    return [
        contest(
            lambda g, x: g.op.STFT(x, hop, weights, onesided=1),
            x[..., None],
            partial(forward, center=False),
        ),
        contest(lambda g, x: ferry.fft.stft(x, n_fft, hop, window=weights), x, forward),
        contest(
            lambda g, x: ferry.fft.istft(x, n_fft, hop, window=weights),
            torch.view_as_real(spectrum).numpy(),
            partial(torch.istft, spectrum, n_fft, hop, window=window),
        ),
    ]


def whole(rows: int, length: int) -> dict[str, float]:
    x = RANDOM.standard_normal((rows, length, 2), np.float32)
    peer = partial(torch.fft.fft, torch.view_as_complex(torch.tensor(x)))
    return contest(lambda g, x: g.op.DFT(x), x, peer)


def main() -> None:
    torch.set_num_threads(1)
    results = {
        f"{n_fft}, on {samples} samples": short_time(n_fft, samples)
        for n_fft, samples in itertools.product(LENGTHS, SAMPLES)
    }
    for index, subject in enumerate(["The standard STFT", "`fft.stft`", "`fft.istft`"]):
        print_ratios(subject, {name: times[index] for name, times in results.items()}, 3)
    print_ratios("Complex DFT", {f"{rows} of {n}": whole(rows, n) for rows, n in TRANSFORMS}, 3)


if __name__ == "__main__":
    main()
