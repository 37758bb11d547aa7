import pytest

from onnx_ferry.converters.nnacl.dialect import DIALECT
from tests.converters.nnacl.cases import elementwise, layers, movement, weights

CASES = [*elementwise.CASES, *layers.CASES, *movement.CASES, *weights.CASES]


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}-")
def test_primitive_matches_numpy(case, dynamic, tmp_path):
    case.check(tmp_path, dynamic)


@pytest.mark.parametrize(
    "case",
    [*weights.integer_nodes(), *weights.integer_channel_axes()],
    ids=lambda case: f"{case.op}-",
)
def test_qdq_matches_numpy(case, tmp_path):
    case.check(tmp_path, qdq=True)


def test_every_primitive_has_a_case():
    assert {case.op for case in CASES} == set(DIALECT.rules)
