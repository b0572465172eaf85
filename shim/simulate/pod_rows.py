"""The CSV of `ykshim simulate --pods`, with a row for each pod."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, fields

from shim.util.text import spreadsheet_text


@dataclass(slots=True)
class PodRow:
    """Times are seconds from the start of the run."""

    run: str
    namespace: str
    workload: str
    pod: str
    arrived: float
    queue: str = ""
    node: str = ""
    started: float | None = None
    ended: float | None = None
    outcome: str = "waiting"


def as_csv(rows: Iterable[PodRow]) -> str:
    columns = [column.name for column in fields(PodRow)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(getattr(row, column)) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return "" if value is None else f"{value:.3f}".rstrip("0").rstrip(".")
