"""`ykshim fsm`."""

from typing import Annotated, Literal

import typer

from shim.cli.flags import flag


def fsm(
    machine: Annotated[
        Literal["node", "task", "application", "gang"], typer.Argument(help="The kind of object. A task is a pod.")
    ],
    output: Literal["mermaid", "dot"] = flag("mermaid", "Diagram format.", None, "--output", "-o"),
) -> None:
    """Print the state diagram of a kind of object."""
    from shim.cache import diagrams
    from shim.cache.states import TABLES

    table = next(table for table in TABLES if table.kind == machine)
    typer.echo(diagrams.dot(table) if output == "dot" else diagrams.mermaid(table), nl=False)
