"""The scripts take too long for CI, and share code with the tests, where a change could break them unseen."""

import importlib
from pathlib import Path

import pytest

SCRIPTS = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if '"__main__"' in path.read_text())


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name != Path(__file__).stem])
def test_a_script_loads_and_says_how_to_run_it(name):
    assert f"python -m bench.{name}" in importlib.import_module(f"bench.{name}").__doc__
