"""Prepare: evaluate a pod group's device selectors a little at a time, so that costly ones hold nothing up."""

from shim.core.actions.action import Action, Attempt
from shim.core.partition import Partition
from shim.core.plugins.devices.allocator import PREPARATION_STEPS
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.state.asks import Ask

STEPS_PER_COST = 100
# A group keeps its turn while it is prepared, so that later pods do not take its devices. But all groups together may
# do that for only so much of the cycle's cost at a stretch, about 1.5 s, and for a tenth of the time in the long run.
MOST_IN_TURN, IN_TURN_PER_SECOND = 15_000, 1000
# Groups that were set aside go on whenever the cycle is idle, and otherwise after so many turns of others.
TURNS_BETWEEN = 100


class Prepare(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        self._aside: dict[EquivalenceClass, None] = {}
        self._left: dict[EquivalenceClass, list[Ask]] = {}  # the members that are not prepared yet
        self._turns = 0
        self._paid_until = partition.timers.now  # when the work done in turn will have been made up for
        partition.bus.on(ClassClosed, self._forget)

    def run(self, attempt: Attempt) -> None:
        self._turns += 1
        ready, cost = self._prepare(attempt)
        attempt.postponed, attempt.preparation_cost = not ready, cost
        if cost:
            now = self.partition.timers.now
            self._paid_until = max(now, self._paid_until) + cost / IN_TURN_PER_SECOND
            if self._paid_until > (latest := now + MOST_IN_TURN / IN_TURN_PER_SECOND):
                self._paid_until = latest
                if not ready:
                    self._aside[attempt.eclass] = None
                    self.partition.backlog.set_aside(attempt.eclass, aside=True)

    def resume(self) -> int:
        backlog = self.partition.backlog
        others_go_first = self._aside and backlog.next(self.partition.queues.root) and self._turns < TURNS_BETWEEN
        if others_go_first or not self._aside:
            return 0
        eclass, self._turns = next(iter(self._aside)), 0
        ready, cost = self._prepare(Attempt.of(eclass))
        if ready:
            del self._aside[eclass]
            backlog.set_aside(eclass, aside=False)
        return max(1, cost)

    def _prepare(self, attempt: Attempt) -> tuple[bool, int]:
        """Each member is prepared once, so that a large gang gets done even if the first results are evicted."""
        devices, asks = self.partition.framework.devices, self.partition.asks
        members = self._left.pop(attempt.eclass, None) or [ask for ask in attempt.group.unplaced() if ask.claims]
        before = devices.evaluator.steps
        while members:
            ask, steps = members[-1], before + PREPARATION_STEPS - devices.evaluator.steps
            if asks.get(ask.key) is ask and not devices.prepare(ask, steps):
                self._left[attempt.eclass] = members
                break
            members.pop()
        return not members, (devices.evaluator.steps - before) // STEPS_PER_COST

    def _forget(self, event: ClassClosed) -> None:
        self._left.pop(event.eclass, None)
        self._aside.pop(event.eclass, None)
