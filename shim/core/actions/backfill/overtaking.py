"""Whether a waiting job has been passed over, going by what each leaf queue has had placed."""

from shim.core.partition import Partition
from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.order import DUE, ask_rank
from shim.core.state.asks import Ask, footprint
from shim.core.state.pod_groups import pod_group_of
from shim.core.state.queues import Start, side_of
from shim.core.state.reservations import Reservation
from shim.model.resources import add_into

# How much of the past counts: sizes of job in each leaf, and other leaves.
SIZES_KEPT = 16
LEAVES_KEPT = 8


def record_start(partition: Partition, asks: list[Ask]) -> None:
    """The asks have just been placed together. The backlog still has the ranks by which they were chosen."""
    backlog, served, ask = partition.backlog, partition.queues.served, asks[0]
    assert ask.app
    leaf, size = ask.app.queue, footprint(ask)
    for other in asks[1:]:
        add_into(size, footprint(other))
    key, rank, youngest = (ask.priority, *size.items()), backlog.app_rank(ask.app) + ask_rank(ask), ask.arrival
    if (before := leaf.starts.pop(key, None)) and not leaf.properties.fair:
        rank, youngest = max(rank, before.rank), max(youngest, before.youngest)
    queue_ranks = tuple([backlog.queue_rank(queue) for queue in leaf.lineage])
    rank_after = backlog.app_rank_now(ask.app, ask.priority)
    leaf.starts[key] = Start(partition.arrivals, youngest, ask.priority, size, rank, rank_after, queue_ranks)
    served[leaf] = served.pop(leaf, None)
    if len(leaf.starts) > SIZES_KEPT:
        del leaf.starts[next(iter(leaf.starts))]
    if len(served) > LEAVES_KEPT:
        del served[next(iter(served))]


def passed_over(partition: Partition, eclass: EquivalenceClass) -> bool:
    """Whether work that ranks after the first of the class has been placed since that arrived.

    In a fifo queue a younger and smaller pod counts as that even if its application is older. Otherwise an application
    that always has pods to come would keep a large job waiting for ever. In a fair queue every new application ranks
    first, so such a pod counts if it takes its application's share above that of the waiting one.
    """
    backlog, ask, leaf = partition.backlog, eclass.head()[1], eclass.queue
    rank, since = backlog.rank(eclass), [start for start in leaf.starts.values() if start.arrivals >= ask.arrival]
    if any(start.rank > rank for start in since):
        return True
    younger = [start for start in since if start.youngest > ask.arrival and start.priority <= ask.priority]
    if sizes := [start.size for start in younger if not leaf.properties.fair or start.rank_after > rank]:
        demand = partition.amounts.least_demand(pod_group_of(ask).unplaced())
        if any(size.get(name, 0) < amount for size in sizes for name, amount in demand.items()):
            return True
    for other in partition.queues.served:
        start, ours, theirs = next(reversed(other.starts.values())), side_of(leaf, other), side_of(other, leaf)
        if ours and theirs and start.arrivals >= ask.arrival:
            # Only priority, share and usage count. Which queue has more pending changes all the time.
            own, passer = backlog.queue_rank(ours[-1])[:DUE], start.queue_ranks[len(theirs) - 1][:DUE]
            if (own, ask.arrival) < (passer, start.youngest):
                return True
    return False


def reserved_ahead(partition: Partition, eclass: EquivalenceClass, reservations: list[Reservation]) -> bool:
    """Whether a queue that is behind the class's own, where recent usage orders them, has a reservation."""
    backlog = partition.backlog
    for other in (each.app.queue for each in reservations if each.app) if partition.recent_usage.orders_queues else ():
        ours, theirs = side_of(eclass.queue, other), side_of(other, eclass.queue)
        by_usage = ours and theirs and partition.recent_usage.halflife(ours[-1].lineage[1])
        if by_usage and backlog.queue_rank(ours[-1])[:DUE] < backlog.queue_rank(theirs[-1])[:DUE]:
            return True
    return False


def would_pass(
    partition: Partition, upcoming: EquivalenceClass, eclass: EquivalenceClass, *, from_any_queue: bool
) -> bool:
    """Whether placing the first of `upcoming` would pass over the first of another class."""
    backlog, ask, other = partition.backlog, eclass.head()[1], upcoming.head()[1]
    if upcoming.urgent:
        return False
    if upcoming.queue is not eclass.queue:
        ours, theirs = side_of(eclass.queue, upcoming.queue), side_of(upcoming.queue, eclass.queue)
        if not (from_any_queue and ours and theirs):
            return False
        return (backlog.queue_rank(ours[-1])[:DUE], ask.arrival) < (backlog.queue_rank(theirs[-1])[:DUE], other.arrival)
    if backlog.rank(upcoming) > backlog.rank(eclass):
        return True
    if eclass.queue.properties.fair or other.arrival < ask.arrival or other.priority > ask.priority:
        return False
    size, demand = (partition.amounts.least_demand(pod_group_of(each).unplaced()) for each in (other, ask))
    return any(size.get(name, 0) < amount for name, amount in demand.items())
