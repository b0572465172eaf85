"""Decides for which waiting lanes room is sought, and runs one search at a time, a little in each step."""

from collections.abc import Generator
from functools import partial

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.attempts import Refused, seats_with
from shim.core.gangs.fitting import Fitting
from shim.core.holds import Holder, holder_of
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper
from shim.core.preemption.policies import Guarantee, Patience, Policy, RequiredNode
from shim.core.preemption.search import Memo, Search
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict

RETRY_SECONDS = 10.0
# After this long, a pod that younger ones have overtaken gets freed room kept for it.
STARVING_SECONDS = 30.0
MAX_STARVED = 4  # at once, as kept room stands idle


class Preemptor:
    def __init__(self, partition: Partition, fitting: Fitting, keeper: Keeper) -> None:
        self._partition, self._fitting, self._keeper = partition, fitting, keeper
        self._memo = Memo()
        self._due: dict[Lane, None] = {}
        self._current: tuple[Lane, Policy, Search, Generator[None, None, bool]] | None = None
        self._youngest_placed = 0

    @property
    def busy(self) -> bool:
        return bool(self._current or self._due)

    def placed(self, ask: Ask) -> None:
        self._youngest_placed = max(self._youngest_placed, ask.arrival)

    def refused(self, lane: Lane, ask: Ask, refusal: Refused) -> None:
        lane.obstacle = refusal.misfit.verdict
        searching = self._current and self._current[0] is lane
        if ask.app and not searching and ("room", lane) not in self._partition.timers:
            self._look_again(lane, ask.app, ask, 0.0)

    def reconsider_all(self) -> None:
        """The configuration changed. Every lane is about to be tried again."""
        self.interrupt()
        for lane in self._partition.backlog.lanes.values():
            self._partition.timers.cancel(("room", lane))

    def holder_changed(self, holder: Holder) -> None:
        """A search cannot outlive the asks that it is for."""
        if self._current and holder == self._current[2].hold.holder:
            self.interrupt()

    def interrupt(self) -> None:
        if self._current:
            lane, _, search, _ = self._current
            self._current = None
            search.abandon()
            self._keeper.close(search.hold)
            self._due[lane] = None

    def step(self) -> None:
        if self._current is None:
            lane = next(iter(self._due))
            del self._due[lane]
            self._begin(lane)
        if self._current:
            try:
                next(self._current[3])
            except StopIteration as end:
                self._finish(end.value)

    def _look_again(self, lane: Lane, app: Application, ask: Ask, at_the_soonest: float) -> None:
        partition = self._partition
        verdict, waited = lane.obstacle, partition.timers.now - ask.created
        delays = []
        if verdict and self.may_evict(app, ask, verdict):
            delays.append(0.0 if ask.required_node else app.queue.properties.preemption_delay - waited)
        if verdict and _lacks_room(verdict):
            delays.append(max(STARVING_SECONDS - waited, RETRY_SECONDS))
        if delays and (delay := max(at_the_soonest, min(delays))) > 0:
            partition.timers.set(("room", lane), delay, partial(self._due.setdefault, lane))
        elif delays:
            self._due[lane] = None

    def may_evict(self, app: Application, ask: Ask, verdict: Verdict) -> bool:
        """Whether a search for victims is worth beginning, now or once the ask has waited long enough."""
        if ask.required_node:
            return ask.may_preempt and _lacks_room(verdict)
        by_queue_max = verdict.blocker is not None and verdict.blocker.code == "queue-max"
        return (
            ask.may_preempt
            and self._partition.queues.spec.preemption
            and (by_queue_max or _lacks_room(verdict))
            and any(queue.guaranteed for queue in app.queue.lineage)
        )

    def _begin(self, lane: Lane, *, evict: bool = True) -> None:
        partition = self._partition
        partition.backlog.settle()
        if not (lane.size and lane.obstacle):
            return
        app, ask = lane.head()
        hold = partition.holds.by_holder.get(holder_of(ask))
        policy = None if hold and hold.firm else self._policy(app, ask, lane.obstacle, evict=evict, held=bool(hold))
        seats = seats_with(ask)
        if policy is None or not seats or not lane.parked:
            self._look_again(lane, app, ask, RETRY_SECONDS if lane.parked else 1.0)
            return
        hold = partition.holds.open(holder_of(ask), app, ask.priority, firm=policy.evicts)
        search = Search(partition, self._fitting, self._memo, policy, hold, seats)
        self._current = (lane, policy, search, search.run())

    def _policy(self, app: Application, ask: Ask, verdict: Verdict, *, evict: bool, held: bool) -> Policy | None:
        partition = self._partition
        waited = partition.timers.now - ask.created
        if evict and self.may_evict(app, ask, verdict):
            if ask.required_node:
                return RequiredNode(partition, app)
            if waited >= app.queue.properties.preemption_delay - 0.001:
                return Guarantee(partition, app)
        starved = waited >= STARVING_SECONDS - 0.001 and self._youngest_placed > ask.arrival
        if starved and not held and _lacks_room(verdict) and len(partition.holds.soft) < MAX_STARVED:
            return Patience(partition, app)
        return None

    def _finish(self, found: bool) -> None:
        assert self._current
        (lane, policy, search, _), self._current = self._current, None
        if found:
            self._keeper.keep(search.hold, search.nodes, search.victims if policy.evicts else [], policy.grounds)
            return
        search.abandon()
        self._keeper.close(search.hold)
        if policy.evicts:
            self._begin(lane, evict=False)
        elif lane.size:
            self._look_again(lane, *lane.head(), RETRY_SECONDS)


def _lacks_room(verdict: Verdict) -> bool:
    return verdict.blocker is None and verdict.nodes > 0 and not verdict.quota
