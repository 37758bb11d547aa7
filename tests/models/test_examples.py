import runpy
import sys

import numpy as np
import onnx
import pytest

from onnx_ferry.models import mesh, planes, recommender, tracking, voxels
from tests.support.running import SESSION_ROUTES, assert_identical, run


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


def test_tracking():
    places, heights = run(checked(tracking.build()), tracking.noisy_waves(3))
    np.testing.assert_allclose(places, [500, 1500, 2500], atol=60)
    np.testing.assert_allclose(heights, 1, atol=0.15)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recommender", "distinct items for 16384 candidates"),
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
