"""The one place where a pod starts or stops counting on its node, in the rules and in its queues. Trials undo it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from shim.core.applications import Application
from shim.core.asks import Ask, Grants
from shim.core.nodes import Node, NodeTable
from shim.core.preemption.departures import Departures
from shim.core.wakes import Wakes
from shim.model.resources import Resources, add_into


class Trial:
    """Changes that are undone at the end of the block, newest first, unless they are kept."""

    def __init__(self) -> None:
        self.undo_log: list[Callable[[], None]] = []
        self.kept = False

    def keep(self) -> None:
        self.kept = True


class Ledger:
    def __init__(
        self, nodes: NodeTable, wakes: Wakes, departures: Departures, usage_changed: Callable[[Application], None]
    ) -> None:
        self._nodes, self._wakes, self._departures, self._usage_changed = nodes, wakes, departures, usage_changed
        self._trials: list[Trial] = []

    def place(self, ask: Ask, node: Node, grants: Grants) -> None:
        self._place(ask, node, grants)
        if self._trials:
            self.on_undo(partial(self._lift, ask))

    def lift(self, ask: Ask) -> None:
        assert ask.node
        self.on_undo(partial(self._place, ask, ask.node, ask.grants))
        self._lift(ask)

    def suppose_evicted(self, ask: Ask) -> None:
        """Only for a trial that will not be kept: the pod is gone, and what it held has been cleaned up."""
        self.lift(ask)
        for rule in ask.concerns:
            rule.suppose_gone(ask, True)
            self.on_undo(partial(rule.suppose_gone, ask, False))

    def suppose_back(self, ask: Ask, node: Node, grants: Grants) -> None:
        """Takes back `suppose_evicted`, later in the same trial."""
        for rule in reversed(ask.concerns):
            rule.suppose_gone(ask, False)
            self.on_undo(partial(rule.suppose_gone, ask, True))
        self.place(ask, node, grants)

    def recharge(self, ask: Ask, devices: Resources) -> None:
        if ask.app and devices != ask.device_charge:
            self._charge(ask, ask.device_charge, -1)
            self._charge(ask, devices, 1)
            ask.device_charge = dict(devices)

    def on_undo(self, action: Callable[[], None]) -> None:
        if self._trials:
            self._trials[-1].undo_log.append(action)

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Trials nest. One that is undone wakes nobody."""
        trial = Trial()
        announced = self._wakes.take()
        self._trials.append(trial)
        try:
            yield trial
        finally:
            self._trials.pop()
            if not trial.kept:
                for action in reversed(trial.undo_log):
                    action()
                self._wakes.take()
            elif self._trials:
                self._trials[-1].undo_log += trial.undo_log
            self._wakes.put_back(announced)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that takes back its own changes: no trial around it records them, and they wake nobody."""
        trials, self._trials = self._trials, []
        announced = self._wakes.take()
        try:
            yield
        finally:
            self._trials = trials
            self._wakes.take()
            self._wakes.put_back(announced)

    def _place(self, ask: Ask, node: Node, grants: Grants) -> None:
        ask.node, ask.grants = node, grants
        self._nodes.occupy(node, ask)
        self._charge(ask, ask.resources, 1)
        for rule in ask.concerns:
            rule.place(ask, node)

    def _lift(self, ask: Ask) -> None:
        node = ask.node
        assert node
        for rule in reversed(ask.concerns):
            rule.lift(ask, node)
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
                self._wakes.announce(account)
        self._usage_changed(app)
