"""The diagrams, and their copies in the docs."""

import re

import pytest
from typer.testing import CliRunner

from shim.cache.diagrams import mermaid
from shim.cache.states import TABLES
from shim.cli.main import app
from tests.support.reference import DOCS, assert_current

PAGE = DOCS / "internals/state-machines.md"


def redrawn(page):
    """The page has one diagram for each table, in their order."""
    tables = iter(TABLES)
    text, count = re.subn(r"```mermaid\n[^`]*", lambda _: f"```mermaid\n{mermaid(next(tables))}", page)
    assert count == len(TABLES)
    return text


def test_the_docs_show_the_tables_that_run():
    assert_current(PAGE, redrawn(PAGE.read_text()))


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.kind)
@pytest.mark.parametrize(
    ("notation", "edge"),
    [("mermaid", r"(\w+) --> (\w+): (\w+)"), ("dot", r'"(\w+)" -> "(\w+)" \[label="(\w+)"\];')],
    ids=["mermaid", "dot"],
)
def test_the_command_draws_every_edge_and_no_other(table, notation, edge):
    drawn = CliRunner().invoke(app, ["fsm", table.kind, "-o", notation], catch_exceptions=False).stdout

    assert re.findall(edge, drawn) == [(source, target, event) for event, source, target in table.edges()]
