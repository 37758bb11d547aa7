import pytest

from onnx_ferry.passes.fusion import regions


@pytest.fixture(autouse=True)
def _fuse_tiny_models(request, monkeypatch):
    if "default_threshold" not in request.fixturenames:
        monkeypatch.setattr(regions, "LEAST_WORK", 0)


@pytest.fixture
def default_threshold():
    """Leaves tiny models unfused, as users have it."""
