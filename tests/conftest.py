import logging

import onnxruntime
import pytest
from hypothesis import HealthCheck, settings
from onnx_ir.passes import common

from onnx_ferry.graphs.rewriting import checking, driver, scopes, transposes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile("seeded")

# Many tests provoke errors, which onnxruntime would log and queue as telemetry besides raising.
onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def _fail(record):
    pytest.fail(record.getMessage())


_FALLBACKS = logging.getLogger("onnx_ferry.fallbacks")
_FALLBACKS.addFilter(_fail)


@pytest.fixture
def fallbacks(monkeypatch):
    """The reasons for which sessions gave up speed. In any other test, that is an error."""
    reasons = []
    monkeypatch.setattr(_FALLBACKS, "filters", [lambda record: reasons.append(record.getMessage())])
    return reasons


def _is_sound(model):
    try:
        checking.check_structure(model, checking.ports_of(model))
        checking.check_types(model)
    except checking.BrokenGraphError:
        return False
    return True


def _check_after(kind):
    """Each pass must leave a sound graph, if it was given one."""
    run = kind.call

    def call(self, model):
        was_sound = model.meta["is_sound"] = model.meta.get("is_sound") or _is_sound(model)
        ports, result = checking.ports_of(model), run(self, model)
        if was_sound and result.modified:
            checking.check_structure(model, ports)
            checking.check_types(model)
        return result

    kind.call = call


_OURS = driver.Rewrites, scopes.EachGraph, transposes.CancelTransposes
for _kind in (
    *_OURS,
    common.CommonSubexpressionEliminationPass,
    common.DeduplicateInitializersPass,
):
    _check_after(_kind)
