import shutil
from importlib import resources
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_ferry.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `onnx-ferry` in a folder of its own that holds lookup.tosa and dedup.ms."""
    monkeypatch.chdir(tmp_path)
    for name in ("lookup.tosa", "dedup.ms"):
        shutil.copy(resources.files("onnx_ferry.models") / name, name)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not list(Path().rglob(".onnx-ferry-*"))
        return result

    return invoke
