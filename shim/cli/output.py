"""What `-o` means, and how commands print."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from time import sleep
from typing import Annotated, Literal, TypeVar

import typer

from shim.util.errors import UserError
from shim.util.text import printable

T = TypeVar("T")

Output = Literal["text", "wide", "json", "yaml"]

OutputFlag = Annotated[Literal["text", "json", "yaml"], typer.Option("--output", "-o", help="Output format.")]


def print_result(result: T, output: Output, as_text: Callable[[T], str]) -> None:
    """`result` is plain data, as JSON has it."""
    if output == "json":
        typer.echo(json.dumps(result, indent=2))
    elif output == "yaml":
        typer.echo(as_yaml(result), nl=False)
    else:
        typer.echo(as_text(result))


def changes(fetch: Callable[[], T], pause: float, passing: type[UserError]) -> Iterator[T]:
    """The first answer, and each that differs from the one before. It outlasts `passing` errors, and says each once."""
    items = fetch()
    before: T | str = items
    yield items
    while True:
        sleep(pause)
        try:
            items = fetch()
        except passing as error:
            if str(error) != before:
                complain(f"{error}; still watching")
            before = str(error)
        else:
            if items != before:
                yield items
            before = items


def as_yaml(result: object) -> str:
    import yaml

    # By way of JSON, so that no value comes out as a tag or an alias.
    plain = json.loads(json.dumps(result))
    return yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False)


def complain(message: str) -> None:
    typer.echo(f"ykshim: {printable(message)}", err=True)


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """Only for a terminal whose user has not set NO_COLOR."""
    if (colour or bold) and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return typer.style(text, fg=colour, bold=bold or None)
    return text
