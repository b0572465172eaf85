"""The files that the pages name, and the pages that the code names, exist. `make docs` checks the links."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_named_files_and_modules_exist(page):
    paths = re.findall(r"(?<![\w/.~-])(?:shim|tests|conf|si_proto)/[\w/.-]*\w", page.read_text())
    modules = re.findall(r"python -m ((?:shim|tests|bench)[a-z_.]*[a-z])\b(?!\.)", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [module for module in modules if not find_spec(module)] == []


def test_pages_named_in_the_code_exist():
    patterns = ("shim/**/*.py", "bench/**/*.py", "si_proto/*.proto", "conf/**/*.yaml")
    sources = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
    named = {page for source in sources for page in re.findall(r"(?<!/)docs/[\w/-]+\.md", source)}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
