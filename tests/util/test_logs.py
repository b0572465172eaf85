"""One line a record, in either format."""

import io
import json
import re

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
    logs.configure(None, as_json=False)
    structlog.reset_defaults()


def test_a_json_record_leaves_the_key_event_to_the_state_machines(written, capsys):
    written(None, as_json=True)
    logs.transition("node/n1", "DrainNode", "Healthy", "Draining", "cordoned")
    record = json.loads(capsys.readouterr().err)
    assert record.pop("time").endswith("Z")
    step = {"object": "node/n1", "event": "DrainNode", "from": "Healthy", "to": "Draining", "cause": "cordoned"}
    assert record == {"level": "info", "message": "transition", **step}


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize("text", ["word", "", 'a "b"', "two\nlines", "\x1b[2J", "file \udcff name"])
def test_a_transition_reads_like_any_other_record(written, capsys, as_json, text):
    usual = written(None, as_json=as_json, **{"object": text, "EVENT": "Go", "from": "A", "to": "B", "cause": text})
    logs.transition(text, "Go", "A", "B", text)
    timeless = [re.sub(r"[-\dT:.]+Z", "", line) for line in (usual.replace("EVENT", "event"), capsys.readouterr().err)]
    assert timeless[0] == timeless[1]


def test_batched_transitions_are_written_after_the_turn_or_before_another_record(written, monkeypatch):
    file, later = io.BytesIO(), []
    monkeypatch.setattr("sys.stderr", io.TextIOWrapper(file, write_through=True))
    logs.configure(None, as_json=False)
    with logs.batching_transitions(later.append):
        for name in ("first", "second"):
            logs.transition(name, "Go", "A", "B", "")
        assert file.getvalue() == b""
        later.pop()()
        assert (file.getvalue().count(b"\n"), later) == (2, [])
        logs.transition("third", "Go", "A", "B", "")
        structlog.get_logger().warning("fourth")
        assert re.findall(rb"third|fourth", file.getvalue()) == [b"third", b"fourth"]
        logs.transition("fifth", "Go", "A", "B", "")
    assert b"fifth" in file.getvalue()


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize("text", ["two\nlines", "\x1b[2J", "a b\rc", "file \udcff name"])
def test_users_text_stays_text(written, as_json, text):
    assert written(None, as_json=as_json, cause=text).removesuffix("\n").isprintable()


def test_records_below_the_level_are_dropped(written, capsys):
    assert written("WARNING", as_json=False) == ""
    logs.transition("node/n1", "DrainNode", "Healthy", "Draining", "cordoned")
    assert capsys.readouterr().err == ""
