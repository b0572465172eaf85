"""`--help` is complete and readable at 80 columns."""

import importlib.metadata
import pkgutil

import pytest
import typer.main
from typer.testing import CliRunner

from shim.cli import commands
from shim.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def help_of(*command):
    return CliRunner().invoke(app, [*command, "--help"], env={"COLUMNS": "80"}).output


def test_the_overview_has_a_section_for_every_command():
    overview = help_of()
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert [name for name in {*modules, *commands.LISTINGS} - {"listings"} if f"\n  {name} " not in overview] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_cuts_no_flag_short(name):
    text = help_of(name)
    flags = [flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("-")]
    assert [flag for flag in flags if f" {flag}" not in text] == []
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    "flags", [("--queues", "a", "--queues", "b"), ("-n", "a", "--namespace=b"), ("-ojson", "-oyaml")]
)
def test_a_flag_that_takes_one_value_is_refused_when_repeated(flags):
    result = CliRunner().invoke(app, ["plan", *flags])
    assert (result.exit_code, "takes one value, but was given 2 times" in result.output) == (2, True)


def test_a_bad_choice_is_refused_in_a_plain_sentence():
    result = CliRunner().invoke(app, ["queues", "-o", "xml"])
    assert (result.exit_code, "'-o': 'xml' is not one of 'text', 'wide'" in result.output) == (2, True)


def test_the_version_is_that_of_the_installed_package():
    assert CliRunner().invoke(app, ["--version"]).output == f"ykshim {importlib.metadata.version('ykshim')}\n"
