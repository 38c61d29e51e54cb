import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [page for page in sorted(DOCS.glob("*.md")) if "<!-- generated" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_parts_are_current(page):
    text = page.read_text("utf-8")
    regenerated = runpy.run_path(str(DOCS / "generate.py"))["regenerated"]
    assert regenerated(text) == text, "run: python docs/generate.py"
