"""Gathers victims one bundle at a time, within guarantees and disruption budgets. A bundle goes together or stays."""

from collections import Counter
from collections.abc import Callable, Iterable

from shim.core.actions.reclaim.rules import spares
from shim.core.partition import Partition
from shim.core.state.asks import Ask, footprint
from shim.core.state.pod_groups import Subgroup, gang_of, subgroup_of
from shim.core.state.queues import INT32_MIN, Queue, Side, leaves_in_use
from shim.core.state.terminating import TerminatingPods
from shim.model.resources import Resources, add_into
from shim.util.ranking import Rank

# Bundles may overlap: that of a whole gang also has the surplus members that were taken singly before it.
Bundle = list[Ask]
Protectors = Callable[[Ask], Side | str]


def pods_of(bundles: Iterable[Bundle]) -> list[Ask]:
    return list(dict.fromkeys(ask for bundle in bundles for ask in bundle))


class Selection:
    """The pods chosen for eviction so far. It reads the queues' usage, so none may be deallocated while it is in use.

    A refusal is a phrase that reads well after a count of pods.
    """

    def __init__(self, partition: Partition, protectors: Protectors, demand: Resources, *, opted_out: bool) -> None:
        self._partition, self._protectors, self._demand, self._opted_out = partition, protectors, demand, opted_out
        self._chosen: dict[Ask, None] = {}
        self._from_queue: dict[Queue, dict[str, int]] = {}
        self._surpluses: dict[Subgroup, int] = {}
        self._allowances: dict[str, int] = {}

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
        if ask.key in partition.terminating.spared:
            return "whose eviction was just refused"
        return "" if ask.preemptible or self._opted_out else "opted out"

    def order(self, ask: Ask, relief: float) -> Rank:
        """Lower goes first. `relief` is how much of what is lacking it would free."""
        breaks_gang = not self._is_surplus(ask, 0)
        age = (-ask.created, -ask.arrival)
        return (not relief, not ask.preemptible, breaks_gang, ask.priority, -relief, ask.originator, *age)

    def take(self, ask: Ask) -> Bundle | str:
        """The ask and all that must go with it, or why they may not after those taken before."""
        bundle = "taken already" if ask in self._chosen else self._bundle(ask)
        return bundle if isinstance(bundle, str) else self.admit(bundle) or bundle

    def cost(self, victims: list[Ask]) -> Rank:
        """Lower is cheaper: none that opted out, low priorities, few, no gang broken, no first pod, and young ones."""
        pods = [ask for ask in victims if not ask.reservation]
        from_group = Counter(filter(None, map(_running_group, victims)))
        return (
            sum(not ask.preemptible for ask in pods),
            max((ask.priority for ask in pods), default=INT32_MIN),
            len(pods),
            any(count > self._surplus_at_first(group) for group, count in from_group.items()),
            sum(ask.originator for ask in pods),
            -min((ask.created for ask in pods), default=0),
            -min((ask.arrival for ask in pods), default=0),
        )

    def admit(self, bundle: Bundle) -> str:
        """Counts the bundle as taken, or says why it may not be."""
        fresh = [ask for ask in bundle if ask not in self._chosen and ask not in self._partition.terminating]
        if refusal := next(filter(None, map(self.refusal, fresh)), ""):
            return refusal if len(bundle) == 1 else f"tied by a gang or a claim to a pod {refusal}"
        from_queue = self._charge_queues(fresh)
        if isinstance(from_queue, str):
            return from_queue
        allowances = self._charge_budgets(fresh)
        if isinstance(allowances, str):
            return allowances
        for group in filter(None, map(_running_group, fresh)):
            self._surpluses[group] = self._surplus(group) - 1
        self._chosen.update(dict.fromkeys(fresh))
        self._from_queue.update(from_queue)
        self._allowances.update(allowances)
        return ""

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

    def _charge_queues(self, pods: list[Ask]) -> dict[Queue, dict[str, int]] | str:
        amounts: dict[Queue, dict[str, int]] = {}
        for ask in pods:
            side = self._protectors(ask)
            assert not isinstance(side, str)
            for queue in side:
                if queue.guaranteed:
                    add_into(amounts.setdefault(queue, {}), footprint(ask))
        for queue, more in amounts.items():
            taken = self._from_queue.get(queue, {})
            if not spares(queue, taken, more, self._demand):
                return f"within the guarantee of queue {queue.path}"
            add_into(more, taken)
        return amounts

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
    return subgroup_of(ask) if (gang := gang_of(ask)) and gang.admitted else None


class _Excess:
    """What is left of it. A pod counts once, in however many bundles it is, and not at all if it is leaving anyway."""

    def __init__(self, amounts: Resources, terminating: TerminatingPods) -> None:
        self._left, self._departures = dict(amounts), terminating
        self._bundles_with: Counter[Ask] = Counter()

    def __bool__(self) -> bool:
        return any(amount > 0 for amount in self._left.values())

    def is_eased_by(self, pods: list[Ask]) -> bool:
        return any(self._left.get(name, 0) > 0 for ask in pods for name in footprint(ask))

    def count(self, bundle: Bundle, times: int) -> None:
        for ask in bundle:
            before = bool(self._bundles_with[ask])
            self._bundles_with[ask] += times
            if before != bool(self._bundles_with[ask]) and ask not in self._departures:
                frees = footprint(ask)
                for name in self._left:
                    self._left[name] -= times * frees.get(name, 0)


def victims_for_quota(
    queue: Queue, amounts: Resources, selection: Selection, terminating: TerminatingPods
) -> list[Bundle]:
    """The cheapest pods within the queue that use the amounts between them, or as much of them as may go."""
    asks = (ask for leaf in leaves_in_use(queue) for app in leaf.apps.values() for ask in app.asks.values())
    reliefs = {ask: relief(footprint(ask), amounts) for ask in asks if ask.node and not selection.refusal(ask)}
    excess = _Excess(amounts, terminating)
    bundles = []
    for ask in sorted(reliefs, key=lambda ask: selection.order(ask, reliefs[ask])):
        if not excess:
            break
        if excess.is_eased_by([ask]) and not isinstance(bundle := selection.take(ask), str):
            bundles.append(bundle)
            excess.count(bundle, 1)
    needed = []
    for bundle in reversed(bundles):
        excess.count(bundle, -1)
        if excess.is_eased_by(bundle):
            excess.count(bundle, 1)
            needed.append(bundle)
    return needed[::-1]
