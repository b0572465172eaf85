"""`ykshim config check`."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from shim.cli.main import app
from shim.util.errors import UserError
from tests.support.queuedocs import queue, root, rule


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, ["config", "check", *arguments], input=stdin, catch_exceptions=False)


def test_a_valid_file(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(queue("parent: true"), encoding="utf-16")
    result = run(str(file))
    assert (result.exit_code, result.stdout) == (0, f"{file}: valid\n")


def test_errors_and_warnings_are_listed_without_colour():
    result = run("-", stdin=queue("resources: {max: {cpu: 1}},\n parnet: true"))
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "<stdin>:1: warning: queue root.a: 'cpu' has no effect here: processors are called 'vcore'",
        "<stdin>:2: error: queue root.a: unknown key 'parnet'; did you mean 'parent'?",
        "<stdin>: invalid (1 error, 1 warning)",
    ]


def test_a_document_that_cannot_load_is_valid_and_says_so():
    result = run("-", stdin=rule("name: tag"))
    assert result.exit_code == 0
    assert "valid, but the scheduler cannot load it" in result.stdout


def test_json():
    result = run("-", "-o", "json", stdin=root("queues: [{}]"))
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["valid"], printed["warnings"]) == (1, False, [])
    assert printed["errors"] == [{"line": 1, "queue": "root.", "message": "the queue has no name"}]


def test_text_from_the_file_cannot_steer_the_terminal():
    result = run("-", stdin=root('queues: [{name: "\\e]0;title\\a"}]'))
    assert result.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_an_unreadable_file_is_named(tmp_path, name):
    with pytest.raises(UserError, match=f"cannot read {tmp_path}"):
        run(str(tmp_path / name))


def test_yaml_has_the_same_data_as_json():
    as_yaml, as_json = (run("-", "-o", output, stdin=root("queues: [{}]")).stdout for output in ("yaml", "json"))
    assert yaml.safe_load(as_yaml) == json.loads(as_json)
