"""Files that an earlier release saved still give their recorded answers."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from onnx_ferry.graphs.files.protos import all_nodes
from onnx_ferry.graphs.operator import DOMAIN, operator_name
from onnx_ferry.ops import OPERATORS
from onnx_ferry.runtime import pyop
from tests.support.running import SESSION_ROUTES, assert_identical, run

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/model.onnx"))
KEEP_BODIES = ("integer_", "spelled_", "whole_")
each_model = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def recorded(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.npy")))
    return [np.load(folder / f"{kind}_{index}.npy") for index in range(count)]


def check(folder, model, route):
    assert_identical(
        run(model, *recorded(folder, "input"), route=route), recorded(folder, "output")
    )


def our_operators(model):
    return {
        operator_name(node.op_type) for node in all_nodes(model.graph.node) if node.domain == DOMAIN
    }


@each_model
@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_as_saved(folder, route, monkeypatch):
    monkeypatch.setattr(pyop, "BREAK_EVEN", dict.fromkeys(pyop.BREAK_EVEN, 0))  # These are small.
    model = onnx.load(folder / "model.onnx")
    if route != "portable" and not folder.name.startswith(KEEP_BODIES):
        left = our_operators(ferry.bind(model, route))
        assert not (left & pyop.BREAK_EVEN.keys() if route == "pyop" else left)
    check(folder, model, route)


@each_model
@pytest.mark.parametrize("bodies", ["saved", "rebuilt"])
def test_lowered(folder, bodies):
    model = onnx.load(folder / "model.onnx")
    if bodies == "rebuilt":
        del model.functions[:]
    lowered = ferry.lower(model)
    assert not our_operators(lowered)
    check(folder, lowered, "portable")


@each_model
def test_optimize_gives_each_body_a_name_of_its_own(folder):
    model = ferry.optimize(folder / "model.onnx")
    assert len({function.name for function in model.functions}) == len(model.functions) > 0
    assert not any(node.overload for node in all_nodes(model.graph.node))
    check(folder, model, "portable")


def test_every_operator_is_in_a_saved_model():
    models = (onnx.load(folder / "model.onnx") for folder in FOLDERS)
    assert set().union(*map(our_operators, models)) == set(OPERATORS)
