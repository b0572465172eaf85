"""`ykshim fsm`."""

from enum import StrEnum
from typing import Annotated

import typer


class Machine(StrEnum):
    NODE = "node"
    TASK = "task"
    APPLICATION = "application"
    GANG = "gang"


class Notation(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"


def fsm(
    machine: Annotated[Machine, typer.Argument(help="The kind of object.")],
    output: Annotated[Notation, typer.Option("--output", "-o", help="Diagram format.")] = Notation.MERMAID,
) -> None:
    """Print the state diagram of a kind of object."""
    from shim.cache import diagrams
    from shim.cache.states import TABLES

    table = next(table for table in TABLES if table.kind == machine)
    typer.echo(diagrams.dot(table) if output is Notation.DOT else diagrams.mermaid(table), nl=False)
