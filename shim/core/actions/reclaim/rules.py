"""Who may take from whom. Only the queues below their common ancestor have a say."""

from typing import NamedTuple

from shim.core.state.asks import Ask
from shim.core.state.queues import Queue, Side, leaves_in_use, priority_lead, priority_through, side_of
from shim.model.resources import Resources, spell_amount


class PreemptorDemand(NamedTuple):
    amounts: Resources
    lacking: tuple[str, ...] = ()  # the names that no node, or no quota, has enough of
    guaranteed: tuple[str, ...] = ()  # the names that the asker's queues are guaranteed


class Entitlement(NamedTuple):
    holds: bool
    words: str


class _Standing(NamedTuple):
    """An asker's right against one leaf queue."""

    priority: int  # the asker's, as the common ancestor sees it
    victim_side: Side


def disabled_in(leaf: Queue) -> str:
    """The refusal for its pods, if none of them may be taken."""
    disabled = leaf.properties.preemption_policy == "disabled"
    return f"in queue {leaf.path}, where preemption is disabled" if disabled else ""


def staying(queue: Queue, resource: str) -> int:
    return queue.account.allocated.get(resource, 0) - queue.leaving.get(resource, 0)


def exceeded_max(queue: Queue, demand: Resources) -> dict[str, int]:
    """By how much the queue would pass its max, once those that are leaving have left."""
    most = queue.account.max
    excess = {name: staying(queue, name) + amount - most[name] for name, amount in demand.items() if name in most}
    return {name: amount for name, amount in excess.items() if amount > 0}


def spares(queue: Queue, taken: Resources, amounts: Resources, demand: PreemptorDemand) -> bool:
    """Whether a queue that has given up `taken` stays at its guarantee without `amounts` too.

    It must be above its guarantee, if possible in something that the victim uses, and may fall below it in nothing.
    Where it is short already it may get shorter, as few queues fill all their guarantees, but not in a wanted device.
    """
    surplus = _surplus(queue, taken)
    used = [name for name in surplus if name in amounts]
    for name in used:
        if surplus[name] < amounts[name] and (surplus[name] >= 0 or (_is_device(name) and name in demand.amounts)):
            return False
    return any(surplus[name] > 0 for name in used or surplus)


def has_borrowed(
    queue: Queue, taken: Resources, amounts: Resources, demand: PreemptorDemand, *, whole_gang: bool
) -> bool:
    """Whether `amounts` hold something that the asker lacks, and that the queue has beyond its own guarantee of it.

    Its guarantees of other things then give way, if the asker has no quarrel with them or they are worth less.
    A gang goes whole even if only a part of it is borrowed.
    """
    surplus = _surplus(queue, taken)
    short = [name for name, left in surplus.items() if left < amounts.get(name, left) and not (whole_gang and left > 0)]
    lacks_devices = any(map(_is_device, demand.lacking))

    def gives_way(name: str, wanted: str) -> bool:
        if _is_device(name):
            return surplus[name] < 0 and not lacks_devices
        return _is_device(wanted) or (surplus[name] < 0 and name not in demand.lacking)

    for name in demand.lacking:
        if name in amounts and (name in demand.guaranteed or (whole_gang and name in surplus)):
            borrowed = surplus.get(name, staying(queue, name) - taken.get(name, 0))
            if borrowed >= (1 if whole_gang else amounts[name]) and all(gives_way(each, name) for each in short):
                return True
    return False


def _surplus(queue: Queue, taken: Resources) -> dict[str, int]:
    return {name: staying(queue, name) - taken.get(name, 0) - least for name, least in queue.guaranteed.items()}


def _is_device(resource: str) -> bool:
    return "/" in resource


class VictimRules:
    """For one pod or gang. Its own queues are read once, so that what a search reserves does not count twice."""

    def __init__(self, leaf: Queue, priority: int, wanted: PreemptorDemand) -> None:
        self._leaf, self._priority, self._demand, demand = leaf, priority, wanted, wanted.amounts
        lineage = leaf.lineage
        self.fence = next((queue for queue in lineage if _fences(queue, demand)), lineage[-1])
        self._entitlements = [_entitlement(lineage[:length], demand) for length in range(len(lineage) + 1)]
        self.entitlement = next(filter(None, self._entitlements), None)  # the nearest
        self._standings: dict[Queue, _Standing | str] = {}

    def protectors(self, victim: Ask) -> Side | str:
        """The queues whose guarantees must hold without the victim, or why it may not be taken at all."""
        assert victim.app
        return self._protectors(victim.app.queue, victim.priority)

    def reach(self, priority: int) -> bool:
        """Whether some queue could be made to give up a pod of this priority."""
        sides = (self._protectors(leaf, priority) for leaf in leaves_in_use(self.fence))
        return any(not isinstance(side, str) for side in sides)

    def shielded(self, leaf: Queue, priority: int) -> bool:
        """Whether a job of another queue is out of reach, whatever its queue uses."""
        outranks = priority_lead(self._leaf, self._priority, leaf, priority) < 0
        return leaf is not self._leaf and (outranks or bool(disabled_in(leaf)))

    def _protectors(self, leaf: Queue, priority: int) -> Side | str:
        if leaf not in self._standings:
            self._standings[leaf] = self._weigh(leaf)
        standing = self._standings[leaf]
        if isinstance(standing, str):
            return standing
        if priority_through(standing.victim_side, priority) > standing.priority:
            return "of no lower priority" if leaf is self._leaf else "of higher priority"
        return standing.victim_side

    def _weigh(self, leaf: Queue) -> _Standing | str:
        if leaf is self._leaf:
            within = leaf.properties.preempts_within and not disabled_in(leaf)
            return _Standing(self._priority - 1, ()) if within else "in the same queue"
        if self.fence not in leaf.lineage:
            return f"outside the fence of queue {self.fence.path}"
        if refusal := disabled_in(leaf):
            return refusal
        asker_side, victim_side = side_of(self._leaf, leaf), side_of(leaf, self._leaf)
        entitlement = self._entitlements[len(asker_side)]
        if not entitlement:
            return f"in queue {leaf.path}, which shares the guarantee"
        if not entitlement.holds:
            return f"out of reach, as {entitlement.words}"
        for queue in victim_side:
            surplus = _surplus(queue, {})
            unguaranteed = (
                name for name in self._demand.lacking if name in self._demand.guaranteed and name not in surplus
            )
            if surplus and max(surplus.values()) <= 0 and not any(staying(queue, name) for name in unguaranteed):
                return f"within the guarantee of queue {queue.path}"
        return _Standing(priority_through(asker_side, self._priority), victim_side)


def _fences(queue: Queue, demand: Resources) -> bool:
    return queue.properties.preemption_policy == "fence" or bool(exceeded_max(queue, demand))


def _entitlement(side: Side, demand: Resources) -> Entitlement | None:
    """None if nothing of the demand is guaranteed. For each resource the nearest guarantee counts."""
    found: dict[str, str] = {}
    for queue in side:
        for name, amount in queue.guaranteed.items():
            if name in demand and name not in found:
                found[name] = f"queue {queue.path} is guaranteed {spell_amount(name, amount)} {name}"
                if (total := staying(queue, name) + demand[name]) > amount:
                    return Entitlement(False, f"{found[name]} and would use {spell_amount(name, total)}")
    return Entitlement(True, " and ".join(found.values())) if found else None
