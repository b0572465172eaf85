"""How an object with a history is named on the command line, and how its transitions are printed."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from shim.cli.flags import Format
from shim.cli.tables import Item, Table
from shim.errors import UserError

_ALIASES = {"no": "node", "po": "pod", "task": "pod", "application": "app", "resourceclaim": "claim"}
_COLUMNS = ("time", "event", "from", "to", "cause")

SubjectNamespaceFlag = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of a pod or claim.")
]


def parse_subject(text: str, namespace: str, kinds: Sequence[str] = ("node", "pod", "app")) -> tuple[str, str]:
    """The kind, and the name. A pod's name comes with its namespace."""
    word, _, name = text.partition("/")
    word = word.lower().removesuffix("s")
    kind = _ALIASES.get(word, word)
    if kind not in kinds or not name:
        *forms, last = (f"{each}/{'ID' if each == 'app' else 'NAME'}" for each in kinds)
        raise UserError(f"{text!r} is none of {', '.join(forms)} and {last}")
    return kind, f"{namespace}/{name}" if kind == "pod" and "/" not in name else name


def step_table(steps: Sequence[Item]) -> Table:
    return Table([column.upper() for column in _COLUMNS], [[step[column] for column in _COLUMNS] for step in steps])


def print_steps(steps: Sequence[Item], output: Format) -> None:
    typer.echo(json.dumps({"items": steps}, indent=2) if output is Format.JSON else step_table(steps).render())
