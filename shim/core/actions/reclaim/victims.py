"""Gathers victims one bundle at a time, within guarantees and disruption budgets. A bundle goes together or stays."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from shim.core.actions.reclaim.rules import PreemptorDemand, has_borrowed, spares
from shim.core.partition import Partition
from shim.core.state.asks import Ask, footprint, is_driver
from shim.core.state.pod_groups import Subgroup, gang_of, subgroup_of
from shim.core.state.queues import INT32_MIN, Queue, Side
from shim.model.resources import Resources, add_into
from shim.util.ranking import Rank

# Bundles may overlap: that of a whole gang also has the surplus members that were taken singly before it.
Bundle = list[Ask]
Protectors = Callable[[Ask], Side | str]

# Any eviction costs as much as a whole node working for this long. So one old pod can cost more than many young ones.
EVICTION_NODE_SECONDS = 120.0


def pods_of(bundles: Iterable[Bundle]) -> list[Ask]:
    return list(dict.fromkeys(ask for bundle in bundles for ask in bundle))


class Resort(IntEnum):
    """Each kind of victim is considered only when those before it would not do."""

    PLAIN = 0
    OWN_QUEUE = 1
    DRIVER = 2
    WHOLE_GANG = 3
    OPTED_OUT = 4


class Terms(NamedTuple):
    """What all the selections of one search have in common."""

    protectors: Protectors
    demand: PreemptorDemand
    asker: Ask | None = None
    honours_min_runtime: bool = True


class Selection:
    """The pods chosen for eviction so far. It reads the queues' usage, so none may be deallocated while it is in use.

    A refusal is a phrase that reads well after a count of pods.
    """

    def __init__(
        self, partition: Partition, terms: Terms, resort: Resort = Resort.OPTED_OUT, deferred: set[Resort] | None = None
    ) -> None:
        """`deferred` gathers the later resorts that would have offered more victims."""
        self._partition, self._resort, self._deferred = partition, resort, set() if deferred is None else deferred
        self._protectors, self._demand, self._asker, self._honours_min_runtime = terms
        self._chosen: dict[Ask, None] = {}
        self._from_queue: dict[Queue, dict[str, int]] = {}
        self._surpluses: dict[Subgroup, int] = {}
        self._allowances: dict[str, int] = {}
        self.undercuts = False  # some queue loses a part of its guarantee

    def refusal(self, ask: Ask) -> str:
        """Why the ask is no candidate at all, if it is none."""
        partition = self._partition
        if ask.reservation and ask.reservation.overcommits:
            return "reserved for another pod"
        if ask.app is None:
            return "of another scheduler"
        if not ask.stays or ask in partition.terminating:
            return "leaving already"
        if ask.required_node:
            return "of a DaemonSet"
        if isinstance(side := self._protectors(ask), str):
            return side
        if self._asker and ask.app is self._asker.app and (gang := gang_of(ask)) and gang is gang_of(self._asker):
            return "of its own gang"
        if ask.key in partition.terminating.spared:
            return "whose eviction was just refused"
        if self._honours_min_runtime and partition.timers.now < ask.placed_at + ask.app.queue.properties.min_runtime:
            return f"younger than the preemption.minruntime of queue {ask.app.queue.path}"
        return self._defer(self._resort_for(ask))

    def order(self, ask: Ask, relief: float) -> Rank:
        """Lower goes first. `relief` is how much of what is lacking it would free."""
        resort = max(self._resort_for(ask), Resort.PLAIN if self._is_surplus(ask, 0) else Resort.WHOLE_GANG)
        gain = relief / (1 + math.floor(self._work_lost(ask)))
        return (not relief, resort, ask.priority, -gain, ask.originator, -ask.placed_at, -ask.arrival)

    def take(self, ask: Ask) -> Bundle | str:
        """The ask and all that must go with it, or why they may not after those taken before."""
        bundle = "taken already" if ask in self._chosen else self._bundle(ask)
        return bundle if isinstance(bundle, str) else self.admit(bundle) or bundle

    def cost(self, victims: list[Ask]) -> Rank:
        """Lower is cheaper: none of a late resort, low priorities, and few pods with little work lost."""
        pods = [ask for ask in victims if not ask.reservation]
        from_group = Counter(filter(None, map(_running_group, victims)))
        resorts, work = Counter(map(self._resort_for, pods)), sum(map(self._work_lost, pods))
        return (
            resorts[Resort.OPTED_OUT],
            any(count > self._surplus_at_first(group) for group, count in from_group.items()),
            resorts[Resort.DRIVER],
            bool(resorts[Resort.OWN_QUEUE]),
            max((ask.priority for ask in pods), default=INT32_MIN),
            len(pods) + math.floor(work),
            sum(ask.originator for ask in pods),
            work,
            -min((ask.arrival for ask in pods), default=0),
        )

    def admit(self, bundle: Bundle) -> str:
        """Counts the bundle as taken, or says why it may not be."""
        fresh = [ask for ask in bundle if ask not in self._chosen and ask not in self._partition.terminating]
        if refusal := next(filter(None, map(self.refusal, fresh)), ""):
            return refusal if len(bundle) == 1 else f"tied by a gang or a claim to a pod {refusal}"
        from_group = Counter(filter(None, map(_running_group, fresh)))
        whole_gang = any(count > self._surplus(group) for group, count in from_group.items())
        if whole_gang and (refusal := self._defer(Resort.WHOLE_GANG)):
            return refusal
        allowances = self._charge_budgets(fresh)
        if isinstance(allowances, str):
            return allowances
        if refusal := self._charge_queues(fresh, whole_gang):
            return refusal
        for group, count in from_group.items():
            self._surpluses[group] -= count
        self._chosen.update(dict.fromkeys(fresh))
        self._allowances.update(allowances)
        return ""

    def _resort_for(self, ask: Ask) -> Resort:
        if not ask.preemptible:
            return Resort.OPTED_OUT
        if is_driver(ask):
            return Resort.DRIVER
        own = self._asker and self._asker.app
        return Resort.OWN_QUEUE if own and ask.app and ask.app.queue is own.queue else Resort.PLAIN

    def _defer(self, resort: Resort) -> str:
        if resort <= self._resort:
            return ""
        self._deferred.add(resort)
        return "spared while cheaper victims might do"

    def _work_lost(self, ask: Ask) -> float:
        """In units of what any eviction costs. A pod counts by its part of its node, in what it has most of."""
        node, amounts = ask.node, self._partition.amounts
        part = amounts.part_of(node, ask) if node and not ask.endless else 0.0
        return part * (self._partition.timers.now - ask.placed_at) / EVICTION_NODE_SECONDS

    def _surplus_at_first(self, group: Subgroup) -> int:
        terminating = self._partition.terminating
        running = sum(1 for ask in group.members.values() if ask.node and ask.stays and ask not in terminating)
        return running + group.succeeded - group.size

    def _surplus(self, group: Subgroup) -> int:
        if group not in self._surpluses:
            self._surpluses[group] = self._surplus_at_first(group)
        return self._surpluses[group]

    def _is_surplus(self, ask: Ask, others_going: int) -> bool:
        group = _running_group(ask)
        return group is None or (not ask.reservation and self._surplus(group) > others_going)

    def _bundle(self, first: Ask) -> Bundle | str:
        bundle, included = [first], {first}
        from_group: Counter[Subgroup | None] = Counter()
        broken = set()
        for ask in bundle:
            tied = self._partition.framework.devices.sharers(ask)
            if tied is None:
                return "with a claim that is reserved for an unknown user"
            gang = gang_of(ask)
            if gang and gang not in broken and not self._is_surplus(ask, from_group[_running_group(ask)]):
                broken.add(gang)
                tied += [other for other in gang.asks() if other.node]
            from_group[_running_group(ask)] += 1
            bundle += [other for other in tied if other.stays and other not in included]
            included.update(tied)
        return bundle

    def _charge_queues(self, pods: list[Ask], whole_gang: bool) -> str:
        amounts: dict[Queue, dict[str, int]] = {}
        for ask in pods:
            side = self._protectors(ask)
            assert not isinstance(side, str)
            for queue in side:
                if queue.guaranteed:
                    add_into(amounts.setdefault(queue, {}), footprint(ask))
        undercuts, reclaimers = False, self._partition.reservations.reclaimers
        for queue, more in amounts.items():
            taken = self._from_queue.get(queue, {})
            if not spares(queue, taken, more, self._demand):
                # A pod that itself took a part of a guarantee keeps it, or two queues could take turns for ever.
                settled = any(ask.key in reclaimers for ask in pods)
                if settled or not has_borrowed(queue, taken, more, self._demand, whole_gang=whole_gang):
                    return f"within the guarantee of queue {queue.path}"
                undercuts = True
            add_into(more, taken)
        self._from_queue.update(amounts)
        self.undercuts = self.undercuts or undercuts
        return ""

    def _charge_budgets(self, pods: list[Ask]) -> dict[str, int] | str:
        budgets = self._partition.budgets
        left: dict[str, int] = {}
        for ask in pods:
            covering = budgets.covering(ask)
            if len(covering) > 1:
                return "under two disruption budgets, which the Eviction API refuses"
            for budget in covering:
                key = budget.metadata.key
                if key not in self._allowances:
                    self._allowances[key] = budgets.allowance(budget, self._partition.terminating.victims())
                left[key] = left.get(key, self._allowances[key]) - 1
                if left[key] < 0:
                    return f"protected by disruption budget {key}"
        return left


def relief(frees: Resources, lacking: Resources) -> float:
    return sum(min(1, frees.get(name, 0) / amount) for name, amount in lacking.items())


def _running_group(ask: Ask) -> Subgroup | None:
    gang = gang_of(ask)
    return subgroup_of(ask) if gang and gang.admitted and not gang.spec.evict_singly else None
