"""Node requests."""

import sys

from shim.core.intake.allocations import AllocationIntake
from shim.core.partition import Partition
from shim.core.state.events import NodeLeaving
from shim.core.state.nodes import Node, NodeFacts, Readiness
from shim.model.resources import Resources
from shim.model.selectors import Taint
from shim.model.wire import read_resources
from si_proto import extensions_pb2, si_pb2
from si_proto.si_pb2 import EventRecord, NodeInfo

PARTITION_ATTRIBUTE = "si/node-partition"


class NodeIntake:
    def __init__(self, partition: Partition, allocations: AllocationIntake) -> None:
        self._partition, self._allocations = partition, allocations

    def apply(self, request: si_pb2.NodeRequest) -> None:
        for info in request.nodes:
            node = self._partition.nodes.by_name.get(info.nodeID)
            if info.action in (NodeInfo.CREATE, NodeInfo.CREATE_DRAIN):
                self._create(info, request.order.sequence)
            elif node is None:
                self._partition.outbox.refuse(f"node {info.nodeID} cannot be changed: it was never created")
            elif info.action == NodeInfo.UPDATE:
                self._update(node, info)
            elif info.action in (NodeInfo.DRAIN_NODE, NodeInfo.DRAIN_TO_SCHEDULABLE):
                self._set_open(node, info.action == NodeInfo.DRAIN_TO_SCHEDULABLE)
            elif info.action == NodeInfo.DECOMISSION:
                self._remove(node)

    def _create(self, info: NodeInfo, sequence: int) -> None:
        partition, capacity = self._partition, read_resources(info.schedulableResource)
        if reason := self._objection(info, capacity):
            partition.events.counts["nodes rejected"] += 1
            partition.outbox.rejected_nodes.append(
                si_pb2.RejectedNode(nodeID=info.nodeID, reason=reason, sequence=sequence)
            )
            return
        attributes = {key: info.attributes[key] for key in sorted(info.attributes)}
        node = partition.nodes.add(info.nodeID, capacity, _facts(info.facts), attributes)
        partition.events.record(
            EventRecord.NODE, EventRecord.ADD, EventRecord.DETAILS_NONE, node.name, "", node.capacity
        )
        partition.outbox.accepted_nodes.append(si_pb2.AcceptedNode(nodeID=node.name, sequence=sequence))
        if info.action == NodeInfo.CREATE:
            self._set_open(node, True)

    def _objection(self, info: NodeInfo, capacity: Resources) -> str:
        wanted = info.attributes.get(PARTITION_ATTRIBUTE, "")
        if not info.nodeID:
            return "a node needs an id"
        if info.nodeID in self._partition.nodes.by_name:
            return f"node {info.nodeID} already exists"
        if not self._partition.is_named(wanted):
            return f"partition {wanted} is not scheduled: only {self._partition.name} is"
        negative = [name for name, amount in capacity.items() if amount < 0]
        return f"its amount of {negative[0]} is negative" if negative else ""

    def _update(self, node: Node, info: NodeInfo) -> None:
        partition = self._partition
        capacity = {name: amount for name, amount in read_resources(info.schedulableResource).items() if amount > 0}
        if info.HasField("schedulableResource") and capacity != node.capacity:
            partition.nodes.resize(node, capacity)
            partition.events.record(
                EventRecord.NODE, EventRecord.SET, EventRecord.NODE_CAPACITY, node.name, "", capacity
            )
        if info.HasField("facts") and (facts := _facts(info.facts)) != node.facts:
            partition.nodes.describe(node, facts)

    def _set_open(self, node: Node, is_open: bool) -> None:
        self._partition.nodes.set_open(node, is_open)
        message = f"schedulable: {str(is_open).lower()}"
        self._partition.events.record(
            EventRecord.NODE, EventRecord.SET, EventRecord.NODE_SCHEDULABLE, node.name, message=message
        )

    def _remove(self, node: Node) -> None:
        self._partition.bus.emit(NodeLeaving(node))
        self._partition.reservations.close_all_on(node)
        for ask in list(node.asks.values()):
            self._allocations.drop(ask, EventRecord.ALLOC_NODEREMOVED, f"node {node.name} was removed")
        self._partition.nodes.remove(node)
        self._partition.events.counts["nodes removed"] += 1
        self._partition.events.record(EventRecord.NODE, EventRecord.REMOVE, EventRecord.NODE_DECOMISSION, node.name)


def _facts(facts: extensions_pb2.NodeFacts) -> NodeFacts:
    labels = facts.labels
    return NodeFacts(
        facts.uid,
        {sys.intern(key): sys.intern(labels[key]) for key in sorted(labels)},
        tuple([Taint(taint.key, taint.value, taint.effect) for taint in facts.taints]),
        facts.cordoned,
        Readiness(facts.readiness) if 0 <= facts.readiness < len(Readiness) else Readiness.NOT_READY,
        frozenset(facts.features),
        facts.no_resize_preemption,
    )
