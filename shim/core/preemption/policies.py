"""Who must make way in a search for room, and on what grounds."""

from collections.abc import Callable, Iterator
from functools import partial

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.preemption.clearing import Chooser
from shim.core.preemption.departures import footprint
from shim.core.preemption.laws import Laws, entitlement, exceeded_max, fence, staying
from shim.core.preemption.victims import Bundle, Selection, cost, is_surplus
from shim.core.queues.queue import Queue
from shim.model.resources import Resources, add_into


class Policy:
    """The base evicts nobody and counts only on those that are leaving anyway."""

    evicts = True

    def __init__(self, partition: Partition, app: Application) -> None:
        self._partition, self._app = partition, app
        self.payer: Application | None = app
        self.grounds = ""  # for the events

    def begin(self, seat: Ask, demand: Resources) -> list[Bundle] | None:
        """Called for each seat in turn. Gives those that must go for its quota, or None if it has no right to room."""
        return []

    def choosers(self) -> list[Callable[[], Chooser]]:
        """Each is tried on all nodes before the next."""
        return []

    def going(self, node: Node) -> list[Ask]:
        holds = self._partition.holds
        soft = [ask for ask in node.asks.values() if ask.stand_in and not ask.app] if holds.soft else []
        return [*self._partition.departures.nodes.get(node, {}).values(), *soft]

    def vacating(self) -> Iterator[tuple[Node, int | None]]:
        """The nodes that some are `going` from, each with a version of that where there is one."""
        yield from list(self._partition.departures.versions.items())
        soft = {ask.node: None for hold in self._partition.holds.soft for ask in hold.stand_ins if ask.node}
        yield from soft.items()

    def mark(self, bundle: Bundle) -> None:
        for ask in bundle:
            self._partition.mark_victim(ask)

    def unmark(self, bundle: Bundle) -> None:
        for ask in bundle:
            self._partition.reprieve(ask.key)

    def headroom(self) -> dict[str, int]:
        """What its quotas will allow once those that are leaving have left."""
        room: dict[str, int] = {}
        leaving = {queue.account: queue.leaving for queue in self._app.queue.lineage}
        for account in self._app.accounts:
            for name, most in account.max.items():
                left = most - account.allocated.get(name, 0) + leaving.get(account, {}).get(name, 0)
                room[name] = max(0, min(left, room.get(name, left)))
        return room

    def within_quota(self, stand_ins: list[Ask]) -> bool:
        used = {name for ask in stand_ins for name in footprint(ask)}
        lineage = self._app.queue.lineage
        return all(staying(q, name) <= most for q in lineage for name, most in q.account.max.items() if name in used)


class Guarantee(Policy):
    """A queue that is short of its guarantee takes from queues that are above theirs."""

    def begin(self, seat: Ask, demand: Resources) -> list[Bundle] | None:
        leaf = self._app.queue
        limits = (account for account in self._app.accounts if not account.is_queue)
        self.grounds = entitlement(leaf.lineage, demand)
        if not self.grounds or any(demand.get(name, 0) > each.room(name) for each in limits for name in each.max):
            return None
        self._seat, self._demand = seat, demand
        self._fence = fence(leaf, demand)
        selection = self._selection(opted_out=True)
        bundles: list[Bundle] = []
        for queue in leaf.lineage:
            excess = exceeded_max(queue, demand)
            for bundle in bundles:
                _subtract(excess, bundle)
            bundles += shed(self._fence, excess, selection) if excess else []
            if excess:
                return None
        return bundles

    def choosers(self) -> list[Callable[[], Chooser]]:
        laws = self._laws()
        if not any(laws.standing(leaf) for leaf in _leaves_in_use(self._fence)):
            return []
        return [partial(self._selection, opted_out=opted_out) for opted_out in (False, True)]

    def _laws(self) -> Laws:
        return Laws(self._app, self._seat, self._demand, self._fence)

    def _selection(self, *, opted_out: bool) -> Selection:
        return Selection(self._partition, self._laws().protectors, self._demand, opted_out=opted_out)


class RequiredNode(Policy):
    """A DaemonSet's pod takes from any pod of no higher priority on its node, whatever the guarantees."""

    def begin(self, seat: Ask, demand: Resources) -> list[Bundle] | None:
        self.grounds = f"it can run only on {seat.required_node}"
        self._priority = seat.priority
        return []

    def choosers(self) -> list[Callable[[], Chooser]]:
        return [partial(Selection, self._partition, self._protectors, {}, opted_out=out) for out in (False, True)]

    def _protectors(self, victim: Ask) -> tuple[Queue, ...] | None:
        return () if victim.priority <= self._priority else None


class Patience(Policy):
    """Evicts nobody. It picks our pods whose end to wait for, and keeps the room that they leave."""

    evicts = False

    def __init__(self, partition: Partition, app: Application) -> None:
        super().__init__(partition, app)
        self.payer = None
        self._awaited: dict[Node, dict[Ask, None]] = {}
        self._latest: Node | None = None

    def choosers(self) -> list[Callable[[], Chooser]]:
        return [lambda: self]

    def may_take(self, ask: Ask) -> bool:
        return ask.app is not None and ask.key in self._partition.asks and not ask.required_node

    def take(self, ask: Ask) -> Bundle | None:
        return [ask]

    def going(self, node: Node) -> list[Ask]:
        leaving = self._partition.departures.nodes.get(node, {}).values()
        return [ask for ask in dict.fromkeys([*leaving, *self._awaited.get(node, ())]) if ask.node is node]

    def vacating(self) -> Iterator[tuple[Node, int | None]]:
        if self._latest:
            yield self._latest, None
        yield from list(self._partition.departures.versions.items())

    def mark(self, bundle: Bundle) -> None:
        for ask in bundle:
            if ask.node:
                self._latest = ask.node
                self._awaited.setdefault(ask.node, {})[ask] = None

    def unmark(self, bundle: Bundle) -> None:
        for ask in bundle:
            if ask.node:
                self._awaited[ask.node].pop(ask, None)

    def within_quota(self, stand_ins: list[Ask]) -> bool:
        return True


def shed(queue: Queue, left: dict[str, int], selection: Selection) -> list[Bundle]:
    """The cheapest pods within the queue that use an excess between them. What they do not cover stays in `left`."""
    pods = (ask for leaf in _leaves_in_use(queue) for app in leaf.apps.values() for ask in app.asks.values())
    candidates = [ask for ask in pods if ask.node and selection.may_take(ask)]
    bundles = []
    for ask in sorted(candidates, key=lambda ask: (not ask.preemptible, not is_surplus(ask), cost([ask]))):
        if not left:
            break
        if any(name in left for name in footprint(ask)) and (bundle := selection.take(ask)):
            bundles.append(bundle)
            _subtract(left, bundle)
    return bundles


def _subtract(excess: dict[str, int], bundle: Bundle) -> None:
    for ask in bundle:
        add_into(excess, footprint(ask), -1)
    for name in [name for name, amount in excess.items() if amount <= 0]:
        del excess[name]


def _leaves_in_use(queue: Queue) -> Iterator[Queue]:
    if queue.apps:
        yield queue
    for child in queue.children.values():
        if child.account.allocated:
            yield from _leaves_in_use(child)
