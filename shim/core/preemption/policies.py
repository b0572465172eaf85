"""Who must make way in a search for room, and on what grounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from shim.core.partition import Partition
from shim.core.preemption.departures import footprint
from shim.core.preemption.laws import Laws, Side, exceeded_max
from shim.core.preemption.shedding import shed
from shim.core.preemption.victims import Bundle, Chooser, Selection
from shim.core.state.accounts import over_quota
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.nodes import Node
from shim.model.resources import Resources, add_into
from shim.util.ranking import Rank

LIMITED = "a limit holds it back, and limits start no preemption"


class Policy(ABC):
    """For one search. It also keeps the pods that the search has chosen so far, which are said to be marked."""

    evicts = True

    def __init__(self, partition: Partition, app: Application, seats: list[Ask]) -> None:
        self._partition, self.app, self.seats = partition, app, seats
        self._priority = min(seat.priority for seat in seats)
        self._marked: dict[Node, dict[Ask, None]] = {}
        self.grounds = ""  # for the events

    @abstractmethod
    def chooser(self, *, opted_out: bool) -> Chooser:
        """A fresh one, which takes pods that opted out of preemption or not."""

    def objection(self) -> str:
        """Why no search should begin, if none should."""
        return ""

    def reaches(self, priority: int) -> bool:
        """Whether some pod of this priority could be made to go."""
        return True

    def headroom(self, seat: Ask) -> Resources:
        """What its quotas are to allow the seat."""
        return {}

    def for_quota(self, stand_ins: list[Ask]) -> list[Bundle]:
        """Those that must go besides, once all seats have their nodes."""
        return []

    def within_quota(self, stand_ins: list[Ask]) -> bool:
        charged = _charged(stand_ins)
        return not any(exceeded_max(queue, charged) for queue in self.app.queue.lineage)

    def allows(self, stand_ins: list[Ask], bundles: list[Bundle]) -> bool:
        """Whether the bundles, which are not marked, may still go. Much may have changed since they were chosen."""
        return True

    def going(self, node: Node) -> list[Ask]:
        """Those that need no further eviction to make way."""
        partition = self._partition
        soft = [ask for ask in node.asks.values() if ask.stand_in and not ask.app] if self.evicts else []
        return [*partition.departures.on(node), *soft, *(ask for ask in self._marked.get(node, ()) if ask.node)]

    def vacated(self) -> list[Node]:
        """The nodes from which some are `going` for this search alone, the latest first."""
        soft = self._partition.holds.soft if self.evicts else ()
        kept = (ask.node for hold in soft for ask in hold.stand_ins if ask.node)
        return list(dict.fromkeys([*reversed(self._marked), *kept]))

    def mark(self, asks: Iterable[Ask]) -> None:
        for ask in asks:
            if ask.node and ask not in self._partition.departures:
                self._marked[ask.node] = self._marked.pop(ask.node, {}) | {ask: None}
                if self.evicts:
                    self._partition.departures.pencil(ask)

    def unmark_all(self) -> None:
        for asks in self._marked.values():
            for ask in asks:
                self._partition.departures.erase(ask)
        self._marked.clear()


class Guarantee(Policy):
    """A queue that is short of its guarantee takes from queues that are above theirs."""

    def __init__(self, partition: Partition, app: Application, seats: list[Ask]) -> None:
        super().__init__(partition, app, seats)
        self._demand = _least_demand(partition, seats)
        self._laws = Laws(app.queue, self._priority, self._demand)
        self.grounds = self._laws.entitlement.words if self._laws.entitlement else ""

    def objection(self) -> str:
        leaf, entitlement = self.app.queue, self._laws.entitlement
        if not all(seat.may_preempt for seat in self.seats):
            return "the preemptionPolicy of a member of its gang is Never"
        if not entitlement:
            return f"queue {leaf.path} is guaranteed nothing that it asks for"
        if not entitlement.holds:
            return entitlement.words
        if self._laws.fence is leaf:
            return f"queue {leaf.path} is a fence, and no pod preempts within its own queue"
        return LIMITED if self._is_limited() else ""

    def chooser(self, *, opted_out: bool) -> Chooser:
        return Selection(self._partition, self._laws.protectors, self._demand, opted_out=opted_out)

    def reaches(self, priority: int) -> bool:
        return self._laws.reach(priority)

    def headroom(self, seat: Ask) -> Resources:
        """A queue's max is to allow the least that the seat needs, as `for_quota` will see to that."""
        least = self._partition.framework.devices.least_charge(seat)
        leaving = {queue.account: queue.leaving for queue in self.app.queue.lineage}
        room: dict[str, int] = {}
        for account in self.app.accounts:
            for name, most in account.max.items():
                left = most - account.allocated.get(name, 0) + leaving.get(account, {}).get(name, 0)
                left = max(left, least.get(name, 0) if account.is_queue else 0)
                room[name] = min(left, room.get(name, left))
        return room

    def for_quota(self, stand_ins: list[Ask]) -> list[Bundle]:
        excess: dict[str, int] = {}
        charged = _charged(stand_ins)
        for queue in self.app.queue.lineage:
            for name, amount in exceeded_max(queue, charged).items():
                excess[name] = max(amount, excess.get(name, 0))
        if not excess:
            return []
        return shed(self._laws.fence, excess, self.chooser(opted_out=True), self._partition.departures)

    def allows(self, stand_ins: list[Ask], bundles: list[Bundle]) -> bool:
        charged = _charged(stand_ins)
        laws = Laws(self.app.queue, self._priority, charged)
        selection = Selection(self._partition, laws.protectors, charged, opted_out=True)
        return not any(map(selection.admit, bundles))

    def _is_limited(self) -> bool:
        """By a number of applications, or by a user's or group's limit."""
        limits = (account for account in self.app.accounts if not account.is_queue)
        spent = any(self._demand.get(name, 0) > limit.room(name) for limit in limits for name in limit.max)
        return spent or over_quota(self.app, {}) is not None


class RequiredNode(Policy):
    """A DaemonSet's pod takes from any pod of no higher priority on its node, whatever the guarantees."""

    def __init__(self, partition: Partition, app: Application, seats: list[Ask]) -> None:
        super().__init__(partition, app, seats)
        self.grounds = f"it can run only on {seats[0].required_node}"

    def chooser(self, *, opted_out: bool) -> Chooser:
        return Selection(self._partition, self._protectors, {}, opted_out=opted_out)

    def _protectors(self, victim: Ask) -> Side | str:
        return () if victim.priority <= self._priority else "of higher priority"


class Patience(Policy):
    """Evicts nobody. It is its own chooser, of the pods whose end to wait for, and the room that they leave is kept."""

    evicts = False

    def chooser(self, *, opted_out: bool) -> Chooser:
        return self

    def within_quota(self, stand_ins: list[Ask]) -> bool:
        return True

    def refusal(self, ask: Ask) -> str:
        return "" if ask.app and ask.key in self._partition.asks and not ask.required_node else "not expected to end"

    def order(self, ask: Ask, relief: float) -> Rank:
        return (not relief, -ask.created, -ask.arrival)

    def take(self, ask: Ask) -> Bundle | str:
        return [ask]

    def cost(self, victims: list[Ask]) -> Rank:
        """Young pods are those that come and go. An old one may be a service, which never ends."""
        return (-min((ask.created for ask in victims), default=float("inf")), len(victims))


def _charged(stand_ins: list[Ask]) -> dict[str, int]:
    """The resources that they use, as a demand for none of each: placed, they count in their queues already."""
    return {name: 0 for ask in stand_ins for name in footprint(ask)}


def _least_demand(partition: Partition, seats: list[Ask]) -> dict[str, int]:
    """What the seats will be charged together at the least. A claim that several share counts once."""
    devices = partition.framework.devices
    total: dict[str, int] = {}
    counted: set[str] = set()
    for seat in seats:
        add_into(total, seat.resources)
        own = tuple(entry for entry in seat.claims if not entry.claim or entry.claim not in counted)
        counted.update(entry.claim for entry in own)
        if own == seat.claims:
            add_into(total, devices.least_charge(seat))
            continue
        probe = replace(seat, key=f"{seat.key}/probe", claims=own, placeholder=True)
        devices.track(probe)
        add_into(total, devices.least_charge(probe))
        devices.untrack(probe)
    return total
