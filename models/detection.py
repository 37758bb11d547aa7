"""A detector between its resizing and its suppression: one file from a uint8 image to boxes.

Run it with `python -m onnx_ferry.models.detection`.
"""

import os

import numpy as np
import onnx

import onnx_ferry as ferry

SIZE, WINDOW, STRIDE = 64, 16, 4
COLOURS = ("red", "green", "blue")


def build(
    detector: onnx.ModelProto | str | os.PathLike[str], least: float = 0.6, overlap: float = 0.3
) -> onnx.ModelProto:
    """The model from an `image` of any size to its `boxes`, `scores` and `labels`, best first."""
    g = ferry.Graph("detection")
    image = g.input("image", np.uint8, ["height", "width", 3])
    height, width, _ = image.shape

    planes = image.transpose(2, 0, 1)[None].astype(np.float32) / 255
    resized = g.op.Resize(planes, sizes=[1, 3, SIZE, SIZE], mode="linear")
    boxes, scores = g.call(detector, resized)
    _, labels, places = g.op.NonMaxSuppression(boxes, scores, 100, overlap, least).T

    kept = scores[0, labels, places]
    order = np.argsort(-kept)
    g.output("boxes", boxes[0, places[order]] * [height, width, height, width])
    g.output("scores", kept[order])
    g.output("labels", labels[order])
    return g.model()


def colour_detector() -> onnx.ModelProto:
    """Stands for an exported network. It scores each window by how full of each colour it is.

    Boxes are [1, window, (top, left, bottom, right)], from 0 to 1, and scores [1, colour, window].
    """
    corners = np.mgrid[: SIZE - WINDOW + 1 : STRIDE, : SIZE - WINDOW + 1 : STRIDE].reshape(2, -1).T
    windows = np.hstack([corners, corners + WINDOW])[None].astype(np.float32) / SIZE
    model = onnx.parser.parse_model(f"""
        <ir_version: 6, opset_import: ["": 11]>
        detector (float[1, 3, {SIZE}, {SIZE}] x) => (float[1, n, 4] boxes, float[1, 3, n] scores)
        <int64[3] rows = {{1, 3, -1}}> {{
            means = AveragePool<kernel_shape = {[WINDOW] * 2}, strides = {[STRIDE] * 2}>(x)
            scores = Reshape(means, rows)
            boxes = Identity(windows)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(windows, "windows"))
    return model


def main() -> None:
    image = np.zeros((480, 640, 3), np.uint8)
    image[60:180, 80:240, 0], image[300:420, 400:560, 2] = 255, 204
    found = ferry.session(build(colour_detector())).run(None, {"image": image})
    for box, score, label in zip(*found, strict=True):
        print(f"{COLOURS[label]} at {box.round().astype(int).tolist()}, scoring {score:.2f}")


if __name__ == "__main__":
    main()
