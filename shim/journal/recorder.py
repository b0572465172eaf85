"""A cache and a core that write down each input before they take it."""

import secrets
from collections.abc import Callable

from shim import __version__
from shim.cache.actions import Actions
from shim.cache.cache import Cache
from shim.cache.decisions import Decisions
from shim.cache.machines import Transition
from shim.cache.mirror import Mirror
from shim.cache.records import Task
from shim.cache.states import TaskState
from shim.config.configmaps import Settings
from shim.core.machine import Core
from shim.dispatch.link import LinkLost
from shim.journal import records
from shim.journal.outcomes import decisions_in
from shim.journal.redaction import Redactor, redacted_options, redacted_response, redacted_settings
from shim.journal.snapshot import Snapshots
from shim.journal.writer import Writer
from shim.model.meta import KubeObject
from shim.model.wire import Request, Response
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import Options

# Shares of the journal's size. From the first a segment ends when nothing waits on a timer of the core's, and from
# the second as soon as nothing is being written.
DUE, OVERDUE = 0.25, 0.5
CALM_CHECK_SECONDS = 1.0
ROTATION = "the journal begins a new segment"

_BEING_WRITTEN = (TaskState.ALLOCATED, TaskState.REJECTED)


class Journal:
    """Makes the cache and the embedded core of a scheduler."""

    def __init__(self, writer: Writer, options: Options, clock: Callable[[], float], *, remote_core: bool) -> None:
        self.writer, self.remote_core, self._clock = writer, remote_core, clock
        key = secrets.token_bytes(32)
        self.redactor, self.snapshot_redactor = Redactor(key, options), Redactor(key, options)
        self.segments = 0
        self.now = self.read_clock()

    def read_clock(self) -> float:
        """The cache sees only `now`, so it sees what is recorded."""
        self.now = round(self._clock(), 3)
        return self.now

    def cache(self, scheduler_name: str, actions: Actions, changed: Callable[[], None]) -> Cache:
        return _Cache(self, scheduler_name, actions, changed)

    def core(self, request: si_pb2.RegisterResourceManagerRequest, registration: str, now: float) -> Core:
        return _Core(self, request, registration, now)


class _Cache(Cache):
    def __init__(self, journal: Journal, scheduler_name: str, actions: Actions, changed: Callable[[], None]) -> None:
        super().__init__(scheduler_name, actions, changed, lambda: journal.now, _Mirror(journal, changed))
        self._journal, self._add, self._scheduler_name = journal, journal.writer.add, scheduler_name
        self.decisions = _Decisions(journal, self, actions)
        self.standing_by = True
        self.shared.observers.append(self._moved)
        self._snapshots = Snapshots(self, journal.snapshot_redactor)
        self._being_written = 0
        self._next_calm_check = 0.0
        self._begin_segment()

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        journal = self._journal
        encoded = journal.redactor.encode(current) if current and not journal.writer.failure else records.GONE
        self._add(records.Seen(journal.read_clock(), "watch", kind, key, encoded))
        super().watched(kind, key, current)
        self._snapshots.watched(kind, key, current)

    def configure(self, settings: Settings) -> None:
        self._add(records.Configured(self._journal.read_clock(), redacted_settings(settings)))
        super().configure(settings)

    def registration(self, options: Options) -> si_pb2.RegisterResourceManagerRequest:
        self._add(records.Registering(self._journal.read_clock(), redacted_options(options)))
        return super().registration(options)

    def registered(self, registration: str) -> None:
        self._add(records.Registered(self._journal.read_clock(), registration))
        super().registered(registration)

    def core_lost(self, cause: str) -> None:
        self._add(records.Lost(self._journal.read_clock(), cause))
        super().core_lost(cause)

    def lead(self) -> None:
        self._add(records.Led(self._journal.read_clock()))
        super().lead()

    def idle_time(self) -> float | None:
        self._journal.read_clock()
        return super().idle_time()

    def differences(self) -> list[Request]:
        """Raises LinkLost where a segment ends, as each segment has a core of its own."""
        now = self._journal.read_clock()
        if self._may_rotate(now):
            self.core_lost(ROTATION)
            self._add(records.Afresh(now, ROTATION))
            self.start_afresh(ROTATION)
            self._begin_segment()
            raise LinkLost(ROTATION)
        self._add(sent := records.Sent(now))
        requests = super().differences()
        cuts = tuple(len(each.objects) for each in requests if isinstance(each, sync_pb2.SyncRequest) and each.objects)
        sent.cuts = cuts if len(cuts) > 1 else ()
        return requests

    def receive(self, response: Response) -> None:
        if not self.shared.registration:
            return  # from the core of the segment before
        received = records.Received(self._journal.read_clock(), records.STREAM_OF[type(response)])
        kept = response
        if self._journal.remote_core:
            kept = redacted_response(response)
            received.message = kept.SerializeToString()
        for record in (received, *decisions_in(kept, self)):
            self._add(record)
        super().receive(response)

    def _moved(self, transition: Transition) -> None:
        self._add(records.Moved(transition.kind, transition.name, transition.event))
        if transition.kind == "task":
            self._being_written += (transition.target in _BEING_WRITTEN) - (transition.source in _BEING_WRITTEN)

    def _may_rotate(self, now: float) -> bool:
        fill = self._journal.writer.fill
        if fill < DUE or self._being_written or not (self.synced or self.standing_by):
            return False
        if fill >= OVERDUE:
            return True
        if now < self._next_calm_check:
            return False
        self._next_calm_check = now + CALM_CHECK_SECONDS
        return not any(map(_waits_on_a_timer, self.tasks.by_uid.values()))

    def _begin_segment(self) -> None:
        journal = self._journal
        journal.segments += 1
        header = records.Header(
            format=records.FORMAT,
            time=journal.now,
            release=__version__,
            scheduler_name=self._scheduler_name,
            core="remote" if journal.remote_core else "embedded",
        )
        journal.writer.begin(self._snapshots.take(header))


def _waits_on_a_timer(task: Task) -> bool:
    """A new core would start the clock of its gang, or of the room that is kept for it, all over."""
    return not task.node and bool(task.nominated or task.facts.task_group)


class _Mirror(Mirror):
    def __init__(self, journal: Journal, changed: Callable[[], None]) -> None:
        super().__init__(changed)
        self._journal, self._add = journal, journal.writer.add

    def replied(self, kind: str, current: KubeObject) -> None:
        encoded = self._journal.redactor.encode(current)
        self._add(records.Seen(self._journal.read_clock(), "reply", kind, current.metadata.key, encoded))
        super().replied(kind, current)

    def created(self, kind: str, current: KubeObject) -> None:
        encoded = self._journal.redactor.encode(current)
        self._add(records.Seen(self._journal.read_clock(), "create", kind, current.metadata.key, encoded))
        super().created(kind, current)

    def missed(self, kind: str, key: str) -> None:
        self._add(records.Seen(self._journal.read_clock(), "miss", kind, key))
        super().missed(kind, key)


class _Decisions(Decisions):
    def __init__(self, journal: Journal, cache: Cache, actions: Actions) -> None:
        super().__init__(cache.shared, actions, cache.nodes, cache.tasks)
        self._add, self._now = journal.writer.add, journal.read_clock

    def settle(self, task: Task) -> None:
        self._add(records.Settled(self._now(), task.uid))
        super().settle(task)

    def bound(self, task: Task) -> None:
        self._add(records.Bound(self._now(), task.uid))
        super().bound(task)

    def not_bound(self, task: Task, cause: str, *, stale: bool) -> None:
        self._add(records.NotBound(self._now(), task.uid, cause, stale))
        super().not_bound(task, cause, stale=stale)

    def victims_stay(self, refused: list[Task], dropped: list[Task]) -> None:
        self._add(records.VictimsStay(self._now(), [task.uid for task in refused], [task.uid for task in dropped]))
        super().victims_stay(refused, dropped)


class _Core(Core):
    def __init__(
        self, journal: Journal, request: si_pb2.RegisterResourceManagerRequest, registration: str, now: float
    ) -> None:
        super().__init__(request, registration, now)
        self._journal, self._segment = journal, journal.segments
        self._add(records.CoreStarted(now, registration))

    def receive(self, request: Request, now: float) -> None:
        applied = records.CoreApplied(now)
        if isinstance(request, si_pb2.ApplicationRequest) and self.partition.queues.spec.group_resolver == "os":
            applied.groups = tuple(tuple(new.ugi.groups) for new in request.new)
        self._add(applied)
        super().receive(request, now)

    def run(self, now: float, steps: int) -> bool:
        self._add(records.CoreRan(now, steps))
        return super().run(now, steps)

    def take(self) -> list[Response]:
        if responses := super().take():
            self._add(records.CoreAnswered(self.partition.timers.now))
        return responses

    def _add(self, record: records.Record) -> None:
        if self._segment == self._journal.segments:
            self._journal.writer.add(record)
