"""The `ykshim` entry point."""

import gc
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated, Any

import typer

from shim import __version__
from shim.cli.command import Command, Overview
from shim.cli.commands import LISTINGS, SECTIONS
from shim.cli.output import complain
from shim.util.errors import UserError

# Imports and caches are large and long-lived, so looking for cycles at Python's usual pace costs too much.
GC_THRESHOLDS = (50_000, 20, 100)


class _Commands(Mapping[str, Any]):
    """A command is imported when it is looked up, so that none pays for the others."""

    def __init__(self) -> None:
        self._loaded: dict[str, Any] = dict.fromkeys(chain(*SECTIONS.values()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded)

    def __len__(self) -> int:
        return len(self._loaded)

    def __getitem__(self, name: str) -> Any:
        if self._loaded[name] is None:
            module = "listings" if name in LISTINGS else name
            defined = getattr(importlib.import_module(f"shim.cli.commands.{module}"), name)
            holder = typer.Typer(rich_markup_mode=None)
            if isinstance(defined, typer.Typer):
                holder.add_typer(defined, name=name)
            else:
                holder.command(cls=Command)(defined)
            self._loaded[name] = typer.main.get_group(holder).commands[name]
        return self._loaded[name]


class _Root(Overview):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)


app = typer.Typer(
    cls=_Root,
    help="A YuniKorn-style Kubernetes batch scheduler.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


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


def _import_kubernetes_in_parts() -> None:
    """These packages would load all their subpackages, in a quarter of a start's imports. We import ours by name."""
    for package in ("kubernetes", "kubernetes.aio"):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)


def main(name: str = "ykshim") -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    _import_kubernetes_in_parts()
    try:
        app(prog_name=name)
    except UserError as error:
        complain(str(error))
        sys.exit(1)


def kubectl_plugin() -> None:
    main("kubectl ykshim")
