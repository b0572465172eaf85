"""After a restart, room is again kept for the pods that were nominated to a node, so that nobody is evicted twice."""

from shim.core.asks import Ask
from shim.core.holds import Holder, holder_of
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper
from shim.core.stand_ins import shared_claims, stand_in_for
from shim.core.verdicts import Verdict


def restore_holds(partition: Partition, keeper: Keeper) -> None:
    nominated: dict[Holder, dict[Ask, Node]] = {}
    for ask in partition.backlog.lane_of:
        if node := partition.nodes.by_name.get(ask.nominated_node):
            nominated.setdefault(holder_of(ask), {})[ask] = node
    for holder, nodes in nominated.items():
        first = next(iter(nodes))
        assert first.app
        hold = partition.holds.open(holder, first.app, first.priority, firm=True)
        shared = shared_claims(nodes)
        for ask, node in nodes.items():
            stand_in = stand_in_for(ask, shared, ask.app, partition.next_arrival())
            partition.holds.add(hold, stand_in)
            with partition.ledger.trial():
                for other in partition.departures.on(node):
                    partition.ledger.suppose_evicted(other)
                found = partition.placer.find(stand_in, {}, partition.placer.only(node))
            partition.ledger.place(stand_in, node, {} if isinstance(found, Verdict) else found.grants)
        keeper.keep(hold, nodes, [ask for node in nodes.values() for ask in partition.departures.on(node)])
