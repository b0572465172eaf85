"""What a group's next node will look like."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from shim.autoscale.objects import CloudNode, CloudNodeSpec, CloudNodeStatus, DaemonSet
from shim.cache.pod_size import pod_size
from shim.kube.objects import Condition, PodSpec, Quantities
from shim.manifests.defaults import Defaults
from shim.model.devices import PoolSpec, ResourceSlice, SliceSpec
from shim.model.meta import Metadata
from shim.model.quantity import nanos, spell
from shim.model.resources import add_into, kubernetes_name, spell_amount
from shim.model.selectors import HOSTNAME_LABEL, Labels, Taint, tolerated


@dataclass(frozen=True)
class NodeTemplate:
    """Compared by value. `allocatable` is what is left for workloads, after reservations and DaemonSets."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: Quantities
    allocatable: Quantities
    slice_specs: tuple[SliceSpec, ...] = ()
    features: tuple[str, ...] | None = None  # that its kubelet declares; None until a node has shown them

    def node(self, name: str) -> CloudNode:
        """A Ready node of this name."""
        return CloudNode(
            Metadata(name, uid=name, labels=self.labels | {HOSTNAME_LABEL: name}),
            CloudNodeSpec(taints=self.taints),
            CloudNodeStatus(
                self.allocatable,
                (Condition("Ready", "True"),),
                declared_features=self.features or (),
                capacity=self.capacity,
            ),
        )

    def slices(self, node_name: str) -> list[ResourceSlice]:
        """The node's devices, in complete pools that no other node's name leads to."""
        pools = _pools(self.slice_specs, node_name)
        return [
            ResourceSlice(
                Metadata(f"{node_name}.{index}", uid=f"{node_name}.{index}"),
                replace(spec, node_name=node_name, pool=pools[spec.driver, spec.pool.name]),
            )
            for index, spec in enumerate(self.slice_specs)
        ]


def _pools(specs: Iterable[SliceSpec], node_name: str) -> dict[tuple[str, str], PoolSpec]:
    sizes = Counter((spec.driver, spec.pool.name) for spec in specs)
    return {
        pool: PoolSpec(f"{node_name}/{index}", generation=1, resource_slice_count=size)
        for index, (pool, size) in enumerate(sizes.items())
    }


def subtract(amounts: Quantities, taken: Mapping[str, str]) -> Quantities:
    """Nothing falls below zero."""
    return amounts | {
        name: spell(max(0, nanos(amounts[name]) - nanos(amount))) for name, amount in taken.items() if name in amounts
    }


def at_most(amounts: Quantities, limits: Quantities) -> Quantities:
    return {name: min(amount, limits.get(name, amount), key=nanos) for name, amount in amounts.items()}


def daemon_requests(daemon_sets: Iterable[DaemonSet], labels: Labels, taints: Iterable[Taint]) -> Quantities:
    """The sum over the DaemonSets that would run on a node with these labels and taints."""
    barring = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
    total: dict[str, int] = {}
    for daemon_set in daemon_sets:
        template = daemon_set.spec.template
        # Only a pod gets its limits as default requests. With a priority, its classes are not looked up.
        pod = Defaults().admit_pod(replace(template, spec=replace(template.spec, priority=0)))
        if _can_run(pod.spec, labels, barring):
            add_into(total, pod_size(pod))
    return {kubernetes_name(name): spell_amount(name, amount) for name, amount in total.items()}


def _can_run(pod: PodSpec, labels: Labels, taints: list[Taint]) -> bool:
    required = pod.affinity.node_affinity.required
    return (
        not pod.node_name
        and pod.node_selector.items() <= labels.items()
        and (required is None or required.matches("", labels))
        and all(tolerated(taint, pod.tolerations) for taint in taints)
    )
