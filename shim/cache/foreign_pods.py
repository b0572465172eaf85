"""Other schedulers' pods that have no node yet.

Kubernetes locks neither nodes nor devices, and a scheduler tells nobody of a choice until it binds the pod. So where
such a pod and one of ours could take the same resources, ours waits. The nominated ones are also sent to the core.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

import msgspec

from shim.cache.batch import Batch
from shim.cache.mirror import Mirror
from shim.cache.nodes import NodeRecord
from shim.cache.pod_facts import PodFacts, write_ask
from shim.cache.reader import PodReader
from shim.cache.records import Load, Shared, Task
from shim.cache.tasks import FINISHED_PHASES
from shim.kube.objects import Pod
from shim.model.devices import IMPLICIT_RESOURCE_PREFIX, DeviceClass, DeviceGrant, ResourceSlice
from shim.model.resources import Resources, add_into
from shim.model.rules import PodRules
from shim.model.selectors import BARRING_EFFECTS, tolerated
from shim.util.index import Index
from si_proto import si_pb2

# A scheduler that has placed nothing for this long is taken to have nothing in flight.
QUIET_SECONDS = 1.0
MAX_DELAY_SECONDS = 15.0
# One pod that wants devices is seldom the last, and the next may be placed before we have seen it.
MEMORY_SECONDS = 60.0
# Undoing a clash is second best: kube-scheduler then takes the device for free, though its own claim holds it.
PAUSE_SECONDS = 0.25

_ANY_NODE = ""

_decode_rules = msgspec.json.Decoder(PodRules).decode
_decode_grant = msgspec.json.Decoder(DeviceGrant).decode


@dataclass(slots=True, eq=False)
class _Class:
    """Pods that can land on the same nodes, and take the same there."""

    key: tuple[object, ...]
    scheduler: str
    unschedulable: bool  # their scheduler has tried them already
    priority: int
    size: Resources
    rules: PodRules
    has_claims: bool
    count: int = 0

    @property
    def only_node(self) -> str:
        """Each pod of a DaemonSet is a class of its own, so these are looked up by their node."""
        required = self.rules.affinity.node_affinity.required
        terms = required.node_selector_terms if required else ()
        fields = terms[0].match_fields if len(terms) == 1 else ()
        return next((each.values[0] for each in fields if each.operator == "In" and len(each.values) == 1), _ANY_NODE)

    def accepts(self, node: NodeRecord) -> bool:
        rules, labels = self.rules, node.facts.labels
        required = rules.affinity.node_affinity.required
        return (
            all(labels.get(key) == value for key, value in rules.node_selector.items())
            and (required is None or required.matches(node.name, labels))
            and all(
                tolerated(taint, rules.tolerations) for taint in node.facts.taints if taint.effect in BARRING_EFFECTS
            )
        )


class Contenders:
    def __init__(self, shared: Shared, reader: PodReader, mirror: Mirror, clock: Callable[[], float]) -> None:
        self._shared, self._reader, self._mirror, self._clock = shared, reader, mirror, clock
        self._class_of: dict[str, _Class] = {}
        self._classes: dict[tuple[object, ...], _Class] = {}
        self._by_node: Index[str, _Class] = Index()
        # When each scheduler last got on with its new pods, and with those that it had found unschedulable.
        self._progress: dict[tuple[str, bool], float] = {}
        self._slice_nodes: dict[str, str] = {}
        self._slices_on: Counter[str] = Counter()
        mirror.listen(ResourceSlice.__name__, self._slice_changed)

    def watched(self, key: str, foreign: Pod | None) -> None:
        before = self._class_of.pop(key, None)
        if before:
            self._leave(before)
        current = self._join(key, foreign) if foreign and _is_waiting(foreign) else None
        if before and foreign and foreign.spec.node_name:
            self._progress[before.scheduler, False] = self._shared.timers.now
            self._progress[before.scheduler, before.unschedulable] = self._shared.timers.now
        elif before and current and current.unschedulable and not before.unschedulable:
            self._progress[before.scheduler, False] = self._shared.timers.now

    def delay(self, task: Task, node: NodeRecord, load: Load, waited: float) -> float:
        """How much longer a decision that has `waited` should wait, unless the other pods are placed sooner."""
        if not self._classes:
            return 0.0
        now = self._clock()
        contenders = self._contenders(task, node, load)
        progress = (self._progress.get((each.scheduler, each.unschedulable), -inf) for each in contenders)
        if (latest := max(progress, default=None)) is None:
            return max(0.0, PAUSE_SECONDS - waited) if self.want_devices_of(task, node) else 0.0
        if task.yielding_since is None:
            task.yielding_since = now
        return max(0.0, min(max(now - waited, latest) + QUIET_SECONDS, task.yielding_since + MAX_DELAY_SECONDS) - now)

    def want_devices_of(self, task: Task, node: NodeRecord) -> bool:
        """Whether another scheduler may be choosing among the same devices as the decision did."""
        return next(self._device_contenders(task, node), None) is not None

    def _contenders(self, task: Task, node: NodeRecord, load: Load) -> Iterator[_Class]:
        yield from (each for each in self._device_contenders(task, node) if each.count)
        nearby = [each for each in self._near(node) if each.count]
        if not nearby:
            return
        capacity = node.facts.capacity
        free = dict(capacity)
        add_into(free, load.used, -1)
        add_into(free, load.occupied, -1)
        seen_free = dict(free)  # the other scheduler knows nothing of our decisions
        for other in load.tasks:
            if other.decision:
                add_into(seen_free, other.facts.size)
        # One that outranks our pod may be preempting: the victims can be gone before it is nominated.
        priority = task.pod.spec.priority
        landing = [
            each for each in nearby if self._fits(each, node, capacity if each.priority > priority else seen_free)
        ]
        for each in landing:
            add_into(free, each.size, -each.count)
        short = {name for name in task.facts.size if name in capacity and free.get(name, 0) < 0}
        ports = {port.port for container in task.pod.spec.containers for port in container.ports}
        for each in landing:
            if not short.isdisjoint(each.size) or any(port.port in ports for port in each.rules.host_ports):
                yield each

    def _device_contenders(self, task: Task, node: NodeRecord) -> Iterator[_Class]:
        grant = task.decision.grants.get("devices") if task.decision and self._classes else None
        if not grant:
            return
        local = _is_node_local(_decode_grant(grant))
        for each in self._near(node) if local else self._classes.values():
            if self._wants_devices(each, node) and (not local or self._fits(each, node, node.facts.capacity)):
                yield each

    def _near(self, node: NodeRecord) -> list[_Class]:
        return [*self._by_node[_ANY_NODE], *self._by_node[node.name]]

    def _fits(self, each: _Class, node: NodeRecord, free: Resources) -> bool:
        if not each.accepts(node):
            return False
        if self._wants_devices(each, node) and not (self._slices_on[node.name] or self._slices_on[_ANY_NODE]):
            return False
        return all(amount <= free.get(name, 0) or self._by_device(name, node) for name, amount in each.size.items())

    def _wants_devices(self, each: _Class, node: NodeRecord) -> bool:
        return each.has_claims or any(self._by_device(name, node) for name in each.size)

    def _by_device(self, resource: str, node: NodeRecord) -> bool:
        """Whether it is an extended resource that a DeviceClass serves on this node."""
        if "/" not in resource or resource in node.facts.capacity:
            return False
        return any(
            resource in (each.spec.extended_resource_name, IMPLICIT_RESOURCE_PREFIX + each.metadata.name)
            for each in self._mirror.all(DeviceClass.__name__, DeviceClass)
        )

    def _join(self, key: str, pod: Pod) -> _Class:
        facts, condition = self._reader.facts(pod), pod.condition("PodScheduled")
        unschedulable = condition is not None and condition.status == "False" and condition.reason != "SchedulingGated"
        line = pod.spec.scheduler_name, unschedulable, pod.spec.priority
        class_key = (*line, tuple(facts.size.items()), facts.rules, bool(facts.claims))
        if (found := self._classes.get(class_key)) is None:
            found = _Class(class_key, *line, facts.size, _decode_rules(facts.rules), bool(facts.claims))
            self._classes[class_key] = found
            self._by_node.add(found.only_node, found)
        self._shared.timers.cancel(found)
        found.count += 1
        self._class_of[key] = found
        return found

    def _leave(self, left: _Class) -> None:
        left.count -= 1
        if not left.count and (left.has_claims or left.rules.extended_requests):
            self._shared.timers.set(left, MEMORY_SECONDS, lambda: self._forget(left))
        elif not left.count:
            self._forget(left)

    def _forget(self, empty: _Class) -> None:
        del self._classes[empty.key]
        self._by_node.remove(empty.only_node, empty)

    def _slice_changed(self, key: str) -> None:
        if (before := self._slice_nodes.pop(key, None)) is not None:
            add_into(self._slices_on, {before: -1})
        if current := self._mirror.get(ResourceSlice.__name__, key, ResourceSlice):
            self._slice_nodes[key] = current.spec.node_name
            self._slices_on[current.spec.node_name] += 1


@dataclass(slots=True, eq=False)
class _Nominee:
    uid: str
    node: str
    facts: PodFacts
    pod: Pod
    since: int = 0  # the first request that could have carried it to the core
    sent: bool = False


class NominatedPods:
    """The core keeps a nominated pod's resources from our pods of equal or lower priority."""

    def __init__(self, shared: Shared, reader: PodReader, core_has_node: Callable[[str], bool]) -> None:
        self._shared, self._reader, self._core_has_node = shared, reader, core_has_node
        self._by_key: dict[str, _Nominee] = {}
        self._by_node: Index[str, _Nominee] = Index()
        self._unsent: dict[_Nominee, None] = {}
        self._ended: list[str] = []

    def has(self, uid: str) -> bool:
        return any(each.uid == uid for each in self._by_key.values())

    def watched(self, key: str, foreign: Pod | None) -> None:
        pod = foreign if foreign and foreign.status.nominated_node_name and _is_waiting(foreign) else None
        current = pod and _Nominee(pod.metadata.uid, pod.status.nominated_node_name, self._reader.facts(pod), pod)
        before = self._by_key.get(key)
        if before and current and (before.uid, before.node, before.facts) == (current.uid, current.node, current.facts):
            return
        if before:
            del self._by_key[key]
            self._by_node.remove(before.node, before)
            self._send_again(before)
            del self._unsent[before]
        if current:
            self._by_key[key], current.since = current, self._shared.next_sequence
            self._by_node.add(current.node, current)
            self._send_again(current)

    def resend(self, node: str) -> None:
        """The core has gained or lost the node."""
        for each in self._by_node[node]:
            self._send_again(each)

    def unseen(self, task: Task, sequence: int) -> bool:
        """Whether a pod that ours must give way to was nominated to its node after the request of that number."""
        priority = task.pod.spec.priority
        return any(each.since > sequence and each.pod.spec.priority >= priority for each in self._by_node[task.node])

    def forget_sent(self) -> None:
        self._ended.clear()
        self._unsent = dict.fromkeys(self._by_key.values())
        for each in self._unsent:
            each.since, each.sent = 0, False

    def differences(self, batch: Batch) -> None:
        stopped = si_pb2.STOPPED_BY_RM
        batch.releases += [si_pb2.AllocationRelease(allocationKey=uid, terminationType=stopped) for uid in self._ended]
        for each in self._unsent:
            if self._core_has_node(each.node):
                message = write_ask(each.pod, each.facts, None)
                message.facts.revision, message.facts.nominated_node, each.sent = 1, each.node, True
                batch.allocations.append(message)
        self._ended.clear()
        self._unsent.clear()

    def _send_again(self, nominee: _Nominee) -> None:
        self._ended += [nominee.uid] if nominee.sent else []
        nominee.sent, self._unsent[nominee] = False, None
        self._shared.changed()


def _is_waiting(pod: Pod) -> bool:
    held = pod.spec.scheduling_gates or pod.metadata.deletion_timestamp or pod.status.phase in FINISHED_PHASES
    return not (pod.spec.node_name or held)


def _is_node_local(grant: DeviceGrant) -> bool:
    return all(
        each.node_selector and any(term.match_fields for term in each.node_selector.node_selector_terms)
        for each in grant.allocations
    )
