"""A partition to rehearse on. It shares the nodes, the rules and the ledger, and has its own of everything else."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from functools import partial

from shim.config.spec import QueueConfiguration
from shim.core.gangs.gang import Gang, Group
from shim.core.gangs.seating import Seating
from shim.core.lifecycle import Lifecycle
from shim.core.partition import Partition
from shim.core.queueing.backlog import Backlog
from shim.core.simulation.supposing import suppose
from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.core.state.event_log import EventLog
from shim.core.state.nodes import Node
from shim.core.state.outbox import Outbox
from shim.core.state.queue_tree import QueueTree
from shim.core.state.queues import Queue
from shim.util.timers import Timers


class Stage(Partition):
    """Only for use inside a dry run, whose end gives the applications back to the live queues."""

    def __init__(self, live: Partition) -> None:
        vars(self).update(vars(live))
        self.timers, self.outbox = _Stopped(live.timers), Outbox()
        self.events = EventLog(self.timers)
        self.asks = dict(live.asks)
        self.backlog = Backlog(self._class_key)
        self.backlog.set_cluster(live.capacity())
        self.queues = QueueTree(live.document.partition, self.timers, self.events)
        self.apps = Lifecycle(self.queues, self.backlog, self.hints, self.timers, self.events, self.outbox)
        self.apps.active = dict(live.apps.active)
        self.seating = Seating(self)
        self.watcher = _GangWatcher(self.seating)
        self._borrowed: set[Application] = set()
        self._copy_queues(live.queues.root)

    def borrow(self, app: Application) -> None:
        """From now on its asks, its state and its gang may change."""
        if app not in self._borrowed:
            self._borrowed.add(app)
            owned = {name: copy(getattr(app, name)) for name in ("asks", "pending", "peak", "state_log", "state")}
            suppose(self, app, **owned, gang=app.gang and _copy_gang(app.gang))

    def enqueue(self, ask: Ask) -> None:
        """An ask of the live partition that has no node."""
        assert ask.app
        self.borrow(ask.app)
        self.backlog.add(ask.app, ask)

    def configure(self, document: QueueConfiguration) -> None:
        self.transaction.on_undo(partial(self.nodes.set_weights, self.document.partition.resource_weights))
        suppose(self, self.framework, fullest_first=self.framework.fullest_first)
        super().configure(document)

    def add_ask(self, ask: Ask, node: Node | None, grants: Grants) -> None:
        if ask.app:
            self.borrow(ask.app)
        self.transaction.on_undo(partial(self.framework.untrack, ask))
        super().add_ask(ask, node, grants)

    def remove_ask(self, ask: Ask) -> None:
        """The rules go on knowing it, as it may be a live one."""
        assert ask.app
        self.watcher.leaving(ask)
        if ask.node:
            self.transaction.deallocate(ask)
        elif ask in self.backlog.class_of:
            self.backlog.remove(ask.app, ask)
        del self.asks[ask.key], ask.app.asks[ask.key]

    def set_urgent(self, ask: Ask, urgent: bool) -> None:
        suppose(self, ask, urgent=ask.urgent)
        super().set_urgent(ask, urgent)

    def _copy_queues(self, root: Queue) -> None:
        accounts: dict[Account, Account] = {}
        self.queues.by_path = {}
        self.queues.root = self._copy_queue(root, None, accounts)
        for app in self.apps.active.values():
            copies = tuple([accounts[account] for account in app.accounts])
            suppose(self, app, queue=self.queues.by_path[app.queue.path], accounts=copies, group=app.group)

    def _copy_queue(self, queue: Queue, parent: Queue | None, accounts: dict[Account, Account]) -> Queue:
        twin = self.queues.by_path[queue.path] = copy(queue)
        vars(twin).update({name: copy(value) for name, value in vars(queue).items() if isinstance(value, dict)})
        for account in (queue.account, *queue.users.values(), *queue.groups.values()):
            accounts[account] = replace(account, allocated=dict(account.allocated), running=dict(account.running))
        twin.parent, twin.lineage = parent, (twin, *(parent.lineage if parent else ()))
        twin.account = accounts[queue.account]
        twin.users = {name: accounts[account] for name, account in queue.users.items()}
        twin.groups = {name: accounts[account] for name, account in queue.groups.items()}
        twin.children = {name: self._copy_queue(child, twin, accounts) for name, child in queue.children.items()}
        return twin


class _Stopped(Timers):
    """None of its own timers ever fires. The live ones still show, as some mark a pod that must be left alone."""

    def __init__(self, live: Timers) -> None:
        super().__init__(live.now)
        self._live = live

    def __contains__(self, name: Hashable) -> bool:
        return name in self._live


class _GangWatcher:
    """Kept room belongs to the live partition, so only gangs are followed."""

    def __init__(self, seating: Seating) -> None:
        self._seating = seating

    def entered(self, ask: Ask) -> None:
        self._seating.entered(ask)

    def leaving(self, ask: Ask) -> None:
        self._seating.left(ask)

    def regrouped(self, app: Application) -> None:
        self._seating.review_later(app)

    def gone(self, ask: Ask) -> None:
        pass

    def node_leaving(self, node: Node) -> None:
        pass


def _copy_gang(gang: Gang) -> Gang:
    return replace(
        gang, groups={name: _copy_group(group) for name, group in gang.groups.items()}, shared=set(gang.shared)
    )


def _copy_group(group: Group) -> Group:
    return replace(
        group,
        members=dict(group.members),
        stand_ins=dict(group.stand_ins),
        unready=dict(group.unready),
        counts=group.counts.copy(),
    )
