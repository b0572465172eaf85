"""The one place where a pod starts or stops counting on its node, in the rules and in its queues. Trials undo it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from shim.core.preemption.departures import TerminatingPods
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, Grants
from shim.core.state.hints import RequeueHints
from shim.core.state.nodes import Node, NodeTable
from shim.model.resources import Resources, add_into


class Checkpoint:
    """Changes that are undone at the end of the block, newest first, unless they are kept."""

    def __init__(self) -> None:
        self.undo_log: list[Callable[[], None]] = []
        self.kept = False

    def keep(self) -> None:
        self.kept = True


class Transaction:
    def __init__(
        self,
        nodes: NodeTable,
        hints: RequeueHints,
        departures: TerminatingPods,
        usage_changed: Callable[[Application], None],
    ) -> None:
        self._nodes, self._hints, self._departures, self._usage_changed = nodes, hints, departures, usage_changed
        self._checkpoints: list[Checkpoint] = []

    def allocate(self, ask: Ask, node: Node, grants: Grants) -> None:
        self._allocate(ask, node, grants)
        if self._checkpoints:
            self.on_undo(partial(self._deallocate, ask))

    def deallocate(self, ask: Ask) -> None:
        assert ask.node
        self.on_undo(partial(self._allocate, ask, ask.node, ask.grants))
        self._deallocate(ask)

    def evict(self, ask: Ask) -> None:
        """Only for a trial that will not be kept: the pod is gone, and what it held has been cleaned up."""
        self.deallocate(ask)
        for plugin in ask.plugins:
            plugin.set_cleaned_up(ask, True)
            self.on_undo(partial(plugin.set_cleaned_up, ask, False))

    def restore(self, ask: Ask, node: Node, grants: Grants) -> None:
        """Takes back `evict`, later in the same trial."""
        for plugin in reversed(ask.plugins):
            plugin.set_cleaned_up(ask, False)
            self.on_undo(partial(plugin.set_cleaned_up, ask, True))
        self.allocate(ask, node, grants)

    def recharge(self, ask: Ask, devices: Resources) -> None:
        if ask.app and devices != ask.device_charge:
            self._charge(ask, ask.device_charge, -1)
            self._charge(ask, devices, 1)
            ask.device_charge = dict(devices)

    def on_undo(self, action: Callable[[], None]) -> None:
        if self._checkpoints:
            self._checkpoints[-1].undo_log.append(action)

    @contextmanager
    def checkpoint(self) -> Iterator[Checkpoint]:
        """Trials nest. One that is undone wakes nobody."""
        checkpoint = Checkpoint()
        announced = self._hints.take()
        self._checkpoints.append(checkpoint)
        try:
            yield checkpoint
        finally:
            self._checkpoints.pop()
            if not checkpoint.kept:
                for action in reversed(checkpoint.undo_log):
                    action()
                self._hints.take()
            elif self._checkpoints:
                self._checkpoints[-1].undo_log += checkpoint.undo_log
            self._hints.put_back(announced)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that takes back its own changes: no trial around it records them, and they wake nobody."""
        trials, self._checkpoints = self._checkpoints, []
        announced = self._hints.take()
        try:
            yield
        finally:
            self._checkpoints = trials
            self._hints.take()
            self._hints.put_back(announced)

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
        if app is None:
            return
        self._departures.charged(ask, amounts, times)
        add_into(app.allocated, amounts, times)
        for account in app.accounts:
            add_into(account.allocated, amounts, times)
            if times < 0 and amounts and account.max:
                self._hints.announce(account)
        self._usage_changed(app)
