"""The core as a machine: `receive` takes requests, `run` takes time, and `take` gives what it has to say."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from shim.config.load import InvalidConfiguration, load
from shim.core.cycle import Cycle
from shim.core.intake.allocations import AllocationIntake
from shim.core.intake.applications import ApplicationIntake
from shim.core.intake.nodes import NodeIntake
from shim.core.intake.objects import apply_object
from shim.core.partition import Partition
from shim.core.reporting.ended_pods import charge_ended_pods
from shim.core.reporting.meter import Meter
from shim.core.reporting.reporter import Reporter
from shim.core.state.event_log import DEFAULT_CAPACITY
from shim.core.state.events import Scheduled, Synced, VictimStays
from shim.model.fingerprints import checksum
from shim.model.usage import Resumption
from shim.model.wire import Request, Response
from shim.util.text import natural_number
from si_proto import si_pb2, sync_pb2

MAX_EVENT_CAPACITY = 10_000_000


class Received(NamedTuple):
    request: Request
    now: float


class Ran(NamedTuple):
    steps: int
    now: float


class Taken(NamedTuple):
    """Announced only when there was something to take."""

    now: float


Input = Received | Ran | Taken


class Core:
    """One registration of one resource manager. Equal inputs give equal outputs."""

    def __init__(self, request: si_pb2.RegisterResourceManagerRequest, registration: str, now: float) -> None:
        """Raises ValueError if the queue configuration or an option is invalid."""
        self.request, self.registration, self.started = request, registration, now
        self.listener: Callable[[Input], None] | None = None  # hears of each input before it takes effect
        self.partition = Partition(request.rmID, load(request.config), request.options, now)
        self.cycle = Cycle(self.partition)
        self.sequence = 0  # of the last request applied
        self.decisions = 0
        self._reporter = Reporter(self.partition, request.options.report_gang_rooms)
        self.partition.bus.on(Scheduled, self._send_decisions)
        self.extra_config: dict[str, str] = {}
        self._set_extra_config(dict(request.extraConfig))
        self._allocations = AllocationIntake(self.partition)
        self._nodes = NodeIntake(self.partition, self._allocations)
        self._applications = ApplicationIntake(self.partition, self._allocations, self.cycle.gangs)
        self.synced = not request.options.hold_until_synced
        self.checksums: dict[tuple[str, str], int] = {}  # of the objects that the plugins were given, by kind and key
        self.meter: Meter | None = None  # only for a client that collects usage
        self._mid_batch = False
        self._settled = 0
        if self.synced:
            self.partition.bus.emit(Synced())

    def receive(self, request: Request, now: float) -> None:
        """Numbered requests must come in their order."""
        if self.listener:
            self.listener(Received(request, now))
        self.partition.timers.now = max(self.partition.timers.now, now)
        if request.order.sequence:
            self.sequence, self._mid_batch = request.order.sequence, request.order.more
        match request:
            case si_pb2.NodeRequest():
                self._nodes.apply(request)
            case si_pb2.ApplicationRequest():
                self._applications.apply(request)
            case si_pb2.AllocationRequest():
                self._allocations.apply(request)
            case sync_pb2.SyncRequest():
                self._sync(request)

    def run(self, now: float, steps: int) -> bool:
        """Fire the timers that are due and try about `steps` asks. True if there is more to do at once."""
        if self.listener:
            self.listener(Ran(steps, now))
        if self._mid_batch:
            return False
        partition = self.partition
        partition.timers.advance(now)
        if not self.synced:
            # A standby decides nothing, but may be held for months, so nothing must pile up.
            self.cycle.gangs.review()
            partition.hints.take()
            self._reporter.report()
            return False
        partition.backlog.set_cluster(partition.capacity())
        partition.backlog.refresh()
        while steps > 0 and self._may_decide and (cost := self.cycle.step()):
            steps -= cost
        self._reporter.report()
        return steps <= 0

    def take(self) -> list[Response]:
        for report in self.partition.outbox.gangs.values():
            report.sequence = self.sequence
        responses = self.partition.outbox.take()
        if responses and self.listener:
            self.listener(Taken(self.partition.timers.now))
        return responses

    @property
    def next_deadline(self) -> float | None:
        """When `run` next has work even if no request comes."""
        return None if self._mid_batch else self.partition.timers.next_deadline

    @property
    def _may_decide(self) -> bool:
        window = self.request.options.decision_window
        return not window or self.decisions - self._settled < window

    def _send_decisions(self, event: Scheduled) -> None:
        for ask in event.asks:
            if ask.reservation or ask.node is None:
                continue
            message = self.partition.outbox.allocate(ask, self.partition.qualified_name)
            if ask.revision:
                self.decisions += 1
                decision = message.decision
                decision.number, decision.sequence = self.decisions, self.sequence
                decision.registration, decision.revision = self.registration, ask.revision
                decision.node_uid = ask.node.facts.uid
                for name, grant in ask.grants.items():
                    decision.grants[name] = msgspec.json.encode(grant)

    def _sync(self, request: sync_pb2.SyncRequest) -> None:
        if request.HasField("configuration"):
            self._configure(request.configuration)
        for message in request.objects:
            apply_object(self.partition, message)
            if message.json:
                self.checksums[message.kind, message.key] = checksum(message.json)
            else:
                self.checksums.pop((message.kind, message.key), None)
        for key in request.refused_victims:
            self.partition.bus.emit(VictimStays(key, refused=True))
        for key in request.dropped_victims:
            self.partition.bus.emit(VictimStays(key, refused=False))
        if request.synced and not self.synced:
            self.synced = True
            if request.usage:
                self._resume_accounting(request.usage)
            self.cycle.gangs.review()
            self.partition.bus.emit(Synced())
        self._settled = max(self._settled, request.settled)

    def _resume_accounting(self, encoded: bytes) -> None:
        partition = self.partition
        try:
            checkpoint = msgspec.json.decode(encoded, type=Resumption)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            partition.outbox.refuse(f"the checkpoint of usage cannot be read: {error}")
            checkpoint = Resumption()
        self.meter = Meter(partition, checkpoint.until or partition.timers.now)
        if checkpoint.until:
            partition.recent_usage.restore(checkpoint, partition.apps.active.values())
            charge_ended_pods(partition, self.meter, checkpoint.ended)
            partition.backlog.rank_shares_again()

    def _configure(self, request: si_pb2.UpdateConfigurationRequest) -> None:
        try:
            document = load(request.config)
        except InvalidConfiguration as error:
            self.partition.outbox.refuse(f"the queue configuration is invalid, so the last good one stays: {error}")
            return
        self._set_extra_config(dict(request.extraConfig))
        if document.checksum != self.partition.document.checksum:
            self.partition.configure(document)

    def _set_extra_config(self, extra: dict[str, str]) -> None:
        self.extra_config = dict(sorted(extra.items()))
        capacity = natural_number(extra.get("event.ringBufferCapacity")) or DEFAULT_CAPACITY
        tracking = extra.get("event.trackingEnabled", "").lower() not in ("false", "f", "0")
        self.partition.events.resize(min(capacity, MAX_EVENT_CAPACITY) if tracking else 0)
