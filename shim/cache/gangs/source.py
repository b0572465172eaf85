"""What a source of gangs gives: the membership of each pod, and the definition of each gang."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from shim.cache.node_features import needed_features
from shim.cache.pod_size import pod_size
from shim.kube.kinds import Kind
from shim.kube.objects import Pod
from shim.model.gangs import MAX_GANG_SIZE, TaskGroup, Topology
from shim.model.meta import KubeObject, Metadata
from shim.model.quantity import INT64_MAX, QuantityError
from shim.model.rules import PodRules
from shim.util.text import natural_number

T = TypeVar("T", bound=KubeObject)
Find = Callable[[str, str], KubeObject | None]  # by kind and key

REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY = "ykshim.io/required-topology", "ykshim.io/preferred-topology"
KUEUE = "kueue.x-k8s.io/"
MEMBERS = "members"  # the only task group of a gang that has no others


class Unusable(Exception):
    """The gang's definition is missing or has a mistake. Its pods wait, with this message as their reason."""


class Objects:
    """The objects of one namespace. It notes what was looked up, as the result depends on that."""

    def __init__(self, find: Find, namespace: str, *, awaits_owners: bool = False) -> None:
        self._find, self._namespace = find, namespace
        self.awaits_owners = awaits_owners  # a missing Job or JobSet may be only late
        self.read: dict[tuple[str, str], None] = {}

    def get(self, kind: Kind, name: str, model: type[T]) -> T | None:
        key = f"{self._namespace}/{name}" if kind.namespaced else name
        self.read[kind.name, key] = None
        found = self._find(kind.name, key)
        return found if isinstance(found, model) else None

    def require(self, kind: Kind, name: str, model: type[T]) -> T:
        found = self.get(kind, name, model)
        if found is None:
            raise Unusable(f"its {kind.name} {name[:253]} does not exist yet")
        return found


@dataclass(frozen=True)
class Definition:
    root: TaskGroup
    total: int = 0  # the least number of pods in all, where that is more than the groups' minimums add up to
    # For the task groups of Jobs: how many pods must succeed in all, and how many have by the Job's own count.
    completions: Mapping[str, int] = field(default_factory=dict)
    done: Mapping[str, int] = field(default_factory=dict)
    evict_singly: bool = False
    warnings: tuple[str, ...] = ()


class Source(NamedTuple):
    """`define` gets the gang's name, the objects, its oldest pod, and the task groups that have had pods."""

    name: str
    define: Callable[[str, Objects, Pod, Collection[str]], Definition]
    covers_application: bool = False  # as YuniKorn's gang does


class GangId(NamedTuple):
    source: Source
    namespace: str
    name: str

    @property
    def wire_name(self) -> str:
        """As the core knows the gang within its application."""
        return "" if self.source.covers_application else str(self)

    def __str__(self) -> str:
        return f"{self.source.name} {self.name}"


class Membership(NamedTuple):
    """What a pod gets from the objects above it."""

    gang: GangId | None = None
    task_group: str = ""
    workload: str = ""  # the name of its application, if the pod states none
    queue: str = ""  # if the pod states none
    priority: int | None = None
    never_preempts: bool = False
    shared_claims: tuple[str, ...] = ()  # the entries of `spec.resourceClaims` that belong to its PodGroup
    deadline: int = 0  # of its Job, in seconds since the epoch
    job_successes: int = 0  # of its task group, as its Job counts them


def topology_of(
    *objects: Metadata, required: str = REQUIRED_TOPOLOGY, preferred: str = PREFERRED_TOPOLOGY
) -> Topology | None:
    """The first that their annotations state."""
    for meta in objects:
        for annotation in (required, preferred):
            if key := meta.annotations.get(annotation, "").strip():
                return Topology(key, annotation == required)
    return None


def stated_size(pod: Pod, annotation: str) -> int:
    text = pod.metadata.annotations.get(annotation, "")
    size = natural_number(text)
    if not size or size > MAX_GANG_SIZE:
        raise Unusable(f"the annotation {annotation} must be a number from 1 to {MAX_GANG_SIZE}, and is {text[:40]!r}")
    return size


def reserved_group(pod: Pod, name: str, size: int, topology: Topology | None = None) -> TaskGroup:
    """A task group whose pods are made only after others have started, so that capacity must be reserved for them."""
    spec = pod.spec
    try:
        resources = {name: min(amount, INT64_MAX) for name, amount in pod_size(pod).items() if amount > 0}
    except QuantityError as error:
        raise Unusable(f"the pod template of {name} cannot be read: {error}") from None
    rules = PodRules(
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
        node_features=needed_features(spec),
    )
    template = next((each.resource_claim_template_name for each in spec.resource_claims), "")
    return TaskGroup(name, size, resources, pod.metadata.labels, {}, rules, template, topology)
