"""Who must make way in a search for room, and on what grounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from shim.core.actions.reclaim.rules import VictimRules, exceeded_max
from shim.core.actions.reclaim.victims import Bundle, Selection, victims_for_quota
from shim.core.partition import Partition
from shim.core.state.accounts import over_quota
from shim.core.state.asks import Ask, footprint
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import PodGroup
from shim.core.state.queues import Side
from shim.core.state.reservations import Reason, Reservation
from shim.model.resources import Resources

LIMITED = "a limit holds it back, and limits start no preemption"


class Policy(ABC):
    """For one search. It also keeps the pods that the search has chosen so far, which are said to be marked."""

    def __init__(self, partition: Partition, group: PodGroup) -> None:
        self._partition, self.group, self.app, self.members = partition, group, group.app, group.unplaced()
        self._priority = min(member.priority for member in self.members)
        self._marked: dict[Node, dict[Ask, None]] = {}
        self.grounds = ""  # for the events

    @abstractmethod
    def selection(self, *, opted_out: bool) -> Selection:
        """A fresh one, which takes pods that opted out of preemption or not."""

    def objection(self) -> str:
        """Why no search should begin, if none should."""
        return ""

    def reaches(self, priority: int) -> bool:
        """Whether some pod of this priority could be made to go."""
        return True

    def headroom(self, member: Ask) -> Resources:
        """What its quotas are to allow the member."""
        return {}

    def for_quota(self, placeholders: list[Ask]) -> list[Bundle]:
        """Those that must go besides, once all members have their nodes."""
        return []

    def within_quota(self, placeholders: list[Ask]) -> bool:
        charged = _charged(placeholders)
        return not any(exceeded_max(queue, charged) for queue in self.app.queue.lineage)

    def allows(self, placeholders: list[Ask], bundles: list[Bundle]) -> bool:
        """Whether the bundles, which are not marked, may still go. Much may have changed since they were chosen."""
        return True

    def going(self, node: Node) -> list[Ask]:
        """Those that need no further eviction to make way."""
        partition = self._partition
        lent = [ask for ask in node.asks.values() if ask.reservation and self._may_borrow(ask.reservation)]
        return [*partition.terminating.on(node), *lent, *(ask for ask in self._marked.get(node, ()) if ask.node)]

    def vacated(self) -> list[Node]:
        """The nodes from which some are `going` for this search alone, the latest first."""
        lent = filter(self._may_borrow, self._partition.reservations.lendable)
        return list(dict.fromkeys([*reversed(self._marked), *(node for each in lent for node in each.nodes())]))

    def mark(self, asks: Iterable[Ask]) -> None:
        for ask in asks:
            if ask.node and ask not in self._partition.terminating:
                self._marked[ask.node] = self._marked.pop(ask.node, {}) | {ask: None}
                self._partition.terminating.mark(ask)

    def unmark_all(self) -> None:
        for asks in self._marked.values():
            for ask in asks:
                self._partition.terminating.unmark(ask)
        self._marked.clear()

    def _may_borrow(self, reservation: Reservation) -> bool:
        reason = reservation.reason
        return reason is Reason.BACKFILL or (reason is Reason.NOMINATION and self._priority > reservation.priority)


class Guarantee(Policy):
    """A queue that is short of its guarantee takes from queues that are above theirs."""

    def __init__(self, partition: Partition, group: PodGroup) -> None:
        super().__init__(partition, group)
        self._demand = partition.amounts.least_demand(self.members)
        self._rules = VictimRules(self.app.queue, self._priority, self._demand)
        self.grounds = self._rules.entitlement.words if self._rules.entitlement else ""

    def objection(self) -> str:
        leaf, entitlement = self.app.queue, self._rules.entitlement
        if not all(member.may_preempt for member in self.members):
            return "the preemptionPolicy of a member of its gang is Never"
        if not entitlement:
            return f"queue {leaf.path} is guaranteed nothing that it asks for"
        if not entitlement.holds:
            return entitlement.words
        if self._rules.fence is leaf:
            return f"queue {leaf.path} is a fence, and no pod preempts within its own queue"
        return LIMITED if self._is_limited() else ""

    def selection(self, *, opted_out: bool) -> Selection:
        return Selection(self._partition, self._rules.protectors, self._demand, opted_out=opted_out)

    def reaches(self, priority: int) -> bool:
        return self._rules.reach(priority)

    def headroom(self, member: Ask) -> Resources:
        """A queue's max is to allow the least that the member needs, as `for_quota` will see to that."""
        least = self._partition.amounts.least_demand([member])
        leaving = {queue.account: queue.leaving for queue in self.app.queue.lineage}
        room: dict[str, int] = {}
        for account in self.app.accounts:
            for name, most in account.max.items():
                left = most - account.allocated.get(name, 0) + leaving.get(account, {}).get(name, 0)
                left = max(left, least.get(name, 0) if account.is_queue else 0)
                room[name] = min(left, room.get(name, left))
        return room

    def for_quota(self, placeholders: list[Ask]) -> list[Bundle]:
        excess: dict[str, int] = {}
        charged = _charged(placeholders)
        for queue in self.app.queue.lineage:
            for name, amount in exceeded_max(queue, charged).items():
                excess[name] = max(amount, excess.get(name, 0))
        if not excess:
            return []
        return victims_for_quota(self._rules.fence, excess, self.selection(opted_out=True), self._partition.terminating)

    def allows(self, placeholders: list[Ask], bundles: list[Bundle]) -> bool:
        charged = _charged(placeholders)
        rules = VictimRules(self.app.queue, self._priority, charged)
        selection = Selection(self._partition, rules.protectors, charged, opted_out=True)
        return not any(map(selection.admit, bundles))

    def _is_limited(self) -> bool:
        """By a number of applications, or by a user's or group's limit."""
        limits = (account for account in self.app.accounts if not account.is_queue)
        spent = any(self._demand.get(name, 0) > limit.room(name) for limit in limits for name in limit.max)
        return spent or over_quota(self.app, {}) is not None


class RequiredNode(Policy):
    """A DaemonSet's pod takes from any pod of no higher priority on its node, whatever the guarantees."""

    def __init__(self, partition: Partition, group: PodGroup) -> None:
        super().__init__(partition, group)
        self.grounds = f"it can run only on {self.members[0].required_node}"

    def selection(self, *, opted_out: bool) -> Selection:
        return Selection(self._partition, self._protectors, {}, opted_out=opted_out)

    def _protectors(self, victim: Ask) -> Side | str:
        return () if victim.priority <= self._priority else "of higher priority"


def policy_for(partition: Partition, group: PodGroup) -> Policy | None:
    if not (asks := group.unplaced()):
        return None
    return (RequiredNode if len(asks) == 1 and asks[0].required_node else Guarantee)(partition, group)


def _charged(placeholders: list[Ask]) -> dict[str, int]:
    """The resources that they use, as a demand for none of each: placed, they count in their queues already."""
    return {name: 0 for ask in placeholders for name in footprint(ask)}
