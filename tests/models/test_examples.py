import runpy
import sys
from functools import partial

import numpy as np
import onnx
import pytest

from onnx_ferry.models import detection, mesh, planes, recommender, tracking, voxels
from tests.support.running import SESSION_ROUTES, assert_identical, open_session, run, run_session


def checked(model):
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("deduplicate", [True, False])
def test_recommender(deduplicate, route):
    weights = recommender.Weights.random(items=30, widths=(4, 8, 5))
    users, ids = recommender.requests(weights, batch=3, candidates=20).values()
    model = checked(recommender.build(weights, deduplicate))
    assert ("Distinct" in [node.op_type for node in model.graph.node]) == deduplicate
    items = np.maximum(weights.embeddings[ids] @ weights.layers[0], 0) @ weights.layers[1]
    (scores,) = run(model, users, ids, route=route)
    np.testing.assert_allclose(scores, np.einsum("bcw,bw->bc", items, users), atol=1e-5)


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize(("count", "distinct"), [(8, 6), (1, 3), (0, 0)])
def test_mesh(count, distinct, route):
    triangles = mesh.octahedron()[:count]
    vertices, faces = run(checked(mesh.build()), triangles, route=route)
    assert len(vertices) == distinct
    np.testing.assert_array_equal(vertices[faces], triangles, strict=True)


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_planes(route):
    image = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
    planar = image.transpose(2, 0, 1).copy()
    assert_identical(run(checked(planes.build()), image, route=route), [*planar, planar])


@pytest.mark.parametrize("route", SESSION_ROUTES)
@pytest.mark.parametrize("count", [300, 0])
def test_voxels(count, route):
    points, cells = voxels.sphere(count), {}
    for point in points:
        cells.setdefault(tuple(point[:3] // 0.5), []).append(point)
    centroids, peaks = run(checked(voxels.build(0.5)), points, route=route)
    means = np.reshape([np.mean(cell, axis=0)[:3] for cell in cells.values()], (-1, 3))
    np.testing.assert_allclose(centroids, means, atol=1e-6)
    assert peaks.tolist() == [max(point[3] for point in cell) for cell in cells.values()]


def detected(image, least=0.6, overlap=0.3):
    """Bilinear resizing between pixels' centres, windows' means, and greedy suppression."""
    x = image / 255
    for axis, size in enumerate(image.shape[:2]):
        centres = (np.arange(64) + 0.5) * size / 64 - 0.5
        x = np.apply_along_axis(partial(np.interp, centres, np.arange(size)), axis, x)
    windows = np.ndindex(13, 13, 3)
    found = [(x[4 * i :, 4 * j :, c][:16, :16].mean(), 4 * i, 4 * j, c) for i, j, c in windows]
    kept = []
    for score, top, left, colour in sorted(found, reverse=True):
        rivals = [(abs(top - i), abs(left - j)) for _, i, j, c in kept if c == colour]
        shared = [max(16 - i, 0) * max(16 - j, 0) for i, j in rivals]
        if score > least and all(area / (512 - area) <= overlap for area in shared):
            kept.append((score, top, left, colour))
    scores, tops, lefts, labels = np.reshape(kept, (-1, 4)).T
    boxes = np.stack([tops, lefts, tops + 16, lefts + 16], 1) / 64 * (image.shape[:2] * 2)
    return boxes, scores, labels


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_detection(route, tmp_path):
    onnx.save(detection.colour_detector(), tmp_path / "detector.onnx")
    session = open_session(checked(detection.build(tmp_path / "detector.onnx")), route)
    rng, counts = np.random.default_rng(0), []
    for shape, brightest in (((9, 13, 3), 256), ((67, 3, 3), 256), ((5, 5, 3), 100)):
        image = rng.integers(0, brightest, shape, np.uint8)
        results = run_session(session, [image])
        for got, want in zip(results, detected(image), strict=True):
            np.testing.assert_allclose(got, want.astype(got.dtype), rtol=1e-5, strict=True)
        counts.append(len(results[0]))
    assert [count > 0 for count in counts] == [True, True, False]


def test_tracking():
    places, heights = run(checked(tracking.build()), tracking.noisy_waves(3))
    np.testing.assert_allclose(places, [500, 1500, 2500], atol=60)
    np.testing.assert_allclose(heights, 1, atol=0.15)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recommender", "distinct items for 16384 candidates"),
        ("detection", "blue at [300, 400, 420, 560], scoring 0.80"),
        ("mesh", "Welded 24 corners into 6 vertices"),
        ("voxels", "Thinned 100000 points to"),
        ("tracking", "Found 5 peaks"),
        ("planes", "green: (1080, 1920), mean 128"),
    ],
)
def test_each_example_runs_as_a_program(name, text, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, f"onnx_ferry.models.{name}")
    runpy.run_module(f"onnx_ferry.models.{name}", run_name="__main__")
    assert text in capsys.readouterr().out
