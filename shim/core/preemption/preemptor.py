"""Decides for which waiting classes room is sought, and runs one search at a time, a little in each step."""

import math
from dataclasses import dataclass
from functools import partial

from shim.core.attempts import Refused, seats_with
from shim.core.gangs.fitting import Fitting
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper, search_timer
from shim.core.preemption.policies import Patience, Policy
from shim.core.preemption.search import Memo, Search, Steps
from shim.core.preemption.triggers import bar_to_preemption, delay_left, evicting_policy, lacks_room
from shim.core.queueing.classes import EquivalenceClass
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.reservations import Holder, holder_of
from shim.util.ranking import Ranking

RETRY_SECONDS = 3.0
# Retries fall on ticks, as waking the process costs far more than a fruitless look.
TICK_SECONDS = 0.25
# Each fruitless look, and each step of a fruitless search, puts off the retries of all classes by this much.
REST_PER_LOOK = 0.005
REST_PER_STEP = 0.05
# After this long, a pod that younger ones have overtaken gets freed room kept for it.
STARVING_SECONDS = 30.0
MAX_STARVED = 4  # at once, as kept room stands idle


@dataclass(slots=True)
class _Running:
    eclass: EquivalenceClass
    search: Search
    steps: Steps


class Preemptor:
    def __init__(self, partition: Partition, fitting: Fitting, keeper: Keeper) -> None:
        self._partition, self._fitting, self._keeper = partition, fitting, keeper
        self._memo = Memo()
        self._due: Ranking[EquivalenceClass] = Ranking()
        self._running: _Running | None = None
        self._steps_taken = 0  # since the last search that found room, or the last rest
        self._rested_at = 0.0
        self._youngest_placed = 0

    @property
    def busy(self) -> bool:
        return bool(self._running or self._due)

    def placed(self, ask: Ask) -> None:
        self._youngest_placed = max(self._youngest_placed, ask.arrival)

    def refused(self, eclass: EquivalenceClass, ask: Ask, refusal: Refused) -> None:
        partition = self._partition
        before, eclass.obstacle = eclass.obstacle, refusal.misfit.diagnosis
        if ask.app is None or (self._running and self._running.eclass is eclass):
            return
        self._keeper.check(holder_of(ask))
        barred_before = before is None or bar_to_preemption(partition, ask.app, ask, before)
        if search_timer(eclass) not in partition.timers or (barred_before and self._may_evict(eclass, ask.app, ask)):
            self._look_again(eclass, ask.app, ask, 0.0)

    def reconsider_all(self) -> None:
        """The configuration changed. Every class is about to be tried again."""
        self.interrupt()
        for eclass in self._partition.backlog.classes.values():
            self._partition.timers.cancel(search_timer(eclass))

    def holder_changed(self, holder: Holder) -> None:
        """A search cannot outlive the asks that it is for."""
        if self._running and holder == self._running.search.hold.holder:
            self.interrupt()

    def interrupt(self) -> None:
        if running := self._running:
            self._abandon(running)
            self._due.set(running.eclass, ())

    def step(self) -> None:
        if self._running is None:
            eclass = self._due.first()
            self._due.discard(eclass)
            self._begin(eclass, evict=True)
        if running := self._running:
            self._steps_taken += 1
            try:
                next(running.steps)
            except StopIteration as end:
                self._finish(running, found=end.value)

    def _may_evict(self, eclass: EquivalenceClass, app: Application, ask: Ask) -> bool:
        return eclass.obstacle is not None and not bar_to_preemption(self._partition, app, ask, eclass.obstacle)

    def _look_again(self, eclass: EquivalenceClass, app: Application, ask: Ask, at_the_soonest: float) -> None:
        partition = self._partition
        hold = partition.holds.by_holder.get(holder_of(ask))
        delays = []
        if not (hold and hold.firm) and self._may_evict(eclass, app, ask):
            delays.append(delay_left(partition, app, ask))
        if not hold and eclass.obstacle and lacks_room(eclass.obstacle):
            delays.append(max(self._patience_left(ask), RETRY_SECONDS))
        if not delays:
            return
        # Higher priorities go first, and then the older asks.
        make_due = partial(self._due.set, eclass, (-ask.priority, ask.created, ask.arrival))
        if (delay := max(at_the_soonest, min(delays))) > 0:
            partition.timers.set(search_timer(eclass), delay, make_due)
        else:
            partition.timers.cancel(search_timer(eclass))
            make_due()

    def _begin(self, eclass: EquivalenceClass, *, evict: bool) -> None:
        """A class that is awake comes back here if it is refused again."""
        partition = self._partition
        partition.backlog.settle()
        if not (eclass.size and eclass.unschedulable and eclass.obstacle):
            return
        app, ask = eclass.head()
        policy = (self._eviction(eclass, app, ask) if evict else None) or self._patience(app, ask, eclass.obstacle)
        if policy is None:
            self._rest(eclass, app, ask)
            return
        hold = partition.holds.open(holder_of(ask), app, ask.priority, firm=policy.evicts)
        search = Search(partition, self._fitting, self._memo, policy, hold, partition.next_arrival())
        self._running = _Running(eclass, search, search.run())

    def _eviction(self, eclass: EquivalenceClass, app: Application, ask: Ask) -> Policy | None:
        partition = self._partition
        hold = partition.holds.by_holder.get(holder_of(ask))
        if (hold and hold.firm) or not self._may_evict(eclass, app, ask) or delay_left(partition, app, ask):
            return None
        policy = evicting_policy(partition, app, seats) if (seats := seats_with(ask)) else None
        return None if policy is None or policy.objection() else policy

    def _patience(self, app: Application, ask: Ask, diagnosis: Diagnosis) -> Policy | None:
        holds = self._partition.holds
        starved = lacks_room(diagnosis) and not self._patience_left(ask) and self._youngest_placed > ask.arrival
        if not starved or holder_of(ask) in holds.by_holder or len(holds.soft) >= MAX_STARVED:
            return None
        return Patience(self._partition, app, seats) if (seats := seats_with(ask)) else None

    def _patience_left(self, ask: Ask) -> float:
        return max(0.0, round(ask.created + STARVING_SECONDS - self._partition.timers.now, 3))

    def _finish(self, running: _Running, *, found: bool) -> None:
        eclass, search = running.eclass, running.search
        if found:
            self._running, self._steps_taken = None, 0
            victims, in_the_way = search.victims, search.counted_on
            search.policy.unmark_all()
            self._keeper.keep(search.hold, search.nodes, [*victims, *in_the_way])
            if search.policy.evicts:
                self._keeper.preempt_for(search.hold, search.policy.seats, victims, search.policy.grounds)
            return
        self._abandon(running)
        if search.policy.evicts:
            self._begin(eclass, evict=False)
        if not self._running and eclass.size and search_timer(eclass) not in self._partition.timers:
            self._rest(eclass, *eclass.head())

    def _abandon(self, running: _Running) -> None:
        self._running = None
        running.search.abandon()
        self._keeper.close(running.search.hold)

    def _rest(self, eclass: EquivalenceClass, app: Application, ask: Ask) -> None:
        """Retries queue up behind each other, so that they take a bounded share of the time however many wait."""
        now = self._partition.timers.now
        self._rested_at = max(self._rested_at, now) + REST_PER_LOOK + self._steps_taken * REST_PER_STEP
        self._steps_taken = 0
        due = math.ceil(max(now + RETRY_SECONDS, self._rested_at) / TICK_SECONDS) * TICK_SECONDS
        self._look_again(eclass, app, ask, due - now)
