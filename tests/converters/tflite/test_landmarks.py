"""MediaPipe's operators that crop around landmarks, against NumPy."""

import itertools

import numpy as np
import pytest
from flatbuffers import flexbuffers

import onnx_ferry as ferry
from tests.support.running import run
from tests.support.tflite_files import Graph, fed

SUBSET, HEIGHT, WIDTH = [1, 2, 4, 5, 6], 4, 6


def cropping(folder, points, image, subset=SUBSET):
    size = {"output_height": HEIGHT, "output_width": WIDTH}
    options = {"right_rotation_idx": 3, "scale_x": 1.5, "scale_y": 2.0, **size}
    with (builder := flexbuffers.Builder()).Map():
        for key, number in (options | {"target_rotation_radians": 0.25}).items():
            builder.Key(key)
            builder.Add(number)
        builder.TypedVectorFromElements("subset_idxs", subset)
    g, points = Graph(), fed(points, name="points")
    matrix = g.add("Landmarks2TransformMatrix", points, custom=builder.Finish())
    moved = g.add("TransformLandmarks", points, matrix)
    image = fed(image, name="image")
    crop = g.add("TransformTensorBilinear", image, matrix, custom=flexbuffers.Dumps(size))
    return g.returning(matrix, moved, crop).save(folder / "m.tflite")


def expected(points, image):
    """With points as complex numbers."""
    z = points[:, 0] + 1j * points[:, 1].astype(float)
    turn = np.exp(1j * (0.25 - np.angle(z[3] - z[0])))
    box = z[SUBSET] * turn
    centre = (box.real.min() + box.real.max() + 1j * (box.imag.min() + box.imag.max())) / 2

    def place(x, y):
        offset = 1.5 * np.ptp(box.real) * (x / WIDTH - 0.5)
        return (centre + offset + 2j * np.ptp(box.imag) * (y / HEIGHT - 0.5)) / turn

    columns = np.array([place(1, 0) - place(0, 0), place(0, 1) - place(0, 0), 0, place(0, 0)])
    moved, crop = place(z.real, z.imag), np.zeros((HEIGHT, WIDTH, 2))
    for row, column in itertools.product(range(HEIGHT), range(WIDTH)):
        p = place(column + 0.5, row + 0.5) - 0.5 - 0.5j
        if 0 <= p.imag <= 8 and 0 <= p.real <= 10:
            tents = (
                np.maximum(1 - abs(np.arange(n) - x), 0) for n, x in [(9, p.imag), (11, p.real)]
            )
            crop[row, column] = np.einsum("h,w,hwc", *tents, image)
    matrix = np.vstack([columns.real, columns.imag, np.eye(4)[2:]])
    return matrix, np.stack([moved.real, moved.imag, points[:, 2]], 1), crop


def test_each_item_is_cropped_by_its_own_landmarks(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (8, 7, 3)).astype(np.float32)
    images = rng.normal(size=(8, 9, 11, 2)).astype(np.float32)
    shapes = {"points": ["n", 7, 3], "image": ["n", 9, 11, 2]}
    model = ferry.convert(cropping(tmp_path, points[:1], images[:1]), shapes)
    wanted = [np.stack(x) for x in zip(*map(expected, points, images), strict=True)]
    assert 0.2 < (wanted[2] == 0).mean() < 0.8
    for got, want in zip(run(model, points, images, route="portable"), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("subset", [[7], [-1]])
def test_an_index_beyond_the_landmarks_is_refused(tmp_path, subset):
    arrays = np.zeros((1, 7, 3), np.float32), np.zeros((1, 9, 11, 2), np.float32)
    with pytest.raises(ferry.FerryError, match="name no landmarks"):
        ferry.convert(cropping(tmp_path, *arrays, subset))
