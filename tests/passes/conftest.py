import warnings

import pytest
from onnx.backend.test.case import model, node


@pytest.fixture(scope="session")
def cases():
    """onnx's own node and model tests."""
    with warnings.catch_warnings(action="ignore"):
        return [*node.collect_testcases(), *model.collect_testcases()]
