"""Gathers victims one bundle at a time, within guarantees and disruption budgets. A bundle goes together or stays."""

from collections import Counter
from collections.abc import Callable, Iterable

from shim.core.asks import Ask
from shim.core.gangs.gang import Group
from shim.core.partition import Partition
from shim.core.preemption.departures import footprint
from shim.core.preemption.laws import spares
from shim.core.queues.queue import Queue
from shim.model.resources import Resources, add_into
from shim.ranking import Rank

Bundle = list[Ask]
Protectors = Callable[[Ask], tuple[Queue, ...] | None]


def cost(victims: Iterable[Ask]) -> Rank:
    """Lower is cheaper: no pod that opted out, a low priority, few pods, no application's first pod, and young ones."""
    pods = [ask for ask in victims if not ask.stand_in]
    return (
        sum(not ask.preemptible for ask in pods),
        max((ask.priority for ask in pods), default=-(2**31)),
        len(pods),
        sum(ask.originator for ask in pods),
        -min((ask.created for ask in pods), default=0),
        -min((ask.arrival for ask in pods), default=0),
    )


def is_surplus(ask: Ask, already_taken: int = 0) -> bool:
    """Whether it can go without breaking a gang."""
    group = _group_of(ask)
    if group is None:
        return True
    filled = sum(1 for member in group.members.values() if member.node and member.stays) + group.succeeded
    return not ask.stand_in and filled - already_taken > group.size


def _group_of(ask: Ask) -> Group | None:
    gang = ask.app.gang if ask.app else None
    return gang.groups.get(ask.task_group) if gang and gang.admitted else None


class Selection:
    """It reads the queues' usage, so it must not be used inside a trial."""

    def __init__(self, partition: Partition, protectors: Protectors, demand: Resources, *, opted_out: bool) -> None:
        self._partition, self._protectors, self._demand, self._opted_out = partition, protectors, demand, opted_out
        self._chosen: dict[Ask, None] = {}
        self._from_queue: dict[Queue, dict[str, int]] = {}
        self._from_group: Counter[Group | None] = Counter()
        self._allowances: dict[str, int] = {}

    def take(self, ask: Ask) -> Bundle | None:
        """The ask and all that must go with it, if they may."""
        bundle = self._bundle(ask) if ask not in self._chosen and self.may_take(ask) else None
        if bundle is None or not all(map(self.may_take, bundle[1:])):
            return None
        from_queue, allowances = self._charge_queues(bundle), self._charge_budgets(bundle)
        if from_queue is None or allowances is None:
            return None
        self._chosen.update(dict.fromkeys(bundle))
        self._from_queue.update(from_queue)
        self._from_group.update(map(_group_of, bundle))
        self._allowances.update(allowances)
        return bundle

    def may_take(self, ask: Ask) -> bool:
        partition = self._partition
        return (
            ask.app is not None
            and ask.stays
            and not ask.required_node
            and (ask.preemptible or self._opted_out)
            and ask.key in partition.asks
            and ("spared", ask.key) not in partition.timers
            and self._protectors(ask) is not None
        )

    def _bundle(self, first: Ask) -> Bundle | None:
        bundle = {first: None}
        taken = self._from_group.copy()
        broken = set()
        queue = [first]
        for ask in queue:
            sharers = self._partition.placer.devices.sharers(ask)
            if sharers is None:
                return None
            group = _group_of(ask)
            if ask.app and group and ask.app not in broken and not is_surplus(ask, taken[group]):
                broken.add(ask.app)
                sharers += [other for other in ask.app.asks.values() if other.node]
            taken[group] += 1
            for other in sharers:
                if other not in bundle and other not in self._chosen and other.stays:
                    bundle[other] = None
                    queue.append(other)
        return queue

    def _charge_queues(self, bundle: Bundle) -> dict[Queue, dict[str, int]] | None:
        amounts: dict[Queue, dict[str, int]] = {}
        for ask in bundle:
            for queue in self._protectors(ask) or ():
                if queue.guaranteed:
                    add_into(amounts.setdefault(queue, {}), footprint(ask))
        for queue, more in amounts.items():
            taken = self._from_queue.get(queue, {})
            if not spares(queue, taken, more, self._demand):
                return None
            add_into(more, taken)
        return amounts

    def _charge_budgets(self, bundle: Bundle) -> dict[str, int] | None:
        budgets = self._partition.budgets
        left: dict[str, int] = {}
        for ask in bundle:
            covering = budgets.covering(ask)
            if len(covering) > 1:  # the Eviction API refuses such a pod
                return None
            for budget in covering:
                key = budget.metadata.key
                if key not in self._allowances:
                    self._allowances[key] = budgets.allowance(budget, self._partition.departures.victims())
                left[key] = left.get(key, self._allowances[key]) - 1
        return left if min(left.values(), default=0) >= 0 else None
