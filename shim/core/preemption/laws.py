"""YuniKorn's laws of preemption: who may take from whom. Only the queues below their common ancestor have a say."""

from collections.abc import Iterable
from typing import NamedTuple

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.queues.order import queue_priority
from shim.core.queues.queue import Queue
from shim.model.resources import Resources, spell_amount


class Standing(NamedTuple):
    """An asker's right against one leaf queue."""

    priority: int  # the asker's, as the common ancestor sees it
    victim_side: tuple[Queue, ...]
    guarantee: str  # in words


def staying(queue: Queue, resource: str) -> int:
    return queue.account.allocated.get(resource, 0) - queue.leaving.get(resource, 0)


def entitlement(side: Iterable[Queue], demand: Resources) -> str:
    """The guarantee that covers the demand; empty if it exceeds one or has none. The nearest per resource counts."""
    found: dict[str, str] = {}
    for queue in side:
        for resource, amount in queue.guaranteed.items():
            if resource in demand and resource not in found:
                if staying(queue, resource) + demand[resource] > amount:
                    return ""
                found[resource] = f"{queue.path} is guaranteed {spell_amount(resource, amount)} {resource}"
    return " and ".join(found.values())


def exceeded_max(queue: Queue, demand: Resources) -> dict[str, int]:
    """By how much the queue would pass its max, once those that are leaving have left."""
    most = queue.account.max
    excess = {name: staying(queue, name) + amount - most[name] for name, amount in demand.items() if name in most}
    return {name: amount for name, amount in excess.items() if amount > 0}


def fence(leaf: Queue, demand: Resources) -> Queue:
    fenced = (q for q in leaf.lineage if q.properties.preemption_policy == "fence" or exceeded_max(q, demand))
    return next(fenced, leaf.lineage[-1])


def priority_through(side: Iterable[Queue], priority: int) -> int:
    for queue in side:
        priority = queue_priority(queue, priority)
    return priority


def spares(queue: Queue, taken: Resources, amounts: Resources, demand: Resources) -> bool:
    """Whether a queue that has given up `taken` stays at its guarantee without `amounts` too.

    It must be above its guarantee in something that the victim uses, and may fall below it in nothing. Where it is
    short already it may get shorter, as queues seldom fill all their guarantees, but not in a device that is wanted.
    """
    guarded = above = False
    for resource, guarantee in queue.guaranteed.items():
        if resource in amounts:
            before = staying(queue, resource) - taken.get(resource, 0)
            if before - amounts[resource] >= guarantee:
                above = True
            elif before >= guarantee or ("/" in resource and resource in demand):
                return False
            guarded = True
    return above or not guarded


class Laws:
    """For one ask, as things stand now."""

    def __init__(self, app: Application, ask: Ask, demand: Resources, within: Queue) -> None:
        self._leaf, self._ask, self._demand, self._fence = app.queue, ask, demand, within
        self._standings: dict[Queue, Standing | None] = {}

    def standing(self, leaf: Queue) -> Standing | None:
        if leaf not in self._standings:
            self._standings[leaf] = self._weigh(leaf)
        return self._standings[leaf]

    def protectors(self, victim: Ask) -> tuple[Queue, ...] | None:
        """The queues whose guarantees must hold without the victim. None if it may not be taken at all."""
        assert victim.app
        standing = self.standing(victim.app.queue)
        if standing is None or priority_through(standing.victim_side, victim.priority) > standing.priority:
            return None
        return standing.victim_side

    def _weigh(self, leaf: Queue) -> Standing | None:
        if leaf is self._leaf or self._fence not in leaf.lineage or leaf.properties.preemption_policy == "disabled":
            return None
        asker_side = [queue for queue in self._leaf.lineage if queue not in leaf.lineage]
        victim_side = tuple(queue for queue in leaf.lineage if queue not in self._leaf.lineage)
        guarantee = entitlement(asker_side, self._demand)
        return Standing(priority_through(asker_side, self._ask.priority), victim_side, guarantee) if guarantee else None
