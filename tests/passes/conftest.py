import warnings

import pytest
from onnx.backend.test.case import model, node


@pytest.fixture(scope="session")
def cases():
    """onnx's own node and model tests."""
    with warnings.catch_warnings(action="ignore"):
        found = [*node.collect_testcases(), *model.collect_testcases()]
    return [case for case in found if case.model]  # The others are downloads.
