"""Watch streams and pages are cut into objects, whatever those hold."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.kube.framing import CUT, MAX_EVENT_BYTES, EventSplitter, GarbledError, split_list

GOOD = b'{"text":"] } \\" [ \\ud83d\\ude00"}'
BAD = [b'{"deep":' + b"[" * 5000 + b'"\\ud800"' + b"]" * 5000 + b',"after":1}', b'{"half":"\\ud800","after":1}']


@given(st.lists(st.dictionaries(st.text(max_size=5), st.text(max_size=20), max_size=2), max_size=5), st.integers(1, 99))
def test_events_do_not_depend_on_where_the_stream_is_cut(objects, size):
    stream = "".join(json.dumps({"type": "ADDED", "object": item}, ensure_ascii=False) + "\n" for item in objects)
    data, splitter = stream.encode(), EventSplitter()
    events = [event for start in range(0, len(data), size) for event in splitter.feed(data[start : start + size])]
    assert [json.loads(bytes(event.object)) for event in events] == objects


@pytest.mark.parametrize("bad", BAD, ids=["deep", "surrogate"])
def test_an_object_that_cannot_even_be_skipped_spares_its_neighbours(bad):
    items = [GOOD, bad, GOOD]
    _, listed = split_list(b'{"metadata":{"resourceVersion":"1"},"items":[%s]}' % b",".join(items))
    events = EventSplitter().feed(b"".join(b'{"type":"ADDED","object":%s}\n' % item for item in items))
    for before, salvaged, after in (map(bytes, listed), (bytes(event.object) for event in events)):
        assert before == after == GOOD
        assert CUT in salvaged
        assert json.loads(salvaged)["after"] == 1


def test_an_endless_line_is_refused():
    with pytest.raises(GarbledError, match="limit of 64 MiB"):
        EventSplitter().feed(bytes(MAX_EVENT_BYTES + 1))


@pytest.mark.parametrize("reply", [b"", b"<html>", b"{}", b'{"metadata":{"resourceVersion":"1"},"items":[{"a":"'])
def test_a_reply_that_is_no_list_is_not_taken_for_an_empty_one(reply):
    with pytest.raises(GarbledError):
        split_list(reply)
