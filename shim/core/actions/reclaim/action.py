"""Decides for which waiting classes victims are sought, and runs one search at a time, a little in each step."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from shim.core.actions.action import Action, Attempt
from shim.core.actions.reclaim.evictions import Evictions, PreemptionFailed
from shim.core.actions.reclaim.objections import bar_to_preemption, delay_left
from shim.core.actions.reclaim.policies import policy_for
from shim.core.actions.reclaim.quota import QuotaPreemption
from shim.core.actions.reclaim.resize import ResizePreemption
from shim.core.actions.reclaim.search import Memo, Steps, VictimSearch
from shim.core.partition import Partition
from shim.core.queueing.classes import ClassClosed, EquivalenceClass
from shim.core.queueing.order import ask_rank
from shim.core.state.asks import Ask
from shim.core.state.events import AskGone, AskLeaving, Configured, NodeLeaving, ReservationChanged
from shim.core.state.pod_groups import pod_group_of
from shim.core.state.reservations import Reason, holder_of
from shim.util.ranking import Ranking

# In pods tried. It keeps a run short while victims are sought, as no decision leaves until the run ends.
STEP_COST = 10
RETRY_SECONDS = 3.0
# Retries fall on ticks, as waking the process costs far more than a fruitless look.
TICK_SECONDS = 0.25
# Each fruitless look, and each step of a fruitless search, puts off the retries of all classes by this much.
REST_PER_LOOK = 0.005
REST_PER_STEP = 0.05


@dataclass(slots=True)
class _Running:
    eclass: EquivalenceClass
    search: VictimSearch
    steps: Steps


class Reclaim(Action):
    def __init__(self, partition: Partition) -> None:
        super().__init__(partition)
        self._evictions = Evictions(partition)
        self._evictions.subscribe()
        QuotaPreemption(partition, self._evictions)
        ResizePreemption(partition, self._evictions)
        self._memo = Memo()
        self._due: Ranking[EquivalenceClass] = Ranking()
        self._running: _Running | None = None
        self._went_last = False
        self._steps_taken = 0  # since the last search that found victims, or the last rest
        self._rested_at = 0.0
        bus = partition.bus
        bus.on(AskLeaving, self._check_holder)
        bus.on(AskGone, self._note_end)
        bus.on(ReservationChanged, self._check_reservation)
        bus.on(NodeLeaving, lambda _: self._interrupt())
        bus.on(Configured, self._reconsider_all)
        bus.on(ClassClosed, lambda event: partition.timers.cancel(_timer(event.eclass)))
        bus.on(PreemptionFailed, self._search_again)

    def run(self, attempt: Attempt) -> None:
        eclass, ask = attempt.eclass, attempt.ask
        if not (self._running and self._running.eclass is eclass):
            self._evictions.check_nodes(ask)
            if _timer(eclass) not in self.partition.timers:
                self._look_again(eclass, ask, 0.0)

    def resume(self) -> int:
        """The search and the pods in line take turns."""
        partition = self.partition
        if not (self._running or self._due) or (self._went_last and partition.backlog.next(partition.queues.root)):
            self._went_last = False
            return 0
        self._went_last = True
        if self._running is None:
            eclass = self._due.first()
            self._due.discard(eclass)
            self._begin(eclass)
        if running := self._running:
            self._steps_taken += 1
            try:
                next(running.steps)
            except StopIteration as end:
                self._finish(running, found=end.value)
        return STEP_COST

    def _may_preempt(self, eclass: EquivalenceClass, ask: Ask) -> bool:
        own = self.partition.reservations.of(ask)
        if eclass.obstacle is None or (own and own.preempting):
            return False
        return not bar_to_preemption(self.partition, ask, eclass.obstacle)

    def _look_again(self, eclass: EquivalenceClass, ask: Ask, at_the_soonest: float) -> None:
        if not self._may_preempt(eclass, ask):
            return
        make_due = partial(self._due.set, eclass, ask_rank(ask))
        if (delay := max(at_the_soonest, delay_left(self.partition, ask))) > 0:
            self.partition.timers.set(_timer(eclass), delay, make_due)
        else:
            make_due()

    def _begin(self, eclass: EquivalenceClass) -> None:
        """A class that has been requeued comes back here if it is refused again."""
        partition = self.partition
        partition.backlog.settle()
        if not (eclass.size and eclass.unschedulable):
            return
        ask = eclass.head()[1]
        due = self._may_preempt(eclass, ask) and not delay_left(partition, ask)
        policy = policy_for(partition, pod_group_of(ask)) if due else None
        if policy is None or policy.objection():
            self._rest(eclass)
            return
        reservation = partition.reservations.open(ask, Reason.PREEMPTION, partition.timers.now)
        search = VictimSearch(partition, self._memo, policy, reservation)
        self._running = _Running(eclass, search, search.run())

    def _finish(self, running: _Running, *, found: bool) -> None:
        search = running.search
        if found:
            self._running, self._steps_taken = None, 0
            victims, terminating = search.victims, search.counted_on
            search.policy.unmark_all()
            self._evictions.nominate(search.reservation, search.nodes, [*victims, *terminating])
            self._evictions.preempt_for(search.reservation, search.policy, victims)
        else:
            self._abandon(running)
            if running.eclass.size:
                self._rest(running.eclass)

    def _abandon(self, running: _Running) -> None:
        self._running, reservation = None, running.search.reservation
        running.search.abandon()
        if self.partition.reservations.by_holder.get(reservation.holder) is reservation:
            self.partition.reservations.close(reservation)

    def _interrupt(self) -> None:
        if running := self._running:
            self._abandon(running)
            self._due.set(running.eclass, ())

    def _rest(self, eclass: EquivalenceClass) -> None:
        """Retries queue up behind each other, so that they take a bounded share of the time however many wait."""
        now, ask = self.partition.timers.now, eclass.head()[1]
        self._rested_at = max(self._rested_at, now) + REST_PER_LOOK + self._steps_taken * REST_PER_STEP
        self._steps_taken = 0
        due = math.ceil(max(now + RETRY_SECONDS, self._rested_at) / TICK_SECONDS) * TICK_SECONDS
        # In a dry run nothing changes by itself, so the same search would only fail again.
        if not self.partition.transaction.dry or delay_left(self.partition, ask):
            self._look_again(eclass, ask, due - now)

    def _check_holder(self, event: AskLeaving) -> None:
        """A search cannot outlive the asks that it is for."""
        if self._running and holder_of(event.ask) == self._running.search.reservation.holder:
            self._interrupt()

    def _note_end(self, event: AskGone) -> None:
        if event.node and self.partition.framework.devices.applies_to(event.ask):
            self._memo.left.append(event.node.name)

    def _check_reservation(self, event: ReservationChanged) -> None:
        if self._running and event.reservation is self._running.search.reservation:
            self._interrupt()

    def _reconsider_all(self, _: Configured) -> None:
        """Every class is about to be tried again."""
        self._interrupt()
        for eclass in self.partition.backlog.classes.values():
            self.partition.timers.cancel(_timer(eclass))

    def _search_again(self, event: PreemptionFailed) -> None:
        backlog = self.partition.backlog
        backlog.settle()
        for eclass in filter(None, map(backlog.class_of.get, event.app.asks.values())):
            self.partition.timers.cancel(_timer(eclass))
            backlog.requeue(eclass)


def _timer(eclass: EquivalenceClass) -> Hashable:
    return ("search", eclass)
