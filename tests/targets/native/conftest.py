import pytest

from onnx_ferry.targets.native import costs


@pytest.fixture(autouse=True)
def _fuse_tiny_models(request, monkeypatch):
    if "default_threshold" not in request.fixturenames:
        monkeypatch.setattr(costs, "regions_pay", lambda *_: True)


@pytest.fixture
def every_layer(request, monkeypatch):
    if "default_threshold" not in request.fixturenames:
        monkeypatch.setattr(costs, "paying_layers", lambda _, selections: selections)


@pytest.fixture
def default_threshold():
    """Leaves tiny models unfused, as users have it."""
