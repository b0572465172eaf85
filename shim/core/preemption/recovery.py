"""After a restart, room is again kept for the pods that were nominated to a node, so that nobody is evicted twice."""

from shim.core.partition import Partition
from shim.core.preemption.keeper import Keeper
from shim.core.stand_ins import shared_claims, stand_in_for
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.reservations import Holder, holder_of


def restore_holds(partition: Partition, keeper: Keeper) -> None:
    nominated: dict[Holder, dict[Ask, Node]] = {}
    for ask in partition.backlog.class_of:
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
            with partition.transaction.checkpoint():
                for other in partition.departures.on(node):
                    partition.transaction.evict(other)
                found = partition.framework.find(stand_in, {}, partition.framework.only(node))
            partition.transaction.allocate(stand_in, node, {} if isinstance(found, Diagnosis) else found.grants)
        keeper.keep(hold, nodes, [ask for node in nodes.values() for ask in partition.departures.on(node)])
