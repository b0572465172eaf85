"""Users' text, made safe to show."""

import csv
import io
from collections.abc import Iterable


def printable(text: str) -> str:
    """One line with every control character spelled out, so that text cannot steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def natural_number(text: str | None) -> int | None:
    """The value of plain digits that fit an int64."""
    return int(text) if text and len(text) < 19 and text.isascii() and text.isdigit() else None


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: max(limit - 3, 0)] + "...")[:limit]


def listed(names: Iterable[str], most: int = 10) -> str:
    """Each name once, and of too many the first."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most} more" if distinct[most:] else "")


def decimal(value: float, places: int) -> str:
    """Without trailing zeros or an exponent."""
    return f"{value:.{places}f}".rstrip("0").rstrip(".")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """No spreadsheet runs any of its cells as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
