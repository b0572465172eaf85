"""Reads the tables in docs/reference, and holds its generated parts to the code."""

import os
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def section(page, title):
    text = (DOCS / "reference" / page).read_text()
    return re.search(rf"^#+ {re.escape(title)}\n(.*?)(?=^## |\Z)", text, flags=re.MULTILINE | re.DOTALL)[1]


def rows(page, title):
    """The cells of each row in a section, without the tables' headings."""
    lines = re.findall(r"^\|(?! ---)(.*)\|\n(?!\| ---)", section(page, title), flags=re.MULTILINE)
    assert lines, f"{page} has no table under {title}"
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def names(text):
    return re.findall(r"`([^`]+)`", text)


def listed(page, title):
    """The names in the first column."""
    return {name for first, *_ in rows(page, title) for name in names(first)}


def spans(words):
    return ", ".join(f"`{word}`" for word in words)


def table(headings, body):
    lines = (headings, ["---"] * len(headings), *body)
    return "\n".join("|" + "".join(f" {cell} |" if cell else " |" for cell in line) for line in lines)


def assert_current(path, text):
    if os.environ.get("WRITE_REFERENCE"):
        path.write_text(text)
    assert path.read_text() == text, f"{path.name} is stale: run `make reference`"


def assert_generated(page, text):
    """A page has one generated part, between two comments."""
    path = DOCS / "reference" / page
    before, after = re.split(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", path.read_text(), flags=re.DOTALL)
    assert_current(path, f"{before}\n{text}\n\n{after}")
