"""The node cache: what Kubernetes says of each node, what runs on it, and what has been sent to the core."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from shim.cache.batch import Batch
from shim.cache.machines import StateMachine
from shim.cache.records import Shared
from shim.cache.states import NODE, OPEN_STATES, NodeState
from shim.kube.objects import Node
from shim.model.resources import Resources, from_quantities
from shim.model.selectors import DRAINING_TAINT, Taint
from shim.model.wire import write_resources
from shim.util.backoff import Backoff
from shim.util.text import shorten
from si_proto import extensions_pb2
from si_proto.si_pb2 import NodeInfo

ANSWER_SECONDS = 30.0

_READINESS = {"True": extensions_pb2.NodeFacts.READY, "Unknown": extensions_pb2.NodeFacts.UNREACHABLE}


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    uid: str
    capacity: Resources
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    cordoned: bool
    ready: str  # the status of the Ready condition; empty where there is none
    features: tuple[str, ...]
    no_resize_preemption: bool


@dataclass(slots=True, eq=False)
class NodeRecord:
    name: str
    facts: NodeFacts
    changed_at: int
    backoff: Backoff
    state: str = NodeState.NEW.value
    sent: NodeFacts | None = None  # set while the core may have the node
    created_at: int = 0
    not_ready: str = ""  # why, in the words of its Ready condition

    @property
    def known_to_core(self) -> bool:
        return self.state == NodeState.ACCEPTED or self.state in OPEN_STATES


class Nodes:
    def __init__(self, shared: Shared, recount: Callable[[str], None]) -> None:
        """`recount` is called with the name of a node that the core has gained or lost."""
        self._shared, self._recount = shared, recount
        self._machine = StateMachine(NODE, shared.observers)
        self.by_name: dict[str, NodeRecord] = {}
        self._stale: dict[NodeRecord, None] = {}
        self._decommissioned: list[str] = []
        self.unanswered: set[NodeRecord] = set()

    def watched(self, name: str, node: Node | None) -> None:
        facts = _node_facts(node) if node else None
        record = self.by_name.get(name)
        if record and (facts is None or facts.uid != record.facts.uid):
            self._remove(record, "replaced by a node of the same name" if facts else "deleted")
            record = None
        if node is None or facts is None:
            return
        if record and record.facts == facts:
            record.not_ready = _why_not_ready(node)
            return
        if record is None:
            record = self.by_name[name] = NodeRecord(name, facts, 0, Backoff(1.0, 60.0, facts.uid))
        was_cordoned = record.facts.cordoned
        record.facts, record.changed_at, record.not_ready = facts, self._shared.next_sequence, _why_not_ready(node)
        if record.state in OPEN_STATES:
            self._follow_standing(record, was_cordoned=was_cordoned)
        self._touch(record)

    def accepted(self, name: str, sequence: int) -> None:
        if record := self._awaiting(name, sequence):
            self._answered(record, "NodeAccepted", "the core accepted it")
            record.backoff.reset()
            self._recount(name)
            self._touch(record)

    def rejected(self, name: str, sequence: int, reason: str) -> None:
        if record := self._awaiting(name, sequence):
            self._reject(record, reason)

    def forget_sent(self, cause: str) -> None:
        self._decommissioned.clear()
        self.unanswered.clear()
        for record in self.by_name.values():
            self._shared.timers.cancel(record)
            record.sent, record.changed_at = None, 0
            if record.state != NodeState.NEW:
                self._machine.fire(record, "CoreLost", cause)
            self._stale[record] = None

    def differences(self, batch: Batch, *, may_open: bool) -> None:
        """Nodes may open once every pod has been sent, at the latest in this batch, which puts the pods first."""
        batch.nodes += [NodeInfo(nodeID=name, action=NodeInfo.DECOMISSION) for name in self._decommissioned]
        self._decommissioned.clear()
        stale, self._stale = self._stale, {}
        for record in stale:
            if record.state == NodeState.NEW:
                self._create(record, batch)
            elif record.known_to_core and record.sent != record.facts:
                batch.nodes.append(self._send(record, NodeInfo.UPDATE))
            if record.state == NodeState.ACCEPTED and not may_open:
                self._stale[record] = None
            elif record.state == NodeState.ACCEPTED:
                batch.opened_nodes.append(NodeInfo(nodeID=record.name, action=NodeInfo.DRAIN_TO_SCHEDULABLE))
                self._follow_standing(record)

    def _create(self, record: NodeRecord, batch: Batch) -> None:
        if record.sent:
            batch.nodes.append(NodeInfo(nodeID=record.name, action=NodeInfo.DECOMISSION))
        batch.nodes.append(self._send(record, NodeInfo.CREATE_DRAIN))
        record.created_at = batch.first_sequence
        self.unanswered.add(record)
        self._machine.fire(record, "RecoverNode", "sent to the core")
        reason = f"the core did not answer in {ANSWER_SECONDS:g} s"
        self._shared.timers.set(record, ANSWER_SECONDS, partial(self._reject, record, reason))

    def _send(self, record: NodeRecord, action: NodeInfo.ActionFromRM.ValueType) -> NodeInfo:
        facts = record.sent = record.facts
        info = NodeInfo(nodeID=record.name, action=action)
        info.attributes["si.io/hostname"], info.attributes["si.io/rackname"] = record.name, "/rack-default"
        write_resources(facts.capacity, info.schedulableResource)
        info.facts.uid, info.facts.cordoned = facts.uid, facts.cordoned
        info.facts.readiness = _READINESS.get(facts.ready, extensions_pb2.NodeFacts.NOT_READY)
        info.facts.labels.update(facts.labels)
        info.facts.features.extend(facts.features)
        info.facts.no_resize_preemption = facts.no_resize_preemption
        for taint in facts.taints:
            info.facts.taints.add(key=taint.key, value=taint.value, effect=taint.effect)
        return info

    def _follow_standing(self, record: NodeRecord, *, was_cordoned: bool = False) -> None:
        """The state of an open node follows from its facts, so no order of events can lose a cordon."""
        facts, state = record.facts, record.state
        if facts.cordoned or any(taint.key == DRAINING_TAINT for taint in facts.taints):
            if state != NodeState.DRAINING:
                self._machine.fire(record, "DrainNode", "cordoned" if facts.cordoned else "tainted for removal")
        elif facts.ready != "True":
            if state != NodeState.NOT_READY:
                self._machine.fire(record, "NodeNotReady", record.not_ready)
        elif state == NodeState.DRAINING:
            self._machine.fire(record, "RestoreNode", "uncordoned" if was_cordoned else "its removal was given up")
        elif state != NodeState.HEALTHY:
            cause = "its pods and claims are counted" if state == NodeState.ACCEPTED else "its Ready condition is True"
            self._machine.fire(record, "NodeReady", cause)

    def _awaiting(self, name: str, sequence: int) -> NodeRecord | None:
        """The record that an answer is for, unless that was an earlier node or attempt."""
        record = self.by_name.get(name)
        return record if record and record in self.unanswered and sequence >= record.created_at else None

    def _answered(self, record: NodeRecord, event: str, cause: str) -> None:
        self.unanswered.discard(record)
        self._shared.timers.cancel(record)
        self._machine.fire(record, event, cause)
        self._shared.changed()

    def _reject(self, record: NodeRecord, reason: str) -> None:
        self._answered(record, "NodeRejected", reason)
        self._recount(record.name)
        self._shared.timers.set(record, record.backoff.next(), partial(self._retry, record))

    def _retry(self, record: NodeRecord) -> None:
        self._machine.fire(record, "RetryNode", "its back-off is over")
        self._touch(record)

    def _remove(self, record: NodeRecord, cause: str) -> None:
        del self.by_name[record.name]
        self._answered(record, "RemoveNode", cause)
        if record.sent:
            self._decommissioned.append(record.name)
        self._recount(record.name)

    def _touch(self, record: NodeRecord) -> None:
        self._stale[record] = None
        self._shared.changed()


def _why_not_ready(node: Node) -> str:
    ready = next((each for each in node.status.conditions if each.type == "Ready"), None)
    if ready is None:
        return "its Ready condition is missing"
    if ready.status == "True":
        return ""
    return shorten(
        ": ".join(filter(None, (f"its Ready condition is {ready.status}", ready.reason, ready.message))), 400
    )


def _node_facts(node: Node) -> NodeFacts:
    capacity = {name: amount for name, amount in from_quantities(node.status.allocatable).items() if amount > 0}
    meta, spec, features = node.metadata, node.spec, node.status.declared_features
    return NodeFacts(
        meta.uid,
        capacity,
        meta.labels,
        spec.taints,
        spec.unschedulable,
        node.readiness,
        features,
        bool(spec.pod_preemption_policy.disable_resize_preemption),
    )
