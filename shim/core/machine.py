"""The core as a machine: `receive` takes requests, `run` takes time, and `take` gives what it has to say."""

from shim.config.load import InvalidConfiguration, load
from shim.core.intake.allocations import AllocationIntake
from shim.core.intake.applications import ApplicationIntake
from shim.core.intake.nodes import NodeIntake
from shim.core.intake.objects import apply_object
from shim.core.partition import Partition
from shim.core.scheduler import Scheduler
from shim.core.state.event_log import DEFAULT_CAPACITY
from shim.model.likeness import checksum
from shim.model.wire import Request, Response
from shim.util.text import natural_number
from si_proto import si_pb2, sync_pb2

MAX_EVENT_CAPACITY = 10_000_000


class Core:
    """One registration of one resource manager. Equal inputs give equal outputs."""

    def __init__(self, request: si_pb2.RegisterResourceManagerRequest, registration: str, now: float) -> None:
        """Raises ValueError if the queue document or an option is invalid."""
        self.request, self.registration, self.started = request, registration, now
        self.partition = Partition(request.rmID, load(request.config), request.options, now)
        self.scheduler = Scheduler(self.partition, registration)
        self.extra_config: dict[str, str] = {}
        self._set_extra_config(dict(request.extraConfig))
        self._allocations = AllocationIntake(self.partition)
        self._nodes = NodeIntake(self.partition, self._allocations)
        self._applications = ApplicationIntake(self.partition, self._allocations)
        self.synced = not request.options.hold_until_synced
        self.checksums: dict[tuple[str, str], int] = {}  # of the objects that the rules were given, by kind and key
        self._mid_batch = False
        self._settled = 0

    def receive(self, request: Request, now: float) -> None:
        """Numbered requests must come in their order."""
        self.partition.timers.now = max(self.partition.timers.now, now)
        if request.order.sequence:
            self.scheduler.sequence, self._mid_batch = request.order.sequence, request.order.more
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
        if self._mid_batch:
            return False
        partition = self.partition
        partition.timers.advance(now)
        if not self.synced:
            self.scheduler.stand_by()
            return False
        partition.backlog.set_cluster(partition.capacity())
        while steps > 0 and self._may_decide and (cost := self.scheduler.step()):
            steps -= cost
        self.scheduler.report_waiting()
        return steps <= 0

    def take(self) -> list[Response]:
        return self.partition.outbox.take()

    @property
    def next_deadline(self) -> float | None:
        """When `run` next has work even if no request comes."""
        return None if self._mid_batch else self.partition.timers.next_deadline

    @property
    def _may_decide(self) -> bool:
        window = self.request.options.decision_window
        return not window or self.scheduler.decisions - self._settled < window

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
            self.scheduler.keeper.eviction_refused(key)
        for key in request.dropped_victims:
            self.scheduler.keeper.eviction_dropped(key)
        if request.synced and not self.synced:
            self.synced = True
            self.scheduler.recover()
        self._settled = max(self._settled, request.settled)

    def _configure(self, request: si_pb2.UpdateConfigurationRequest) -> None:
        try:
            document = load(request.config)
        except InvalidConfiguration as error:
            self.partition.outbox.refuse(f"the queue document is invalid, so the last good one stays: {error}")
            return
        self._set_extra_config(dict(request.extraConfig))
        if document.checksum != self.partition.document.checksum:
            self.scheduler.configure(document, standing_by=not self.synced)

    def _set_extra_config(self, extra: dict[str, str]) -> None:
        self.extra_config = dict(sorted(extra.items()))
        capacity = natural_number(extra.get("event.ringBufferCapacity")) or DEFAULT_CAPACITY
        tracking = extra.get("event.trackingEnabled", "").lower() not in ("false", "f", "0")
        self.partition.events.resize(min(capacity, MAX_EVENT_CAPACITY) if tracking else 0)
