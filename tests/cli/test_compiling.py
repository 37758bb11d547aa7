import shutil
from pathlib import Path

import numpy as np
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

    np.save("x.npy", np.int32([[4, 0, 2, 0]]))
    command("run", "lookup.tosa", "x.npy", "-o", "source")
    command("run", "served/lookup", "x.npy", "-o", "compiled")
    assert Path("compiled/output_0.npy").read_bytes() == Path("source/output_0.npy").read_bytes()
    shutil.copytree("served/lookup", "bare", ignore=lambda *_: ["kernels.so"])
    for model, message in (("served/lookup/model.onnx", "give its folder"), ("bare", "no kernels")):
        assert message in command("run", model, "x.npy", "-o", "out", status=1).stderr
