"""Events against the real API server."""

import asyncio

import pytest

from shim.dispatch import events as events_module
from shim.dispatch.events import MAX_MESSAGE_LENGTH, Events
from shim.kube.client import connect
from shim.model.meta import Metadata
from tests.support.waiting import until

POD = Metadata(name="job", namespace="default", uid="job-uid")


@pytest.fixture
async def events(proxy, cluster):
    quiet = asyncio.Event()
    quiet.set()
    async with await connect(str(proxy.kubeconfig)) as client:
        events = Events(client, "yunikorn", quiet)
        writing = asyncio.create_task(events.run())
        yield events
        writing.cancel()


def stored(cluster):
    return cluster.list("Event", "default", fields="involvedObject.name=job")


def counts(cluster):
    return [event["count"] for event in stored(cluster)]


async def test_repeats_are_counted_into_one_event_even_after_it_has_expired(events, cluster, proxy):
    for _ in range(3):
        events.emit(POD, "Pod", "FailedScheduling", "no room", warning=True)
    await until(lambda: counts(cluster) == [3])
    events.emit(POD, "Pod", "FailedScheduling", "x" * 5000, warning=True)
    await until(lambda: counts(cluster) == [4])
    (event,) = stored(cluster)
    assert (event["type"], len(event["message"]), proxy.count("POST|PATCH")) == ("Warning", MAX_MESSAGE_LENGTH, 2)
    cluster.delete("Event", event["metadata"]["name"])
    events.emit(POD, "Pod", "FailedScheduling", "no room", warning=True)
    await until(lambda: counts(cluster) == [5])


async def test_a_repeat_during_the_first_write_makes_no_second_event(events, cluster, proxy):
    held = proxy.stall("POST .*/events")
    events.emit(POD, "Pod", "Scheduled", "once")
    await until(lambda: held.hits)
    events.emit(POD, "Pod", "Scheduled", "twice")
    events.emit(Metadata(name="other", namespace="default", uid="other"), "Pod", "Scheduled", "overtakes")
    await until(lambda: cluster.list("Event", "default", fields="involvedObject.name=other"))
    proxy.heal()
    await until(lambda: 2 in counts(cluster))
    assert (counts(cluster), proxy.count("POST")) == ([2], 2)


async def test_an_event_that_cannot_be_written_is_dropped_and_a_busy_server_is_asked_again(events, cluster, proxy):
    events.emit(Metadata(name="job", namespace="events-of-the-past", uid="x"), "Pod", "Scheduled", "lost")
    await until(lambda: events.dropped == 1)
    proxy.answer("POST .*/events", 503)
    events.emit(POD, "Pod", "Scheduled", "kept")
    await until(lambda: counts(cluster) == [1])


def test_unwritten_events_are_bounded(monkeypatch):
    monkeypatch.setattr(events_module, "MAX_UNWRITTEN", 3)
    events = Events(None, "yunikorn", asyncio.Event())
    for number in range(5):
        events.emit(POD, "Pod", f"Reason{number}", "")
    assert events.dropped == 2
