"""The reference and the product have the same surface. tests/admin/test_reference.py has the HTTP part.

What is listed must keep working, so mend a failure by adding to the reference, never by taking from it.
"""

import importlib
import pkgutil

import typer.main

import shim
import si_proto
from shim.cli.main import app
from shim.config.configmaps import READ_ELSEWHERE, SETTINGS
from tests.support.reference import listed, names, rows

MESSAGES = [f"si_proto.{each.name}" for each in pkgutil.iter_modules(si_proto.__path__) if each.name.endswith("_pb2")]


def leaves(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from ((f"{name} {inner}", leaf) for inner, leaf in leaves(command))
        else:
            yield name, command


COMMANDS = dict(leaves(typer.main.get_command(app)))


def test_commands():
    assert {name for first, _ in rows("Commands") if not first.isdigit() for name in names(first)} == set(COMMANDS)


def test_flags_with_their_commands_and_variables():
    tables = {"Flags of `run`": ["run"], "Flags of the other commands": []}
    documented = {
        (command, flag, *names(variables))
        for title, implied in tables.items()
        for flags, variables, _, _, commands in rows(title)
        for command in (*implied, *names(commands))
        for flag in names(flags)
    }
    assert documented == {
        (name, flag, *([option.envvar] if isinstance(option.envvar, str) else option.envvar or ()))
        for name, command in COMMANDS.items()
        for option in command.params
        if option.param_type_name == "option"
        for flag in (*option.opts, *option.secondary_opts)
    }


def test_settings():
    assert listed("Settings") == {*SETTINGS, *READ_ELSEWHERE}


def test_rpcs():
    files = [importlib.import_module(name).DESCRIPTOR for name in MESSAGES]
    services = [service for file in files for service in file.services_by_name.values()]
    documented = {names(service)[0]: set(names(rpcs)) for service, rpcs, _ in rows("RPCs")}
    assert documented == {service.full_name: set(service.methods_by_name) for service in services}


def test_exported_names():
    assert listed("Python") == {*MESSAGES, *(f"shim.{name}" for name in shim.__all__ if hasattr(shim, name))}
