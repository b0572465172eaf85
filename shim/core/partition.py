"""Everything that the core knows, wired together."""

from collections.abc import Hashable

import numpy as np

from shim.config.spec import QueueConfiguration
from shim.core.plugins.amounts import Amounts
from shim.core.plugins.framework import Confinement, Framework, Placement
from shim.core.plugins.plugin import Context
from shim.core.plugins.topology import Domains
from shim.core.queueing.backlog import Backlog
from shim.core.queueing.needs import NeedTable
from shim.core.queueing.recent_usage import RecentUsage
from shim.core.state.accounts import awaits_a_start, headroom, name_device_quota, over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.core.state.budgets import Budgets
from shim.core.state.columns import Column
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.event_log import EventLog
from shim.core.state.events import (
    Allocated,
    AskAdded,
    AskLeaving,
    Configured,
    EventBus,
    ReservationChanged,
    SignatureChanged,
    UsageChanging,
)
from shim.core.state.hints import RequeueHints
from shim.core.state.lifecycle import Lifecycle
from shim.core.state.nodes import Node, NodeTable
from shim.core.state.outbox import Outbox
from shim.core.state.pod_groups import gang_of, subgroup_of, topology_of
from shim.core.state.queue_tree import QueueTree
from shim.core.state.queues import INT32_MAX
from shim.core.state.reservations import Reservations
from shim.core.state.runtimes import Runtimes
from shim.core.state.terminating import TerminatingPods
from shim.core.state.transaction import Transaction
from shim.model.resources import add_into
from shim.util.timers import Timers
from si_proto.extensions_pb2 import Options
from si_proto.si_pb2 import EventRecord


class Partition:
    def __init__(self, rm_id: str, document: QueueConfiguration, options: Options, now: float) -> None:
        self.rm_id = rm_id
        self.document = document
        self.timers = Timers(now)
        self.bus = EventBus()
        self.events = EventLog(self.timers)
        self.outbox = Outbox()
        self.hints = RequeueHints()
        self.nodes = NodeTable(self.hints)
        self.asks: dict[str, Ask] = {}
        self.queues = QueueTree(document.partition, self.timers, self.events)
        self.apps = Lifecycle(self.queues, self.bus, self.hints, self.timers, self.events, self.outbox)
        self.recent_usage = RecentUsage(self.queues, self.timers)
        self.terminating = TerminatingPods()
        self.transaction = Transaction(self.nodes, self.hints, self.terminating, self.bus)
        self.reservations = Reservations(self.transaction, self.terminating, self.hints, self.bus)
        self.runtimes = Runtimes()
        self.budgets = Budgets(honoured=not options.delete_victims)
        self.context = Context(self.nodes, self.hints, self.timers, self.outbox, options, self.bus, self.transaction)
        self.framework = Framework(self.context)
        self.domains = Domains(self.nodes, self.framework)
        self.amounts = Amounts(self.nodes, self.framework)
        self.backlog = self.new_backlog()
        self.lowest_priority = Column(self.nodes, np.int64, _lowest_priority, self.nodes.occupancy)
        self.latest_start = Column(self.nodes, np.float64, _latest_start, self.nodes.occupancy)
        self.arrivals = 0
        self.subscribe()
        self.configure(document)

    @property
    def name(self) -> str:
        return self.document.partition.name

    @property
    def parts(self) -> list[object]:
        """What a dry run may change, besides applications and what the transaction itself undoes."""
        return [
            self.queues,
            self.queues.root,
            self.apps,
            self.recent_usage,
            self.terminating,
            self.reservations,
            self.budgets,
        ]

    def new_backlog(self) -> Backlog:
        needs = NeedTable(self.amounts, self.reservations, self.timers)
        return Backlog(self._class_key, needs, self.runtimes, self.recent_usage, self.timers, self.bus)

    def subscribe(self) -> None:
        """Keeps the backlog in order as the state changes."""
        self.bus.on(UsageChanging, self._note_usage)
        self.bus.on(SignatureChanged, lambda event: self.backlog.reclassify(event.ask))
        self.bus.on(ReservationChanged, self._reconsider_holder)

    def is_named(self, name: str) -> bool:
        return not name or name.lower() in (self.name.lower(), self.qualified_name.lower())

    def next_arrival(self) -> int:
        self.arrivals += 1
        return self.arrivals

    def capacity(self) -> dict[str, int]:
        total = self.framework.devices.capacity()
        add_into(total, self.nodes.capacity)
        return total

    def configure(self, document: QueueConfiguration) -> None:
        for app in self.apps.active.values() if self.transaction.dry else ():
            self.transaction.preserve(app)
        weights = self.document.partition.resource_weights
        self.transaction.on_undo(lambda: self.nodes.set_weights(weights))
        self.document = document
        self.qualified_name = f"[{self.rm_id}]{self.name}"
        self.queues.configure(document.partition)
        self.nodes.set_weights(document.partition.resource_weights)
        self.transaction.assign(self.framework, fullest_first=document.partition.node_sort == "binpacking")
        self.recent_usage.configure(self.apps.active.values())
        self.backlog.reconsider(self.queues.root)
        self.bus.emit(Configured())

    def find(
        self, app: Application, ask: Ask, within: Confinement | None = None, *, pack: bool = False
    ) -> Placement | Diagnosis:
        """Where the ask would go now, under its quotas and every plugin, or why nowhere. Changes nothing."""
        if cause := over_quota(app, ask.resources):
            return Diagnosis(cause)
        found = self.framework.find(ask, headroom(app), within, pack=pack)
        return name_device_quota(app, found) if isinstance(found, Diagnosis) else found

    def add_ask(self, ask: Ask, node: Node | None, grants: Grants) -> None:
        self.asks[ask.key] = ask
        self.framework.track(ask, node)
        if app := ask.app:
            self.transaction.preserve(app)
            app.asks[ask.key] = ask
            self.apps.asked(app)
        if node:
            self.transaction.allocate(ask, node, grants)
            if not ask.stays:
                self.terminating.add(ask)
        elif app:
            self.enqueue(app, ask)
        self.bus.emit(AskAdded(ask))

    def remove_ask(self, ask: Ask, *, evicted: bool = False) -> None:
        """Only a dry run has a pod `evicted`, which also frees its claims."""
        if app := ask.app:
            self.transaction.preserve(app)
        self.bus.emit(AskLeaving(ask))
        self.terminating.discard(ask)
        if ask.node:
            self.terminating.refresh(ask.node)
            (self.transaction.evict if evicted else self.transaction.deallocate)(ask)
        elif app and ask in self.backlog.class_of:
            self.dequeue(app, ask)
        self.transaction.untrack(ask)
        del self.asks[ask.key]
        if app:
            del app.asks[ask.key]

    def enqueue(self, app: Application, ask: Ask) -> None:
        self.backlog.add(app, ask)
        _count_pending(app, ask, 1)

    def dequeue(self, app: Application, ask: Ask) -> None:
        self.backlog.remove(app, ask)
        _count_pending(app, ask, -1)

    def set_urgent(self, ask: Ask, urgent: bool) -> None:
        if ask.urgent != urgent:
            self.transaction.assign(ask, urgent=urgent)
            self.backlog.reclassify(ask)

    def count_allocation(self, app: Application, ask: Ask, node: Node) -> None:
        """The ask has a node, and no checkpoint of an attempt will take it back."""
        app.queue.allocations += 1
        self.apps.placed(app)
        self.events.counts["allocations"] += 1
        self.events.record(EventRecord.APP, EventRecord.ADD, EventRecord.APP_ALLOC, app.id, ask.key, ask.resources)
        self.events.record(EventRecord.NODE, EventRecord.ADD, EventRecord.NODE_ALLOC, node.name, ask.key, ask.resources)
        self.bus.emit(Allocated(ask))

    def _class_key(self, app: Application, ask: Ask) -> Hashable:
        """Pending asks with equal keys get equal answers."""
        gang = gang_of(ask) if app.gangs else None
        if gang and gang.waiting:
            return gang
        if app.client_gang and ask.task_group:
            return ask.key, ask.urgent
        own = self.reservations.by_holder.get(ask.key)
        # What is reserved for a pod, or for its gang, sets it apart from its likes.
        subgroup = gang and (subgroup_of(ask) or topology_of(ask))
        apart = ask.urgent, subgroup, own if own and own.ready else None, ask.reservation
        replaces = app if self.reservations.lendable and self.reservations.awaits_replacement(app) else None
        standing = (app.queue, app.user, app.group, awaits_a_start(app), ask.may_preempt, ask.priority)
        return (*standing, apart, replaces, self.runtimes.duration(ask), ask.deadline, self.framework.signature(ask))

    def _note_usage(self, event: UsageChanging) -> None:
        self.recent_usage.update(event.app)
        self.backlog.usage_changed(event.app)

    def _reconsider_holder(self, event: ReservationChanged) -> None:
        reservation = event.reservation
        if not isinstance(reservation.holder, str):
            if reservation.ready:
                self.hints.announce(reservation.holder)
        elif ask := self.asks.get(reservation.holder):
            self.backlog.reclassify(ask)


def _count_pending(app: Application, ask: Ask, times: int) -> None:
    add_into(app.pending, ask.resources, times)
    for queue in app.queue.lineage:
        add_into(queue.pending, ask.resources, times)


def _latest_start(node: Node) -> float:
    return max(
        (ask.placed_at for ask in node.asks.values() if ask.app and ask.stays and not ask.reservation), default=0.0
    )


def _lowest_priority(node: Node) -> int:
    return min((ask.priority for ask in node.asks.values() if ask.app), default=INT32_MAX)
