"""One line a record, in either format."""

import json

import pytest
import structlog

from shim.util import logs


@pytest.fixture
def written(capsys):
    def write(level, *, as_json, **fields):
        logs.configure(level, as_json=as_json)
        structlog.get_logger().info("transition", **fields)
        return capsys.readouterr().err

    yield write
    structlog.reset_defaults()


def test_a_json_record_leaves_the_key_event_to_its_caller(written):
    record = json.loads(written(None, as_json=True, _event="DrainNode"))
    assert record.pop("time").endswith("Z")
    assert record == {"level": "info", "message": "transition", "event": "DrainNode"}


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize("text", ["two\nlines", "\x1b[2J", "a b\rc", "file \udcff name"])
def test_users_text_stays_text(written, as_json, text):
    assert written(None, as_json=as_json, cause=text).removesuffix("\n").isprintable()


def test_records_below_the_level_are_dropped(written):
    assert written("WARNING", as_json=False) == ""
