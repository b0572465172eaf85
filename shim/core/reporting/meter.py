"""Measures what each application uses, until the shim collects it. No decision depends on this."""

from collections import deque
from dataclasses import dataclass, field

from shim.core.partition import Partition
from shim.core.queueing.recent_usage import ran_since
from shim.core.state.applications import Application, AppState
from shim.core.state.asks import footprint
from shim.core.state.events import AppEnded, PodEnded, ReservationChanged, Scheduled, UsageChanging
from shim.core.state.reservations import Reason, Reservation, used
from shim.model.resources import add_into
from shim.model.usage import Reading, add_scaled

# If the shim collects nothing for long, the oldest are dropped.
MAX_READINGS = 200_000

_SUMMARY_FIELDS = {"ResourceUsage": "used", "PreemptedResource": "preempted", "PlaceholderResource": "placeholder"}


@dataclass(slots=True)
class _Open:
    reading: Reading
    backfill: dict[str, int] = field(default_factory=dict)  # reserved for it, and charged to nobody


class Meter:
    def __init__(self, partition: Partition, since: float) -> None:
        """Pods that run now are charged for the time `since`."""
        self._partition, now = partition, partition.timers.now
        self._open: dict[Application, _Open] = {}
        self._backfill: dict[Reservation, dict[str, int]] = {}
        self.closed: deque[Reading] = deque(maxlen=MAX_READINGS)
        self.unacknowledged: deque[Reading] = deque(maxlen=MAX_READINGS)
        self.serial = 0
        for app in partition.apps.active.values():
            reading = self._advance(app).reading
            for size, seconds in ran_since(app, since, now):
                if size:
                    add_scaled(reading.used, size, seconds)
                    reading.since = min(reading.since, now - seconds)
        bus = partition.bus
        bus.on(UsageChanging, lambda event: self._advance(event.app))
        bus.on(Scheduled, self._note_waits)
        bus.on(PodEnded, self._note_preemption)
        bus.on(ReservationChanged, self._note_backfill)
        bus.on(AppEnded, self._note_end)

    def apps(self) -> list[Application]:
        return list(self._open)

    def close(self, app: Application) -> None:
        """Ends its present reading."""
        if app not in self._open:
            return
        entry = self._advance(app)
        reading, entry.reading = entry.reading, self._blank(app)
        if reading.used or reading.reserved or reading.waits or reading.preemptions or reading.summary:
            self.closed.append(reading)
        if not (app.allocated or entry.backfill):
            del self._open[app]

    def _blank(self, app: Application) -> Reading:
        now = self._partition.timers.now
        return Reading(app.queue.path, app.namespace, app.user, app.id, now, now)

    def _advance(self, app: Application) -> _Open:
        entry = self._open.get(app)
        if entry is None:
            entry = self._open[app] = _Open(self._blank(app))
        reading, now = entry.reading, self._partition.timers.now
        if seconds := now - reading.until:
            reading.until = now
            add_scaled(reading.used, used(app.allocated, app.reserved) if app.reserved else app.allocated, seconds)
            if app.reserved or entry.backfill:
                add_scaled(reading.reserved, app.reserved, seconds)
                add_scaled(reading.reserved, entry.backfill, seconds)
        return entry

    def _note_waits(self, event: Scheduled) -> None:
        reading = self._advance(event.group.app).reading
        reading.waits += [max(0.0, reading.until - ask.created) for ask in event.asks if not ask.placeholder]

    def _note_preemption(self, event: PodEnded) -> None:
        ask = event.ask
        if ask.preempted and ask.app and not ask.placeholder:
            reading = self._advance(ask.app).reading
            reading.preemptions += 1
            add_scaled(reading.preempted, event.size, reading.until - ask.placed_at)

    def _note_backfill(self, event: ReservationChanged) -> None:
        reservation, app = event.reservation, event.reservation.app
        if reservation.reason is not Reason.BACKFILL or app is None:
            return
        total = self._advance(app).backfill
        add_into(total, self._backfill.pop(reservation, {}), -1)
        if reservation.placeholders:
            size = self._backfill[reservation] = {}
            for ask in reservation.placeholders.values():
                add_into(size, footprint(ask))
            add_into(total, size)

    def _note_end(self, event: AppEnded) -> None:
        self._advance(event.app).reading.summary = summary(event.app, self._partition.rm_id)
        self.close(event.app)


def summary(app: Application, rm_id: str) -> str:
    """Of an ended application, as YuniKorn logs it. Its users' tools parse this."""
    started = next((time for time, state in app.state_log if state is AppState.RUNNING), None)
    fields = {
        "ApplicationID": app.id,
        "SubmissionTime": int(app.submitted * 1000),
        "StartTime": -62_135_596_800_000 if started is None else int(started * 1000),  # the zero of Go's time
        "FinishTime": int(app.state_log[-1][0] * 1000),
        "User": app.user,
        "Queue": app.queue.path,
        "State": app.state.value,
        "RmID": rm_id,
    }
    for title, wanted in _SUMMARY_FIELDS.items():
        amounts = (
            f"{instance_type}:{name}={seconds}"
            for (kind, instance_type), resources in app.history.items()
            for name, seconds in resources.items()
            if kind == wanted
        )
        fields[title] = f"TrackedResource{{{','.join(amounts)}}}"
    return f"YK_APP_SUMMARY: {{{', '.join(f'{title}: {value}' for title, value in fields.items())}}}"
