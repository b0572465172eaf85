"""What node groups read of the cluster that their nodes join, beyond what scheduling reads."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from shim.kube.kinds import Kind
from shim.kube.objects import Node, NodeSpec, NodeStatus, Quantities
from shim.manifests.specs import GivenPod
from shim.model.devices import SliceSpec
from shim.model.meta import KubeObject, Slim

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
