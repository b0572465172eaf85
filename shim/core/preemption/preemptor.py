"""Decides for which waiting lanes room is sought, and runs one search at a time, a little in each step."""

import math
from dataclasses import dataclass
from functools import partial

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.attempts import Refused, seats_with
from shim.core.gangs.fitting import Fitting
from shim.core.holds import Holder, holder_of
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper, search_timer
from shim.core.preemption.policies import Patience, Policy
from shim.core.preemption.search import Memo, Search, Steps
from shim.core.preemption.triggers import bar_to_preemption, delay_left, evicting_policy, lacks_room
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.ranking import Ranking

RETRY_SECONDS = 3.0
# Retries fall on ticks, as waking the process costs far more than a fruitless look.
TICK_SECONDS = 0.25
# Each fruitless look, and each step of a fruitless search, puts off the retries of all lanes by this much.
REST_PER_LOOK = 0.005
REST_PER_STEP = 0.05
# After this long, a pod that younger ones have overtaken gets freed room kept for it.
STARVING_SECONDS = 30.0
MAX_STARVED = 4  # at once, as kept room stands idle


@dataclass(slots=True)
class _Running:
    lane: Lane
    search: Search
    steps: Steps


class Preemptor:
    def __init__(self, partition: Partition, fitting: Fitting, keeper: Keeper) -> None:
        self._partition, self._fitting, self._keeper = partition, fitting, keeper
        self._memo = Memo()
        self._due: Ranking[Lane] = Ranking()
        self._running: _Running | None = None
        self._steps_taken = 0  # since the last search that found room, or the last rest
        self._rested_at = 0.0
        self._youngest_placed = 0

    @property
    def busy(self) -> bool:
        return bool(self._running or self._due)

    def placed(self, ask: Ask) -> None:
        self._youngest_placed = max(self._youngest_placed, ask.arrival)

    def refused(self, lane: Lane, ask: Ask, refusal: Refused) -> None:
        partition = self._partition
        before, lane.obstacle = lane.obstacle, refusal.misfit.verdict
        if ask.app is None or (self._running and self._running.lane is lane):
            return
        self._keeper.check(holder_of(ask))
        barred_before = before is None or bar_to_preemption(partition, ask.app, ask, before)
        if search_timer(lane) not in partition.timers or (barred_before and self._may_evict(lane, ask.app, ask)):
            self._look_again(lane, ask.app, ask, 0.0)

    def reconsider_all(self) -> None:
        """The configuration changed. Every lane is about to be tried again."""
        self.interrupt()
        for lane in self._partition.backlog.lanes.values():
            self._partition.timers.cancel(search_timer(lane))

    def holder_changed(self, holder: Holder) -> None:
        """A search cannot outlive the asks that it is for."""
        if self._running and holder == self._running.search.hold.holder:
            self.interrupt()

    def interrupt(self) -> None:
        if running := self._running:
            self._abandon(running)
            self._due.set(running.lane, ())

    def step(self) -> None:
        if self._running is None:
            lane = self._due.first()
            self._due.discard(lane)
            self._begin(lane, evict=True)
        if running := self._running:
            self._steps_taken += 1
            try:
                next(running.steps)
            except StopIteration as end:
                self._finish(running, found=end.value)

    def _may_evict(self, lane: Lane, app: Application, ask: Ask) -> bool:
        return lane.obstacle is not None and not bar_to_preemption(self._partition, app, ask, lane.obstacle)

    def _look_again(self, lane: Lane, app: Application, ask: Ask, at_the_soonest: float) -> None:
        partition = self._partition
        hold = partition.holds.by_holder.get(holder_of(ask))
        delays = []
        if not (hold and hold.firm) and self._may_evict(lane, app, ask):
            delays.append(delay_left(partition, app, ask))
        if not hold and lane.obstacle and lacks_room(lane.obstacle):
            delays.append(max(self._patience_left(ask), RETRY_SECONDS))
        if not delays:
            return
        # Higher priorities go first, and then the older asks.
        make_due = partial(self._due.set, lane, (-ask.priority, ask.created, ask.arrival))
        if (delay := max(at_the_soonest, min(delays))) > 0:
            partition.timers.set(search_timer(lane), delay, make_due)
        else:
            partition.timers.cancel(search_timer(lane))
            make_due()

    def _begin(self, lane: Lane, *, evict: bool) -> None:
        """A lane that is awake comes back here if it is refused again."""
        partition = self._partition
        partition.backlog.settle()
        if not (lane.size and lane.parked and lane.obstacle):
            return
        app, ask = lane.head()
        policy = (self._eviction(lane, app, ask) if evict else None) or self._patience(app, ask, lane.obstacle)
        if policy is None:
            self._rest(lane, app, ask)
            return
        hold = partition.holds.open(holder_of(ask), app, ask.priority, firm=policy.evicts)
        search = Search(partition, self._fitting, self._memo, policy, hold, partition.next_arrival())
        self._running = _Running(lane, search, search.run())

    def _eviction(self, lane: Lane, app: Application, ask: Ask) -> Policy | None:
        partition = self._partition
        hold = partition.holds.by_holder.get(holder_of(ask))
        if (hold and hold.firm) or not self._may_evict(lane, app, ask) or delay_left(partition, app, ask):
            return None
        policy = evicting_policy(partition, app, seats) if (seats := seats_with(ask)) else None
        return None if policy is None or policy.objection() else policy

    def _patience(self, app: Application, ask: Ask, verdict: Verdict) -> Policy | None:
        holds = self._partition.holds
        starved = lacks_room(verdict) and not self._patience_left(ask) and self._youngest_placed > ask.arrival
        if not starved or holder_of(ask) in holds.by_holder or len(holds.soft) >= MAX_STARVED:
            return None
        return Patience(self._partition, app, seats) if (seats := seats_with(ask)) else None

    def _patience_left(self, ask: Ask) -> float:
        return max(0.0, round(ask.created + STARVING_SECONDS - self._partition.timers.now, 3))

    def _finish(self, running: _Running, *, found: bool) -> None:
        lane, search = running.lane, running.search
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
            self._begin(lane, evict=False)
        if not self._running and lane.size and search_timer(lane) not in self._partition.timers:
            self._rest(lane, *lane.head())

    def _abandon(self, running: _Running) -> None:
        self._running = None
        running.search.abandon()
        self._keeper.close(running.search.hold)

    def _rest(self, lane: Lane, app: Application, ask: Ask) -> None:
        """Retries queue up behind each other, so that they take a bounded share of the time however many lanes wait."""
        now = self._partition.timers.now
        self._rested_at = max(self._rested_at, now) + REST_PER_LOOK + self._steps_taken * REST_PER_STEP
        self._steps_taken = 0
        due = math.ceil(max(now + RETRY_SECONDS, self._rested_at) / TICK_SECONDS) * TICK_SECONDS
        self._look_again(lane, app, ask, due - now)
