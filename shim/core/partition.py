"""Everything that the core knows, wired together."""

from collections.abc import Hashable

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.events import Events
from shim.core.ledger import Ledger
from shim.core.lifecycle import Lifecycle
from shim.core.nodes import Mask, Node, NodeTable
from shim.core.outbox import Outbox
from shim.core.placement.placer import Placement, Placer
from shim.core.placement.rule import Context
from shim.core.queues.accounts import awaits_a_start, headroom, name_device_quota, over_quota
from shim.core.queues.backlog import Backlog
from shim.core.queues.tree import QueueTree
from shim.core.verdicts import Cause, Verdict
from shim.core.wakes import Wakes
from shim.queuedoc.spec import Document
from shim.timers import Timers
from si_proto.extensions_pb2 import Options
from si_proto.si_pb2 import EventRecord


class Partition:
    def __init__(self, rm_id: str, document: Document, options: Options, now: float) -> None:
        self.rm_id = rm_id
        self.document = document
        self.timers = Timers(now)
        self.events = Events(self.timers)
        self.outbox = Outbox()
        self.wakes = Wakes()
        self.nodes = NodeTable(self.wakes)
        self.asks: dict[str, Ask] = {}
        self.queues = QueueTree(document.partition, self.timers, self.events)
        self.backlog = Backlog(self._lane_key)
        self.ledger = Ledger(self.nodes, self.wakes, self.backlog.usage_changed)
        self.placer = Placer(
            Context(
                self.nodes, self.wakes, self.timers, self.outbox, options, self.backlog.refile, self.ledger.recharge
            )
        )
        self.apps = Lifecycle(self.queues, self.backlog, self.wakes, self.timers, self.events, self.outbox)
        self._arrivals = 0
        self.configure(document)

    @property
    def name(self) -> str:
        return self.document.partition.name

    @property
    def qualified_name(self) -> str:
        return f"[{self.rm_id}]{self.name}"

    def is_named(self, name: str) -> bool:
        return name.lower() in ("", self.name.lower(), self.qualified_name.lower())

    def next_arrival(self) -> int:
        self._arrivals += 1
        return self._arrivals

    def capacity(self) -> dict[str, int]:
        return {**self.nodes.capacity, **self.placer.devices.capacity()}

    def configure(self, document: Document) -> None:
        self.document = document
        self.queues.configure(document.partition)
        self.nodes.set_weights(document.partition.resource_weights)
        self.placer.fullest_first = document.partition.node_sort == "binpacking"
        self.backlog.reconsider_all()

    def find(self, app: Application, ask: Ask, within: tuple[Mask, Cause] | None = None) -> Placement | Verdict:
        """Where the ask would go now, under its quotas and every rule, or why nowhere. Changes nothing."""
        if cause := over_quota(app, ask.resources):
            return Verdict(cause)
        found = self.placer.find(ask, headroom(app), within)
        return name_device_quota(app, found) if isinstance(found, Verdict) else found

    def count_allocation(self, app: Application, ask: Ask, node: Node) -> None:
        """The ask has a node for real, and not in a trial."""
        ask.placed_at = self.timers.now
        app.queue.allocations += 1
        self.apps.placed(app)
        self.events.counts["allocations"] += 1
        self.events.record(EventRecord.APP, EventRecord.ADD, EventRecord.APP_ALLOC, app.id, ask.key, ask.resources)
        self.events.record(EventRecord.NODE, EventRecord.ADD, EventRecord.NODE_ALLOC, node.name, ask.key, ask.resources)

    def _lane_key(self, app: Application, ask: Ask) -> Hashable:
        return (app.queue, app.user, app.group, awaits_a_start(app), self.placer.signature(ask))
