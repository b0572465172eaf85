"""An object's transitions as text."""

from collections.abc import Sequence

from shim.cli.tables import Item, Table

_COLUMNS = ("time", "event", "from", "to", "cause")


def render(steps: Sequence[Item]) -> str:
    rows = [[step[column] for column in _COLUMNS] for step in steps]
    return Table([column.upper() for column in _COLUMNS], rows).render()
