import pytest

from onnx_ferry.ops.compiler.processor import targeting
from onnx_ferry.runtime import direct
from onnx_ferry.targets.native import costs
from tests.support.processors import IS_X86, compiled_for, runnable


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


@pytest.fixture(params=["generic", "skylake-avx512"][: 1 + IS_X86])
def other_vectors(request, monkeypatch):
    """Sessions get the kernels of a processor with narrower or wider vectors."""
    processor, bind = runnable(request.param), direct.bind_launch

    def bind_launch(node, op_type, launch):
        bind(node, op_type, compiled_for(launch, processor))

    monkeypatch.setattr(direct, "bind_launch", bind_launch)
    with targeting(processor):
        yield
