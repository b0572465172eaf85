"""The `ykshim` entry point."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from shim import __version__
from shim.cli import commands
from shim.cli.help import Command, Overview
from shim.errors import UserError
from shim.model.text import printable

app = typer.Typer(
    cls=Overview,
    help="A YuniKorn-style Kubernetes batch scheduler.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
for command in app.registered_commands:
    command.cls = Command


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ykshim {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="ykshim")
    except UserError as error:
        print(f"ykshim: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
