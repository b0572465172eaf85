"""What applications and queues are waiting for, devices included."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from shim.core.partition import Partition
from shim.core.simulation.query import Work
from shim.core.state.applications import Application
from shim.core.state.asks import Ask, footprint
from shim.core.state.queues import Queue
from shim.model.resources import Resources


@dataclass
class PodTotals:
    placed: int = 0  # pods, and so no placeholders
    waiting: int = 0
    pending: Counter[str] = field(default_factory=Counter)
    preempting: Counter[str] = field(default_factory=Counter)

    def add(self, other: "PodTotals") -> None:
        self.placed += other.placed
        self.waiting += other.waiting
        self.pending.update(other.pending)
        self.preempting.update(other.preempting)


def live_asks(partition: Partition, asks: Iterable[Ask]) -> Iterator[Ask]:
    """Those that the core still has when their turn comes."""
    return (ask for ask in list(asks) if partition.asks.get(ask.key) is ask)


def size_of(partition: Partition, ask: Ask) -> Resources:
    """With the devices that it is charged, or will be at the least."""
    devices = ask.device_charge if ask.node else partition.framework.devices.least_charge(ask)
    return Counter(ask.resources) + Counter(devices) if devices else ask.resources


def app_demand(partition: Partition, app: Application) -> Work[PodTotals]:
    demand = PodTotals()
    for ask in live_asks(partition, app.asks.values()):
        if ask.node is None:
            demand.waiting += not ask.reservation
            demand.pending.update(size_of(partition, ask))
        else:
            demand.placed += not ask.reservation
            if ask.preempted:
                demand.preempting.update(size_of(partition, ask))
        yield None
    return demand


def backfill_reservations(partition: Partition, wanted: Callable[[Application], bool]) -> Counter[str]:
    """What they reserve on nodes for those applications. No queue is charged for it."""
    total: Counter[str] = Counter()
    for reservation in partition.reservations.lendable:
        for ask in reservation.placeholders.values() if reservation.app and wanted(reservation.app) else ():
            total.update(footprint(ask))
    return total


def queue_demands(partition: Partition, top: Queue) -> Work[defaultdict[Queue, PodTotals]]:
    """Of `top` and each queue below it."""
    demands: defaultdict[Queue, PodTotals] = defaultdict(PodTotals)
    for queue in subtree(top):
        own = PodTotals()
        for app in list(queue.apps.values()):
            own.add((yield from app_demand(partition, app)))
        for above in queue.lineage:
            demands[above].add(own)
        yield None
    return demands


def subtree(top: Queue) -> Iterator[Queue]:
    """Parents first, and siblings by name."""
    yield top
    for _, child in sorted(top.children.items()):
        yield from subtree(child)
