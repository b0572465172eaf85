"""Who must make way for a preemptor, and on what grounds."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable

from shim.core.actions.reclaim.for_quota import victims_for_quota
from shim.core.actions.reclaim.rules import PreemptorDemand, VictimRules, exceeded_max
from shim.core.actions.reclaim.victims import Bundle, Resort, Selection, Terms, pods_of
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
        self.undercuts = False  # the victims take their queue below a guarantee

    @property
    @abstractmethod
    def terms(self) -> Terms: ...

    def selection(self, resort: Resort = Resort.OPTED_OUT, deferred: set[Resort] | None = None) -> Selection:
        return Selection(self._partition, self.terms, resort, deferred)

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
        return reason is Reason.BACKFILL or (
            reservation in self._partition.reservations.lendable and self._priority > reservation.priority
        )


class Guarantee(Policy):
    """A queue that is short of its guarantee takes from queues that have borrowed. Some may also preempt within."""

    def __init__(self, partition: Partition, group: PodGroup) -> None:
        super().__init__(partition, group)
        amounts, lineage = partition.amounts.least_demand(self.members), self.app.queue.lineage
        guaranteed = tuple(name for name in amounts if any(name in queue.guaranteed for queue in lineage))
        self._demand = PreemptorDemand(amounts, (), guaranteed)
        self._rules = VictimRules(self.app.queue, self._priority, self._demand)
        self.grounds = self._rules.entitlement.words if self._rules.entitlement else ""
        if not self.objection():
            self._demand = self._demand._replace(lacking=self._lacking())
            self._rules = VictimRules(self.app.queue, self._priority, self._demand)

    @property
    def terms(self) -> Terms:
        return Terms(self._rules.protectors, self._demand, self.members[0])

    def objection(self) -> str:
        if not all(member.may_preempt for member in self.members):
            return "the preemptionPolicy of a member of its gang is Never"
        objection = "" if self.app.queue.properties.preempts_within else self._objection_beyond_its_queue()
        return objection or (LIMITED if self._is_limited() else "")

    def reaches(self, priority: int) -> bool:
        return self._rules.reach(priority)

    def headroom(self, member: Ask) -> Resources:
        """A queue's max is to allow the least that the member needs, as `for_quota` will see to that."""
        least = self._partition.amounts.least_demand([member])
        leaving = {queue.account: queue.leaving for queue in self.app.queue.lineage}
        remaining: dict[str, int] = {}
        for account in self.app.accounts:
            for name, most in account.max.items():
                left = most - account.allocated.get(name, 0) + leaving.get(account, {}).get(name, 0)
                left = max(left, least.get(name, 0) if account.is_queue else 0)
                remaining[name] = min(left, remaining.get(name, left))
        return remaining

    def for_quota(self, placeholders: list[Ask]) -> list[Bundle]:
        excess: dict[str, int] = {}
        charged = _charged(placeholders)
        for queue in self.app.queue.lineage:
            for name, amount in exceeded_max(queue, charged).items():
                excess[name] = max(amount, excess.get(name, 0))
        if not excess:
            return []
        return victims_for_quota(self._rules.fence, excess, self.selection(), self._partition.terminating)

    def allows(self, placeholders: list[Ask], bundles: list[Bundle]) -> bool:
        charged = _charged(placeholders)
        demand = self._demand._replace(amounts=charged)
        rules = VictimRules(self.app.queue, self._priority, demand)
        selection = Selection(self._partition, Terms(rules.protectors, demand, self.members[0]))
        if any(map(selection.admit, bundles)):
            return False
        self.undercuts, leaf = selection.undercuts, self.app.queue
        if bundles and all(ask.app and ask.app.queue is leaf for ask in pods_of(bundles)):
            self.grounds = f"it has a higher priority in queue {leaf.path}"
        return True

    def _may_borrow(self, reservation: Reservation) -> bool:
        """What is reserved for a job is as safe as the job would be once it runs."""
        app = reservation.app
        return super()._may_borrow(reservation) and not (app and self._rules.shielded(app.queue, reservation.priority))

    def _objection_beyond_its_queue(self) -> str:
        leaf, entitlement = self.app.queue, self._rules.entitlement
        if not entitlement:
            return f"queue {leaf.path} is guaranteed nothing that it asks for"
        if not entitlement.holds:
            return entitlement.words
        return (
            f"queue {leaf.path} is a fence, and preemption.within is not enabled" if self._rules.fence is leaf else ""
        )

    def _lacking(self) -> tuple[str, ...]:
        """If no one resource is to blame, they all are."""
        amounts, demand = self._partition.amounts, self._demand.amounts
        lacking = {name for queue in self.app.queue.lineage for name in exceeded_max(queue, demand)}
        counts = Counter(member.task_group for member in self.members)
        for member in {member.task_group: member for member in self.members}.values():
            needs = amounts.needs(member)
            for need in needs.amounts:
                if (
                    amounts.places(member, needs._replace(amounts=(need,)), "", borrowing=False)
                    < counts[member.task_group]
                ):
                    lacking.add(need[0])
        # The same devices count under several names.
        devices = any("/" in name for name in lacking)
        return tuple(name for name in demand if not lacking or name in lacking or (devices and "/" in name))

    def _is_limited(self) -> bool:
        """By a number of applications, or by a user's or group's limit."""
        limits, demand = (account for account in self.app.accounts if not account.is_queue), self._demand.amounts
        spent = any(demand.get(name, 0) > limit.remaining(name) for limit in limits for name in limit.max)
        return spent or over_quota(self.app, {}) is not None


class RequiredNode(Policy):
    """A DaemonSet's pod takes from any pod of no higher priority on its node, whatever the guarantees."""

    def __init__(self, partition: Partition, group: PodGroup) -> None:
        super().__init__(partition, group)
        self.grounds = f"it can run only on {self.members[0].required_node}"

    @property
    def terms(self) -> Terms:
        return Terms(self._protectors, PreemptorDemand({}), honours_min_runtime=False)

    def _protectors(self, victim: Ask) -> Side | str:
        return () if victim.priority <= self._priority else "of higher priority"


def policy_for(partition: Partition, group: PodGroup) -> Policy | None:
    if not (asks := group.unplaced()):
        return None
    return (RequiredNode if len(asks) == 1 and asks[0].required_node else Guarantee)(partition, group)


def _charged(placeholders: list[Ask]) -> dict[str, int]:
    """The resources that they use, as a demand for none of each: placed, they count in their queues already."""
    return {name: 0 for ask in placeholders for name in footprint(ask)}
