import re

import pytest

from docs.generate import DOCS

BLOCKS = {
    f"{page.stem}-{number}": code
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), start=1
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block_runs_as_it_stands(name, tmp_path, monkeypatch):
    """The blocks hold their own assertions."""
    if "import torch" in BLOCKS[name]:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    exec(compile(BLOCKS[name], name, "exec"), {"__name__": "__main__"})
