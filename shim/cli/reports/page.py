"""A page of text: a lead, then titled sections. Users' text stays text."""

from collections.abc import Iterable, Sequence

from shim.cli.output import styled
from shim.cli.tables import Item, render_table
from shim.util.text import printable

INDENT = "  "
MAX_NAMED = 5

Section = tuple[str, list[str]]


def page(lead: str, sections: Iterable[Section]) -> str:
    """Empty sections are left out."""
    parts = [styled(printable(lead), bold=True)]
    for title, lines in sections:
        if lines:
            parts.append(
                "\n".join([styled(printable(title), bold=True), *(INDENT + printable(line) for line in lines)])
            )
    return "\n\n".join(parts)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return render_table(headings, rows).split("\n") if rows else []


def history(steps: Sequence[Item]) -> str:
    columns = ("time", "event", "from", "to", "cause")
    return render_table([column.upper() for column in columns], [[step[key] for key in columns] for step in steps])


def some(names: Sequence[str], total: int = 0) -> str:
    """`total` is how many there are, if `names` has only the first."""
    more = max(0, max(total, len(names)) - MAX_NAMED)
    return ", ".join(names[:MAX_NAMED]) + (f" and {more} more" if more else "")
