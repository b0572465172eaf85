"""What a group's next node will look like."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from shim.autoscale.objects import CloudNode, CloudNodeSpec, CloudNodeStatus
from shim.kube.objects import Condition, Quantities
from shim.model.devices import PoolSpec, ResourceSlice, SliceSpec
from shim.model.meta import Metadata
from shim.model.selectors import HOSTNAME_LABEL, Taint


@dataclass(frozen=True)
class NodeTemplate:
    """Compared by value. `allocatable` is what is left for workloads, after reservations and DaemonSets."""

    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: Quantities
    allocatable: Quantities
    slice_specs: tuple[SliceSpec, ...] = ()

    def node(self, name: str) -> CloudNode:
        """A Ready node of this name."""
        return CloudNode(
            Metadata(name, uid=name, labels=self.labels | {HOSTNAME_LABEL: name}),
            CloudNodeSpec(taints=self.taints),
            CloudNodeStatus(self.allocatable, (Condition("Ready", "True"),), capacity=self.capacity),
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
