"""The tables of docs/reference.md."""

import re
from pathlib import Path

TEXT = (Path(__file__).parents[2] / "docs/reference.md").read_text()


def rows(title):
    """The cells of each row in a section, without the tables' headings."""
    section = TEXT.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    lines = re.findall(r"^\|(?! ---)(.*)\|\n(?!\| ---)", section, flags=re.MULTILINE)
    assert lines, f"the reference has no table under {title}"
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def listed(title):
    """The names in the first column."""
    return {name for first, *_ in rows(title) for name in names(first)}
