"""The reference and the product have the same surface. tests/admin/test_reference.py has the HTTP part.

What is listed must keep working, so a change that takes something from the reference needs an upgrade step.
"""

import importlib
import pkgutil
import re
from collections import defaultdict

import typer.main

import shim
import si_proto
from shim.cli.main import app
from shim.config import properties
from shim.config.configmaps import READ_ELSEWHERE, SETTINGS
from tests.support.reference import assert_generated, listed, names, rows, section, spans, table

MESSAGES = [f"si_proto.{each.name}" for each in pkgutil.iter_modules(si_proto.__path__) if each.name.endswith("_pb2")]


def leaves(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from ((f"{name} {inner}", leaf) for inner, leaf in leaves(command))
        else:
            yield name, command


def describe(parameter, command):
    """A table row with what `--help` says of it."""
    usage, text = parameter.get_help_record(typer.Context(command))
    if parameter.param_type_name == "argument":
        usage = usage.removesuffix(" <str>").removesuffix(" <path>")
    default = re.search(r"\bdefault: \(?(.*?)\)?(;|\]$)", text.removeprefix(parameter.help))
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
    meaning = re.sub(r"(?<![`\w-])--[a-z-]+", r"`\g<0>`", parameter.help)
    return (
        spans([usage.replace("|", ",")]),
        spans(variables),
        meaning + (f" Default: {default[1]}." if default else ""),
    )


def test_commands():
    parts, first_of = [], {}
    for name, command in leaves(typer.main.get_command(app)):
        own, shared = [], defaultdict(list)
        for parameter in command.params:
            row = describe(parameter, command)
            if parameter.param_type_name == "option" and first_of.setdefault(row, name) != name:
                shared[first_of[row]].append(parameter.opts[0])
            else:
                own.append(row)
        parts += [f"## ykshim {name}", " ".join(command.help.split())]
        if any(variables for _, variables, _ in own):
            parts.append(table(("Option", "Variable", "Meaning"), own))
        elif own:
            parts.append(table(("Option", "Meaning"), [(usage, meaning) for usage, _, meaning in own]))
        if shared:
            links = {at: f"[`{at}`](#ykshim-{at.replace(' ', '-')})" for at in shared}
            parts.append(" ".join(f"Like {links[at]}, it takes {spans(flags)}." for at, flags in shared.items()))
    assert_generated("commands.md", "\n\n".join(parts))


def test_queue_properties():
    """Only their meanings are written by hand, and those name the values."""
    meanings = {names(row[0])[0]: row[-1] for row in rows("queues.md", "Properties")}
    defaults, body = properties.QueueProperties(), []
    for key, (field, parse) in properties._FIELDS.items():
        meaning, value = meanings.get(key, ""), getattr(defaults, field, None)
        valid = [word for word in names(meaning) if not properties.why_ignored(key, word)]
        default = spans(word for word in valid if parse(word) == value) or (f"`{value:g}s`" if value else "none")
        inherited = properties.inherit({key: "1"}, {})[key] == "1"
        body.append((spans([key]), default, "yes" if inherited else "no", meaning))
    assert_generated("queues.md", table(("Property", "Default", "Inherited", "Meaning"), body))
    assert [key for key, *_, meaning in body if not meaning] == [], "write their meanings in queues.md"


def test_settings():
    of_webhook = {f"admissionController.{key}" for key in listed("webhook.md", "Settings")}
    assert listed("queues.md", "Settings") | of_webhook == {*SETTINGS, *READ_ELSEWHERE}


def test_rpcs():
    files = [importlib.import_module(name).DESCRIPTOR for name in MESSAGES]
    services = [service for file in files for service in file.services_by_name.values()]
    documented = {names(service)[0]: set(names(rpcs)) for service, rpcs in rows("grpc.md", "gRPC API")}
    assert documented == {service.full_name: set(service.methods_by_name) for service in services}


def test_exported_names():
    documented = {name for name in names(section("compatibility.md", "Python")) if "." in name}
    assert documented == {*MESSAGES, *(f"shim.{name}" for name in shim.__all__ if hasattr(shim, name))}
