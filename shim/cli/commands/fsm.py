"""`ykshim fsm`."""

from enum import StrEnum
from typing import Annotated

import typer


class Machine(StrEnum):
    NODE = "node"
    TASK = "task"
    APPLICATION = "application"


class Notation(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"


def fsm(
    machine: Annotated[Machine, typer.Argument(help="Whose state machine.")],
    output: Annotated[Notation, typer.Option("--output", "-o", help="The diagram's language.")] = Notation.MERMAID,
) -> None:
    """Print a state machine's diagram, from the table that runs."""
    from shim.cache import diagrams
    from shim.cache.states import TABLES

    table = next(table for table in TABLES if table.kind == machine)
    typer.echo(diagrams.dot(table) if output is Notation.DOT else diagrams.mermaid(table), nl=False)
