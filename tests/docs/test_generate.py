import pytest

from docs.generate import DOCS, regenerated


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.stem)
def test_page_is_up_to_date(page):
    text = page.read_text("utf-8")
    assert text == regenerated(text), f"run: python docs/generate.py {page.stem}"
    assert text.count("<!-- generated: ") == text.count("<!-- end generated -->")


def test_only_the_text_between_markers_changes():
    page = "before\n<!-- generated: operators -->\nstale\n<!-- end generated -->\nafter\n"
    text = regenerated(page)
    assert text.startswith("before\n<!-- generated: operators -->\n## Distinct\n")
    assert text.endswith("|\n<!-- end generated -->\nafter\n")
    assert "stale" not in text
