"""Smoothing a noisy track and finding its peaks, with two operators of the example's own.

Each is a loop that standard operators express badly. Run it with
`python -m onnx_ferry.models.tracking`.
"""

from typing import Any

import numpy as np
import onnx

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import Array


@ferry.operator(domain="example", shape=lambda x, *, keep: (x.dtype, x.shape))
def smooth(x: Array, *, keep: float = 0.9) -> Array:
    """The exponential moving average along the first axis."""
    y = x.copy()
    for t in range(1, len(x)):
        y[t] = keep * y[t - 1] + (1 - keep) * x[t]
    return y


def _peaks_shape(x: Any, *, drop: float) -> list[tuple[Any, Any]]:
    if len(x.shape) != 1:
        raise ValueError("x must be a vector")
    return [(np.int64, [None]), (x.dtype, [None])]


@ferry.operator(domain="example", shape=_peaks_shape)
def peaks(x: Array, *, drop: float) -> tuple[Array, Array]:
    """The place and height of each maximum that `x` rises to, and then falls from, by `drop`."""
    places, count = np.empty(len(x), np.int64), 0
    extreme, rising = 0, False
    for t in range(len(x)):
        gain = x[t] - x[extreme] if rising else x[extreme] - x[t]
        if gain > 0:
            extreme = t
        elif gain <= -drop:
            if rising:
                places[count] = extreme
                count += 1
            extreme, rising = t, not rising
    return places[:count], x[places[:count]]


def build() -> onnx.ModelProto:
    """The model from a `track` of any length to the `places` and `heights` of its peaks."""
    g = ferry.Graph("tracking")
    places, heights = peaks(smooth(g.input("track", np.float32, ["time"])), drop=0.5)
    g.output("places", places)
    g.output("heights", heights)
    return g.model()


def noisy_waves(count: int, period: int = 1000) -> Array:
    time = np.arange(count * period)
    noise = np.random.default_rng(0).normal(0, 0.2, len(time))
    track: Array = (noise - np.cos(2 * np.pi * time / period)).astype(np.float32)
    return track


def main() -> None:
    places, heights = ferry.session(build()).run(None, {"track": noisy_waves(5)})
    print(f"Found {len(places)} peaks, at {places.tolist()}, of mean height {heights.mean():.2f}")


if __name__ == "__main__":
    main()
