"""The cluster as the planner acts on it, and what it needs of watched objects that the cache does not keep."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from shim.autoscale.objects import CloudNode, Indexed, in_complete_pools, of_newest_generations
from shim.autoscale.planner import policy
from shim.autoscale.planner.marks import Marks
from shim.autoscale.templates import NodeTemplate
from shim.cache.pod_facts import created_at
from shim.kube import kinds
from shim.kube.objects import Pod, Quantities
from shim.model.devices import ResourceSlice, SliceSpec
from shim.model.meta import KubeObject
from shim.model.quantity import nanos
from shim.model.resources import MEMORY, VCORE, from_quantities
from shim.model.scaling import Emptying, EmptyingQuestion, Growth, GrowthQuestion, plugin_gpus
from shim.model.times import parse_duration


class Cluster(Protocol):
    """Every coroutine raises ScaleError if it fails."""

    def trouble(self) -> str:
        """Why the cache or the core may be out of date. Empty when neither is."""

    async def pause(self) -> None:
        """Let other work go on."""

    async def catch_up(self) -> None:
        """Return once the cache and the core have seen every change made before the call."""

    async def growth(self, question: GrowthQuestion) -> Growth: ...

    async def emptying(self, question: EmptyingQuestion) -> Emptying: ...

    async def mark(self, node: CloudNode, marks: Marks) -> None:
        """Write `marks.patch`, unless the node has changed since this version of it."""

    async def evict(self, pod: Pod) -> None:
        """A pod that is gone already is no failure."""


SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_STARTING_TAINTS = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.gardener.cloud/critical-components-not-ready",
)


class NodeStore:
    def __init__(self) -> None:
        self.nodes: dict[str, CloudNode] = {}
        self._slices: Indexed[ResourceSlice] = Indexed(node=lambda one: one.spec.node_name)
        self._delays: dict[str, tuple[str, float]] = {}  # a waiting pod's UID, and when it starts to count

    def watched(self, kind: str, key: str, current: KubeObject | None) -> None:
        if kind == kinds.POD.name:
            self._delays.pop(key, None)
            if isinstance(current, Pod) and (delay := current.metadata.annotations.get(SCALE_UP_DELAY)):
                self._note_delay(key, current, delay)
        elif kind == kinds.RESOURCE_SLICE.name:
            self._slices.put(key, current if isinstance(current, ResourceSlice) else None)
        elif isinstance(current, CloudNode):
            self.nodes[key] = current
        elif kind == kinds.NODE.name:
            self.nodes.pop(key, None)

    def delayed(self, now: float) -> frozenset[str]:
        return frozenset(uid for uid, until in self._delays.values() if now < until)

    def slices_of(self, node: CloudNode) -> list[SliceSpec]:
        return of_newest_generations([one.spec for one in self._slices.find("node", node.metadata.name)])

    def has_started(self, node: CloudNode, template: NodeTemplate | None) -> bool:
        """Whether it is Ready, and has the kinds of devices that its group's nodes have."""
        if not node.is_ready or any(taint.key.startswith(_STARTING_TAINTS) for taint in node.spec.taints):
            return False
        if template is None:
            return True
        complete = {spec.driver for spec in in_complete_pools(self.slices_of(node))}
        if any(spec.driver not in complete for spec in template.slice_specs):
            return False
        plugins = (name for name in template.capacity if "/" in name)
        return bool(complete) or all(nanos(node.status.allocatable.get(name, "0")) > 0 for name in plugins)

    def _note_delay(self, key: str, pod: Pod, delay: str) -> None:
        if not pod.spec.node_name:
            with suppress(ValueError):
                self._delays[key] = pod.metadata.uid, created_at(pod) + parse_duration(delay)


def counts_as(capacity: Quantities, slices: Iterable[SliceSpec]) -> dict[str, int]:
    """What one node counts against the cluster's limits."""
    amounts = from_quantities(capacity)
    published = sum(spec.whole_devices for spec in slices if "gpu" in spec.driver)
    return {
        policy.NODES: 1,
        policy.CORES: amounts.get(VCORE, 0),
        policy.MEMORY: amounts.get(MEMORY, 0),
        policy.GPUS: max(plugin_gpus(amounts), published),
    }
