import numpy as np
import pytest

from onnx_ferry.models import alignment
from tests.support.pytorch import torch
from tests.support.running import open_session, run_session


@pytest.fixture(scope="module")
def model():
    return alignment.build()


@pytest.mark.parametrize("route", ["portable", "direct"])
def test_it_finds_the_motion(model, route):
    rng, session = np.random.default_rng(0), open_session(model, route)
    for pairs, points in [(9, 40), (1, 3)]:  # Three points lie in a plane, which a mirror fits too.
        source, shift = rng.standard_normal((pairs, points, 3)), rng.standard_normal((pairs, 3))
        turn = np.linalg.qr(rng.standard_normal((pairs, 3, 3))).Q
        turn *= np.linalg.det(turn)[:, None, None]
        target = source @ turn.swapaxes(1, 2) + shift[:, None]
        found = run_session(session, [np.float32(source), np.float32(target)])
        np.testing.assert_allclose(found[0], turn, atol=1e-5)
        np.testing.assert_allclose(found[1], shift, atol=1e-5)


def test_a_mirror_image_gets_pytorchs_rotation(model):
    source = np.random.default_rng(0).standard_normal((4, 9, 3), np.float32) * np.float32([3, 2, 1])
    clouds = [source, source * np.float32([1, -1, 1])]
    rotation, _ = run_session(open_session(model), clouds)
    np.testing.assert_allclose(np.linalg.det(rotation), 1, atol=1e-5)
    np.testing.assert_allclose(
        rotation, alignment.kabsch()(*map(torch.tensor, clouds))[0], atol=1e-5
    )


def test_it_runs_as_a_program(model, capsys, monkeypatch):
    monkeypatch.setattr(alignment, "build", lambda: model)
    alignment.main()
    words, error = capsys.readouterr().out.rsplit(maxsplit=1)
    assert words == "Aligned 1000 pairs of clouds to within"
    assert float(error) < 1e-4
