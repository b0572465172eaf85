"""The recent past, as YuniKorn's event records, and counts of what the core has done."""

from collections import Counter, deque

import msgspec

from shim.model.resources import Resources
from shim.util.timers import Timers
from si_proto.si_pb2 import EventRecord

DEFAULT_CAPACITY = 100_000


class Event(msgspec.Struct, frozen=True, gc=False):
    time: float
    type: EventRecord.Type.ValueType
    change: EventRecord.ChangeType.ValueType
    detail: EventRecord.ChangeDetail.ValueType
    subject: str
    reference: str
    resources: Resources | None
    message: str


class EventLog:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self.recent: deque[Event] = deque(maxlen=DEFAULT_CAPACITY)
        self.recorded = 0  # and so the id of the next event
        self.counts: Counter[str] = Counter()

    def resize(self, capacity: int) -> None:
        if capacity != self.recent.maxlen:
            self.recent = deque(self.recent, maxlen=capacity)

    def record(
        self,
        kind: EventRecord.Type.ValueType,
        change: EventRecord.ChangeType.ValueType,
        detail: EventRecord.ChangeDetail.ValueType,
        subject: str,
        reference: str = "",
        resources: Resources | None = None,
        message: str = "",
    ) -> None:
        self.recorded += 1
        self.recent.append(Event(self._timers.now, kind, change, detail, subject, reference, resources, message))
