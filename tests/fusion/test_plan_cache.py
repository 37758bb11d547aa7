"""A warm start reads its plan, and only the plan of the very same model."""

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler import loader
from onnx_ferry.runtime import direct, plan_cache
from tests.support.running import build, run

X = np.arange(40, dtype=np.int32)


def powers(factor):
    def function(x):
        for _ in range(6):
            x = x * factor + 1
        return x

    return build(function, X), function(X)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    run(powers(3)[0], X)  # The bridge is loaded by now, and stays so.
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "onnx-ferry"


def test_a_plan_is_reused_while_it_is_whole(cache_folder, monkeypatch):
    plans, bind = [], plan_cache.bind_nodes
    monkeypatch.setattr(plan_cache, "bind_nodes", lambda *given: plans.append(1) or bind(*given))

    def plans_after(factor):
        model, want = powers(factor)
        np.testing.assert_array_equal(run(model, X)[0], want)
        return len(plans)

    for code in kernels_of(powers(3)[0]):
        loader.object_code(code, loader.default_processor())
    assert [plans_after(3), plans_after(3), plans_after(5), plans_after(3)] == [1, 1, 2, 2]
    for entry in cache_folder.glob("plan_*"):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [plans_after(3), plans_after(3)] == [3, 3]
    for entry in cache_folder.glob("rows_*"):
        entry.unlink()
    assert plans_after(3) == 4


def kernels_of(model):
    with direct.collected() as kernels:
        ferry.bind(model)
    return kernels.values()


def test_only_its_owner_can_read_a_plan(cache_folder):
    run(powers(3)[0], X)
    (entry,) = cache_folder.glob("plan_*")
    assert entry.stat().st_mode & 0o777 == 0o600
    entry.write_bytes(b"damaged")
    entry.chmod(0o644)
    run(powers(3)[0], X)
    assert entry.stat().st_mode & 0o777 == 0o600


def test_a_variable_keeps_models_off_the_disk(cache_folder, monkeypatch):
    monkeypatch.setenv("ONNX_FERRY_NO_MODEL_CACHE", "1")
    model, want = powers(3)
    np.testing.assert_array_equal(run(model, X)[0], want)
    assert not list(cache_folder.glob("plan_*"))
