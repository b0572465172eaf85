"""A pod's scheduling constraints, in the shape of the pod's own spec."""

from typing import NamedTuple

from shim.model.meta import Int32, Slim
from shim.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Toleration
from shim.model.volumes import PodVolume

IGNORE_UNKNOWN_FIELDS = "ykshim.io/ignore-unknown-fields"
_AFFINITY_KEYS = {name: f"{name}DuringSchedulingIgnoredDuringExecution" for name in ("required", "preferred")}


class PreferredNodeTerm(Slim, frozen=True):
    weight: Int32 = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Slim, frozen=True, rename=_AFFINITY_KEYS):
    required: NodeSelector | None = None
    preferred: tuple[PreferredNodeTerm, ...] = ()


class PodTerm(Slim, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Slim, frozen=True):
    weight: Int32 = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Slim, frozen=True, rename=_AFFINITY_KEYS):
    required: tuple[PodTerm, ...] = ()
    preferred: tuple[PreferredPodTerm, ...] = ()


class Affinity(Slim, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Slim, frozen=True):
    topology_key: str = ""
    max_skew: Int32 = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class HostPort(Slim, frozen=True, rename={"port": "hostPort", "address": "hostIP"}):
    port: Int32 = 0
    protocol: str = "TCP"
    address: str = ""


class ExtendedRequest(Slim, frozen=True):
    """One container's request for a resource that a DeviceClass might serve."""

    container: str
    position: int  # among the init containers and then the containers
    resource: str
    count: int
    init: bool = False  # it ends before the next container starts, as an init container other than a sidecar does


class PodRules(Slim, frozen=True, forbid_unknown_fields=True):
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    extended_requests: tuple[ExtendedRequest, ...] = ()
    node_features: tuple[str, ...] = ()  # which the node must declare
    unknown_field: str = ""  # a field that ykshim does not implement, which keeps the pod pending
    # For devices that take some of the node's CPU or memory:
    claim_containers: dict[str, int] = {}  # how many containers use each of the pod's claims, if several do
    pod_level_spare: dict[str, int] = {}  # by how much each pod-level request exceeds those of the containers


class PodClaim(NamedTuple):
    name: str  # within the pod
    claim: str  # the ResourceClaim in the pod's namespace; empty until it is made from the template
    template: str = ""
