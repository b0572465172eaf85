"""A group's template, from its MachineClass, from our settings, and from what its live nodes have shown."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from shim.autoscale.config import GroupSettings
from shim.autoscale.mcm.objects import ClassTemplate, MachineDeployment
from shim.autoscale.objects import CloudNode, DaemonSet, in_complete_pools
from shim.autoscale.templates import NodeTemplate, at_most, daemon_requests, subtract
from shim.kube.objects import Quantities
from shim.model.devices import ResourceSlice, SliceSpec
from shim.model.meta import Slim
from shim.model.quantity import nanos

GPU_RESOURCE = "nvidia.com/gpu"
DEFAULT_PODS = "110"
SAMPLE = "ykshim.io/node-sample"
MAX_SAMPLE_BYTES = 8 * 2**20
# Taints that a node loses once it has started, or bears only for a while.
_TEMPORARY_TAINTS = tuple(f"{it}-taint.cluster-autoscaler.kubernetes.io/" for it in ("startup", "ignore", "status"))


class Sample(Slim, frozen=True):
    """What a Ready node of the class had."""

    class_name: str
    capacity: Quantities
    allocatable: Quantities
    slices: tuple[SliceSpec, ...]
    features: tuple[str, ...] = ()

    @property
    def completeness(self) -> tuple[int, int, int]:
        """A node that is starting or ending lacks some of its devices, and must not displace one that had them all."""
        return sum(len(spec.devices) for spec in self.slices), len(self.capacity), len(self.features)


class _Stored(Slim, frozen=True):
    version: Literal[1]
    class_capacity: dict[str, str | int]
    sample: Sample


def encode_sample(sample: Sample, described: ClassTemplate | None) -> str:
    """It is compressed, as the partitions of a node's GPUs can exceed the limit on annotations."""
    stored = _Stored(1, described.capacity if described else {}, sample)
    return base64.b64encode(zlib.compress(msgspec.json.encode(stored, order="sorted"))).decode()


def stored_sample(deployment: MachineDeployment, described: ClassTemplate | None) -> Sample | None:
    """One that cannot be read, or that predates a change of the class, is ignored."""
    try:
        packed = base64.b64decode(deployment.metadata.annotations[SAMPLE])
        stored = msgspec.json.decode(zlib.decompressobj().decompress(packed, MAX_SAMPLE_BYTES), type=_Stored)
    except (KeyError, ValueError, zlib.error, RecursionError):
        return None
    is_current = stored.class_capacity == (described.capacity if described else {})
    return stored.sample if is_current and stored.sample.class_name == deployment.spec.class_name else None


def sample_of(class_name: str, node: CloudNode, slices: Sequence[ResourceSlice]) -> Sample | None:
    if not node.is_ready:
        return None
    allocatable = node.status.allocatable
    capacity = {name: amount for name, amount in (allocatable | node.status.capacity).items() if nanos(amount) > 0}
    specs = in_complete_pools([one.spec for one in sorted(slices, key=lambda one: one.metadata.name)])
    return Sample(class_name, capacity, allocatable, tuple(map(_as_new, specs)), node.status.declared_features)


def build_template(
    deployment: MachineDeployment,
    described: ClassTemplate | None,
    sample: Sample | None,
    settings: GroupSettings,
    daemon_sets: Iterable[DaemonSet],
) -> NodeTemplate:
    """Raises ValueError."""
    if described is None and sample is None:
        raise ValueError(f"MachineClass {deployment.spec.class_name!r} is missing or has no nodeTemplate")
    described = described or ClassTemplate()
    node = deployment.spec.template.spec.node_template
    labels = (node.metadata.labels or {}) | _well_known_labels(described)
    taints = tuple(taint for taint in node.spec.taints if not taint.key.startswith(_TEMPORARY_TAINTS))
    capacity = _capacity(described, sample)
    allocatable = at_most(subtract(capacity, settings.reserved), sample.allocatable if sample else {})
    allocatable = subtract(allocatable, daemon_requests(daemon_sets, labels, taints))
    slices = settings.slices or (sample.slices if sample else ())
    return NodeTemplate(labels, taints, capacity, allocatable, slices, sample.features if sample else None)


def _capacity(described: ClassTemplate, sample: Sample | None) -> Quantities:
    capacity = {"pods": DEFAULT_PODS} | {name: str(amount) for name, amount in described.capacity.items()}
    gpus = capacity.pop("gpu", "0")
    # A node that was seen with DRA devices offers its GPUs that way, unless it lists the resource too.
    if nanos(gpus) > 0 and not (sample and sample.slices):
        capacity[GPU_RESOURCE] = gpus
    capacity |= {name: str(amount) for name, amount in described.virtual_capacity.items()}
    capacity |= sample.capacity if sample else {}
    for name in ("cpu", "memory"):
        if name not in capacity:
            raise ValueError(f"the nodeTemplate of its MachineClass has no capacity for {name}")
    return {name: amount for name, amount in capacity.items() if nanos(amount) > 0}


def _well_known_labels(described: ClassTemplate) -> dict[str, str]:
    spellings = {
        ("kubernetes.io/arch", "beta.kubernetes.io/arch"): described.architecture or "amd64",
        ("kubernetes.io/os", "beta.kubernetes.io/os"): "linux",
        ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"): described.instance_type,
        ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"): described.region,
        ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"): described.zone,
    }
    return {key: value for keys, value in spellings.items() if value for key in keys}


def _as_new(spec: SliceSpec) -> SliceSpec:
    """A taint tells of one device's health, not of the next node's."""
    return replace(spec, node_name="", devices=tuple(replace(device, taints=()) for device in spec.devices))
