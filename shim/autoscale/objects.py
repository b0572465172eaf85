"""What node groups read of the cluster that their nodes join, beyond what scheduling reads."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec

from shim.kube.kinds import Kind
from shim.kube.objects import Node, NodeSpec, NodeStatus, Quantities
from shim.manifests.specs import GivenPod
from shim.model.devices import SliceSpec
from shim.model.meta import KubeObject, Slim
from shim.util.index import Index

T = TypeVar("T", bound=KubeObject)

DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets", namespaced=True)
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


class CloudNodeSpec(NodeSpec, frozen=True):
    provider_id: str = msgspec.field(default="", name="providerID")


class CloudNodeStatus(NodeStatus, frozen=True):
    capacity: Quantities = {}


class CloudNode(Node, frozen=True):
    """Is a `Node`, so one informer can feed both the cache and a provider."""

    spec: CloudNodeSpec = CloudNodeSpec()
    status: CloudNodeStatus = CloudNodeStatus()


class DaemonSetSpec(Slim, frozen=True):
    template: GivenPod = GivenPod()


class DaemonSet(KubeObject, frozen=True):
    spec: DaemonSetSpec = DaemonSetSpec()


class Indexed(Generic[T]):
    """Each keyword names an index and says how to get an object's value for it. An empty value matches nothing."""

    def __init__(self, **indexes: Callable[[T], str]) -> None:
        self.by_key: dict[str, T] = {}
        self._indexes = indexes
        self._keys: Index[tuple[str, str], str] = Index()

    def put(self, key: str, value: T | None) -> None:
        for entry in self._entries(self.by_key.pop(key, None)):
            self._keys.remove(entry, key)
        for entry in self._entries(value):
            self._keys.add(entry, key)
        if value:
            self.by_key[key] = value

    def find(self, index: str, value: str) -> list[T]:
        return [self.by_key[key] for key in self._keys[index, value]]

    def _entries(self, value: T | None) -> list[tuple[str, str]]:
        return [(index, found) for index, extract in self._indexes.items() if value and (found := extract(value))]


def is_protected(subject: KubeObject) -> bool:
    """Whether a node, or its machine, is annotated against scale-down."""
    return subject.metadata.annotations.get(SCALE_DOWN_DISABLED) == "true"


def of_newest_generations(specs: Sequence[SliceSpec]) -> list[SliceSpec]:
    """The slices that count: those of each pool's newest generation."""
    oldest_first = sorted(specs, key=lambda spec: spec.pool.generation)
    newest = {(spec.driver, spec.pool.name): spec.pool.generation for spec in oldest_first}
    return [spec for spec in specs if spec.pool.generation == newest[spec.driver, spec.pool.name]]


def in_complete_pools(specs: Sequence[SliceSpec]) -> list[SliceSpec]:
    current = of_newest_generations(specs)
    sizes = Counter((spec.driver, spec.pool.name) for spec in current)
    return [spec for spec in current if sizes[spec.driver, spec.pool.name] == spec.pool.resource_slice_count]
