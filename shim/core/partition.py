"""Everything that the core knows, wired together."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np

from shim.config.spec import QueueConfiguration
from shim.core.gangs.gang import group_of, topology_group_of
from shim.core.lifecycle import Lifecycle
from shim.core.plugins.framework import Confinement, Framework, Placement
from shim.core.plugins.plugin import Context
from shim.core.preemption.budgets import Budgets
from shim.core.preemption.departures import TerminatingPods
from shim.core.queueing.backlog import Backlog
from shim.core.queueing.order import INT32_MAX
from shim.core.state.accounts import awaits_a_start, headroom, name_device_quota, over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.event_log import EventLog
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node, NodeTable
from shim.core.state.outbox import Outbox
from shim.core.state.queue_tree import QueueTree
from shim.core.state.reservations import Holds
from shim.core.state.transaction import Transaction
from shim.util.timers import Timers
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

    def __init__(self, rm_id: str, document: QueueConfiguration, options: Options, now: float) -> None:
        self.rm_id = rm_id
        self.document = document
        self.timers = Timers(now)
        self.events = EventLog(self.timers)
        self.outbox = Outbox()
        self.hints = RequeueHints()
        self.nodes = NodeTable(self.hints)
        self.asks: dict[str, Ask] = {}
        self.queues = QueueTree(document.partition, self.timers, self.events)
        self.backlog = Backlog(self._class_key)
        self.departures = TerminatingPods()
        self.transaction = Transaction(self.nodes, self.hints, self.departures, self.backlog.usage_changed)
        self.framework = Framework(
            Context(
                self.nodes,
                self.hints,
                self.timers,
                self.outbox,
                options,
                self.backlog.reclassify,
                self.transaction.recharge,
            )
        )
        self.apps = Lifecycle(self.queues, self.backlog, self.hints, self.timers, self.events, self.outbox)
        self.holds = Holds(self.transaction, self.framework)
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
        return {**self.nodes.capacity, **self.framework.devices.capacity()}

    def configure(self, document: QueueConfiguration) -> None:
        self.document = document
        self.qualified_name = f"[{self.rm_id}]{self.name}"
        self.queues.configure(document.partition)
        self.nodes.set_weights(document.partition.resource_weights)
        self.framework.fullest_first = document.partition.node_sort == "binpacking"
        self.backlog.reconsider(self.queues.root)

    def find(
        self, app: Application, ask: Ask, within: Confinement | None = None, *, pack: bool = False
    ) -> Placement | Diagnosis:
        """Where the ask would go now, under its quotas and every rule, or why nowhere. Changes nothing."""
        if cause := over_quota(app, ask.resources):
            return Diagnosis(cause)
        found = self.framework.find(ask, headroom(app), within, pack=pack)
        return name_device_quota(app, found) if isinstance(found, Diagnosis) else found

    def add_ask(self, ask: Ask, node: Node | None, grants: Grants) -> None:
        self.asks[ask.key] = ask
        self.framework.track(ask)
        if ask.app:
            ask.app.asks[ask.key] = ask
            self.apps.asked(ask.app)
        if node:
            self.transaction.allocate(ask, node, grants)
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
            self.transaction.deallocate(ask)
        elif ask.app and ask in self.backlog.class_of:
            self.backlog.remove(ask.app, ask)
        self.framework.untrack(ask)
        del self.asks[ask.key]
        if ask.app:
            del ask.app.asks[ask.key]

    def set_urgent(self, ask: Ask, urgent: bool) -> None:
        if ask.urgent != urgent:
            ask.urgent = urgent
            self.backlog.reclassify(ask)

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

    def _class_key(self, app: Application, ask: Ask) -> Hashable:
        if app.gang and app.gang.waiting:
            return app
        if app.stock_gang and ask.task_group:
            return ask.key, ask.urgent
        hold = self.holds.by_holder.get(ask.key)
        # Room that is kept for a pod, or for its gang, sets it apart from its likes.
        apart = ask.urgent, group_of(ask) or topology_group_of(ask), hold if hold and hold.ready else None, ask.stand_in
        rights = (app.queue, app.user, app.group, awaits_a_start(app), ask.may_preempt, ask.priority)
        return (*rights, apart, self.framework.signature(ask))


def _lowest_priority(node: Node) -> int:
    return min((ask.priority for ask in node.asks.values() if ask.app), default=INT32_MAX)
