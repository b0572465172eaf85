"""The one way to change the state. Inside a checkpoint, each change records how to undo it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, Protocol

from shim.core.state.asks import Ask, Grants
from shim.core.state.events import EventBus, UsageChanging
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node, NodeFacts, NodeTable
from shim.core.state.terminating import TerminatingPods
from shim.model.meta import KubeObject
from shim.model.resources import Resources, add_into


class Reader(Protocol):
    def apply(self, key: str, kind: str, current: KubeObject | None) -> None: ...


class Checkpoint:
    """The changes of a block. They are rolled back at its end, newest first, unless they are committed."""

    def __init__(self) -> None:
        self.undo_log: list[Callable[[], None]] = []
        self.committed = False

    def commit(self) -> None:
        self.committed = True


class Transaction:
    def __init__(self, nodes: NodeTable, hints: RequeueHints, terminating: TerminatingPods, bus: EventBus) -> None:
        self._nodes, self._hints, self._terminating, self._bus = nodes, hints, terminating, bus
        self._checkpoints: list[Checkpoint] = []
        self._preserved: set[object] = set()
        self._cleaned_up: set[Ask] = set()
        self.dry = False

    @contextmanager
    def checkpoint(self) -> Iterator[Checkpoint]:
        """Checkpoints nest. One that is rolled back requeues nobody."""
        checkpoint = Checkpoint()
        announced = self._hints.take()
        self._checkpoints.append(checkpoint)
        try:
            yield checkpoint
        finally:
            self._checkpoints.pop()
            if not checkpoint.committed:
                for action in reversed(checkpoint.undo_log):
                    action()
                self._hints.take()
            elif self._checkpoints:
                self._checkpoints[-1].undo_log += checkpoint.undo_log
            self._hints.put_back(announced)

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """A checkpoint that is always rolled back, and whose events no live handler hears. The block must not yield."""
        with self.checkpoint():
            self.assign(self, dry=True, _preserved=set())
            self.replace(self._bus, EventBus())
            yield

    def allocate(self, ask: Ask, node: Node, grants: Grants) -> None:
        self._allocate(ask, node, grants)
        if self._checkpoints:
            self.on_undo(partial(self._deallocate, ask))

    def deallocate(self, ask: Ask) -> None:
        assert ask.node
        if self.dry:  # or a query would change the order in which the live core meets the node's pods
            self.on_undo(partial(_reorder, ask.node, tuple(ask.node.asks)))
        self.on_undo(partial(self._allocate, ask, ask.node, ask.grants))
        self._deallocate(ask)

    def evict(self, ask: Ask) -> None:
        """Only for a checkpoint that is rolled back: the pod is gone, and controllers have cleaned up after it."""
        self.deallocate(ask)
        self._set_cleaned_up(ask, True)

    def restore(self, ask: Ask, node: Node, grants: Grants) -> None:
        """Takes back `evict`, later in the same checkpoint."""
        self._set_cleaned_up(ask, False)
        self.allocate(ask, node, grants)

    def recharge(self, ask: Ask, devices: Resources) -> None:
        """Sets what a placed ask is charged for devices. The plugin that calls this also undoes it."""
        if ask.app and devices != ask.device_charge:
            for amounts, times in ((ask.device_charge, -1), (devices, 1)):
                self._charge(ask, amounts, times)
                if ask.node and not ask.reservation:
                    add_into(ask.node.devices, amounts, times)
            ask.device_charge = dict(devices)

    def track(self, ask: Ask, plugins: tuple[Any, ...]) -> None:
        """Makes the ask known to the plugins, which must know no other with its key."""
        ask.plugins = plugins
        for plugin in plugins:
            plugin.track(ask)
        if self._checkpoints:
            self.on_undo(partial(_untrack, ask))

    def untrack(self, ask: Ask) -> None:
        """Inside a checkpoint the plugins go on knowing it, as what they follow on its behalf could not be restored."""
        if not self._checkpoints:
            _untrack(ask)

    def add_node(self, name: str, capacity: Resources, facts: NodeFacts) -> Node:
        node = self._nodes.add(name, capacity, facts, {})
        self.on_undo(partial(self._nodes.remove, node))
        self._nodes.set_open(node, True)
        return node

    def describe_node(self, node: Node, facts: NodeFacts) -> None:
        self.on_undo(partial(self._nodes.describe, node, node.facts))
        self._nodes.describe(node, facts)

    def create(self, reader: Reader, created: KubeObject, kind: str) -> None:
        """No such object may exist."""
        reader.apply(created.metadata.key, kind, created)
        self.on_undo(partial(reader.apply, created.metadata.key, kind, None))

    def assign(self, target: object, **values: object) -> None:
        if self._checkpoints:
            self.on_undo(partial(_set_all, target, {name: getattr(target, name) for name in values}))
        _set_all(target, values)

    def replace(self, target: object, fresh: object) -> None:
        """The target takes on the state of another of its class, so whoever refers to it sees that one."""
        self.assign(target, **vars(fresh))

    def preserve(self, target: Any) -> None:
        """In a dry run: its fields, and the containers in them, may be changed freely. So may those of its `parts`."""
        if not self.dry or target in self._preserved:
            return
        self._preserved.add(target)
        self.on_undo(partial(self._preserved.discard, target))
        names = [each.name for each in fields(target)] if is_dataclass(target) else list(vars(target))
        self.assign(target, **{name: _own(getattr(target, name)) for name in names})
        for part in getattr(target, "parts", ()):
            self.preserve(part)

    def on_undo(self, action: Callable[[], None]) -> None:
        if self._checkpoints:
            self._checkpoints[-1].undo_log.append(action)

    def _set_cleaned_up(self, ask: Ask, gone: bool) -> None:
        # A drained pod stands for its own replacement, which may be evicted in its turn.
        if gone != (ask in self._cleaned_up):
            self._toggle_cleaned_up(ask)
            self.on_undo(partial(self._toggle_cleaned_up, ask))

    def _toggle_cleaned_up(self, ask: Ask) -> None:
        self._cleaned_up ^= {ask}
        for plugin in ask.plugins:
            plugin.set_cleaned_up(ask, ask in self._cleaned_up)

    def _allocate(self, ask: Ask, node: Node, grants: Grants) -> None:
        ask.node, ask.grants = node, grants
        self._nodes.occupy(node, ask)
        self._charge(ask, ask.resources, 1)
        for plugin in ask.plugins:
            plugin.reserve(ask, node)

    def _deallocate(self, ask: Ask) -> None:
        node = ask.node
        assert node
        for plugin in reversed(ask.plugins):
            plugin.unreserve(ask, node)
        self._charge(ask, ask.resources, -1)
        self._nodes.vacate(node, ask)
        ask.node, ask.grants = None, {}

    def _charge(self, ask: Ask, amounts: Resources, times: int) -> None:
        app = ask.app
        if app is None or not amounts:
            return
        self._bus.emit(UsageChanging(app))
        self._terminating.charged(ask, amounts, times)
        add_into(app.allocated, amounts, times)
        if ask.reservation:
            add_into(app.reserved, amounts, times)
            for queue in app.queue.lineage:
                add_into(queue.reserved, amounts, times)
        for account in app.accounts:
            add_into(account.allocated, amounts, times)
            if times < 0 and account.max:
                self._hints.announce(account)


def _reorder(node: Node, keys: tuple[str, ...]) -> None:
    node.asks = {key: node.asks[key] for key in keys}


def _untrack(ask: Ask) -> None:
    for plugin in ask.plugins:
        plugin.untrack(ask)


def _set_all(target: object, values: Mapping[str, object]) -> None:
    for name, value in values.items():
        setattr(target, name, value)


def _own(value: object) -> object:
    return copy(value) if isinstance(value, dict | list | set | deque) else value
