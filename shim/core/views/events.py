"""The recent events, as YuniKorn's batches of records."""

from itertools import islice

from shim.core.machine import Core
from shim.core.simulation.query import Record, Records
from shim.core.state.event_log import Event, EventLog
from shim.core.views.spelling import nanoseconds, omit_empty
from shim.core.views.view import encoded


def yunikorn_events(core: Core, start: int = 0, count: int = 0, or_oldest: bool = False) -> Records:
    """There are no records where `start` is not the id of an event that is still kept, unless `or_oldest` is set."""
    events = core.partition.events
    lowest, recorded = events.recorded - len(events.recent), events.recorded
    start = max(start, lowest) if or_oldest else start
    chosen = _between(events, start, min(start + count, recorded)) if lowest <= start < recorded else []
    yield {
        "InstanceUUID": core.registration,
        "LowestID": lowest,
        "HighestID": max(0, recorded - 1),
        "EventRecords": (yield from encoded(map(_record, chosen))) or None,
    }


def event_settings(core: Core) -> Records:
    yield {"tracking": bool(core.partition.events.recent.maxlen), "settings": core.extra_config}


def _between(events: EventLog, start: int, end: int) -> list[Event]:
    """Counted from the newest, where those who follow the events read."""
    return list(islice(reversed(events.recent), events.recorded - end, events.recorded - start))[::-1]


def _record(event: Event) -> Record:
    amounts = {name: omit_empty(value=amount) for name, amount in (event.resources or {}).items()}
    return omit_empty(
        type=event.type,
        objectID=event.subject,
        message=event.message,
        timestampNano=nanoseconds(event.time),
        eventChangeType=event.change,
        eventChangeDetail=event.detail,
        referenceID=event.reference,
        resource=omit_empty(resources=amounts),
    )


VIEWS = {"yunikorn.events": yunikorn_events, "event-settings": event_settings}
