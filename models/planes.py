"""Splitting an interleaved RGB image into planes, as separate tensors and as one.

Run it with `python -m onnx_ferry.models.planes`.
"""

import numpy as np
import onnx

import onnx_ferry as ferry

CHANNELS = ("red", "green", "blue")


def build() -> onnx.ModelProto:
    """The model from an `image` of any size to each plane, and to all three as `planar`."""
    g = ferry.Graph("planes")
    image = g.input("image", np.uint8, ["height", "width", len(CHANNELS)])
    for name, plane in zip(CHANNELS, ferry.unstack(image, axis=-1), strict=True):
        g.output(name, plane)
    g.output("planar", ferry.permute(image, [2, 0, 1]))
    return g.model()


def main() -> None:
    image = np.full((1080, 1920, 3), (255, 128, 0), np.uint8)
    *planes, planar = ferry.session(build()).run(None, {"image": image})
    for name, plane in zip(CHANNELS, planes, strict=True):
        print(f"{name}: {plane.shape}, mean {plane.mean():.0f}")
    print(f"planar: {planar.shape}")


if __name__ == "__main__":
    main()
