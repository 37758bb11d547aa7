import shutil
from pathlib import Path

import onnx
import pytest


@pytest.mark.skipif(not shutil.which("cc"), reason="links a library")
def test_compile(command):
    result = command("compile", "lookup.tosa", "-o", "served/lookup")
    assert "served/lookup/kernels.so" in result.output
    assert sorted(x.name for x in Path("served/lookup").iterdir()) == ["kernels.so", "model.onnx"]
    domains = {node.domain for node in onnx.load("served/lookup/model.onnx").graph.node}
    assert any(domain.startswith("onnx_ferry.compiled.") for domain in domains)
    refusal = command("compile", "lookup.tosa", "-o", "other", "--cpu", "fast", status=1)
    assert "no processor is named 'fast'" in refusal.output
