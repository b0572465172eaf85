"""Everything that the core knows, wired together."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np

from shim.core.applications import Application
from shim.core.asks import Ask, Grants
from shim.core.columns import Column
from shim.core.events import Events
from shim.core.gangs.gang import group_of, topology_group_of
from shim.core.holds import Holds
from shim.core.ledger import Ledger
from shim.core.lifecycle import Lifecycle
from shim.core.nodes import Node, NodeTable
from shim.core.outbox import Outbox
from shim.core.placement.placer import Confinement, Placement, Placer
from shim.core.placement.rule import Context
from shim.core.preemption.budgets import Budgets
from shim.core.preemption.departures import Departures
from shim.core.queues.accounts import awaits_a_start, headroom, name_device_quota, over_quota
from shim.core.queues.backlog import Backlog
from shim.core.queues.order import INT32_MAX
from shim.core.queues.tree import QueueTree
from shim.core.verdicts import Verdict
from shim.core.wakes import Wakes
from shim.queuedoc.spec import Document
from shim.timers import Timers
from si_proto.extensions_pb2 import Options
from si_proto.si_pb2 import EventRecord


class Watcher(Protocol):
    """Follows the asks on behalf of gangs and of kept room."""

    def entered(self, ask: Ask) -> None: ...

    def leaving(self, ask: Ask) -> None:
        """It is about to be removed, perhaps only to come back as its next revision."""

    def gone(self, ask: Ask) -> None: ...

    def regrouped(self, app: Application) -> None:
        """Who counts as a member of its gang has changed, or whether the gang waits."""

    def node_leaving(self, node: Node) -> None: ...


class Partition:
    watcher: Watcher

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
        self.departures = Departures()
        self.ledger = Ledger(self.nodes, self.wakes, self.departures, self.backlog.usage_changed)
        self.placer = Placer(
            Context(
                self.nodes, self.wakes, self.timers, self.outbox, options, self.backlog.refile, self.ledger.recharge
            )
        )
        self.apps = Lifecycle(self.queues, self.backlog, self.wakes, self.timers, self.events, self.outbox)
        self.holds = Holds(self.ledger, self.placer)
        self.budgets = Budgets(honoured=not options.delete_victims)
        self.lowest_priority = Column(self.nodes, np.int64, _lowest_priority, self.nodes.occupancy)
        self.has_opted_out = Column(self.nodes, np.bool_, self._has_opted_out, self.nodes.occupancy)
        self.reports_rooms = options.report_gang_rooms
        self._arrivals = 0
        self.configure(document)

    @property
    def name(self) -> str:
        return self.document.partition.name

    def is_named(self, name: str) -> bool:
        return not name or name.lower() in (self.name.lower(), self.qualified_name.lower())

    def next_arrival(self) -> int:
        self._arrivals += 1
        return self._arrivals

    def capacity(self) -> dict[str, int]:
        return {**self.nodes.capacity, **self.placer.devices.capacity()}

    def configure(self, document: Document) -> None:
        self.document = document
        self.qualified_name = f"[{self.rm_id}]{self.name}"
        self.queues.configure(document.partition)
        self.nodes.set_weights(document.partition.resource_weights)
        self.placer.fullest_first = document.partition.node_sort == "binpacking"
        self.backlog.reconsider(self.queues.root)

    def find(
        self, app: Application, ask: Ask, within: Confinement | None = None, *, pack: bool = False
    ) -> Placement | Verdict:
        """Where the ask would go now, under its quotas and every rule, or why nowhere. Changes nothing."""
        if cause := over_quota(app, ask.resources):
            return Verdict(cause)
        found = self.placer.find(ask, headroom(app), within, pack=pack)
        return name_device_quota(app, found) if isinstance(found, Verdict) else found

    def add_ask(self, ask: Ask, node: Node | None, grants: Grants) -> None:
        self.asks[ask.key] = ask
        self.placer.track(ask)
        if ask.app:
            ask.app.asks[ask.key] = ask
            self.apps.asked(ask.app)
        if node:
            self.ledger.place(ask, node, grants)
            if not ask.stays:
                self.departures.add(ask)
        elif ask.app:
            self.backlog.add(ask.app, ask)
        self.watcher.entered(ask)

    def remove_ask(self, ask: Ask) -> None:
        self.watcher.leaving(ask)
        self.departures.discard(ask)
        if ask.node:
            self.departures.refresh(ask.node)
            self.ledger.lift(ask)
        elif ask.app and ask in self.backlog.lane_of:
            self.backlog.remove(ask.app, ask)
        self.placer.untrack(ask)
        del self.asks[ask.key]
        if ask.app:
            del ask.app.asks[ask.key]

    def set_urgent(self, ask: Ask, urgent: bool) -> None:
        if ask.urgent != urgent:
            ask.urgent = urgent
            self.backlog.refile(ask)

    def count_allocation(self, app: Application, ask: Ask, node: Node) -> None:
        """The ask has a node for real, and not in a trial."""
        ask.placed_at = self.timers.now
        app.queue.allocations += 1
        self.apps.placed(app)
        self.events.counts["allocations"] += 1
        self.events.record(EventRecord.APP, EventRecord.ADD, EventRecord.APP_ALLOC, app.id, ask.key, ask.resources)
        self.events.record(EventRecord.NODE, EventRecord.ADD, EventRecord.NODE_ALLOC, node.name, ask.key, ask.resources)

    def _has_opted_out(self, node: Node) -> bool:
        return any(ask.app and not ask.preemptible and key in self.asks for key, ask in node.asks.items())

    def _lane_key(self, app: Application, ask: Ask) -> Hashable:
        if app.gang and app.gang.waiting:
            return app
        if app.stock_gang and ask.task_group:
            return ask.key, ask.urgent
        hold = self.holds.by_holder.get(ask.key)
        # Room that is kept for a pod, or for its gang, sets it apart from its likes.
        apart = ask.urgent, group_of(ask) or topology_group_of(ask), hold if hold and hold.ready else None, ask.stand_in
        rights = (app.queue, app.user, app.group, awaits_a_start(app), ask.may_preempt, ask.priority)
        return (*rights, apart, self.placer.signature(ask))


def _lowest_priority(node: Node) -> int:
    return min((ask.priority for ask in node.asks.values() if ask.app), default=INT32_MAX)
