"""The pages' links resolve, and the reference is complete."""

import re
from pathlib import Path

import pytest
import typer.main

from shim.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
COMMANDS = typer.main.get_command(app).commands


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_reference_lists_every_command():
    assert set(re.findall(r"^\| \[`(\w+)", REFERENCE, flags=re.MULTILINE)) == set(COMMANDS)


def test_the_reference_lists_every_flag_of_run_with_its_variable():
    listed = re.findall(r"^\| `(--[\w-]+)` \| `(\w+)`", REFERENCE, flags=re.MULTILINE)
    flags = COMMANDS["run"].params
    assert dict(listed) == {
        flag.opts[0]: flag.envvar if isinstance(flag.envvar, str) else flag.envvar[0] for flag in flags
    }
