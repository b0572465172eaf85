"""The facts about a pod that the core needs, and the Allocation message that carries them."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import msgspec

from shim.cache.node_features import needed_features
from shim.cache.pod_size import deferred_growth, is_sidecar, pod_level_spare, pod_size
from shim.cache.run_times import bound_at, is_endless, time_limit, workload_kind
from shim.kube.objects import Pod, PodSpec
from shim.model.devices import NOTED_CLAIM_TAG
from shim.model.quantity import whole
from shim.model.resources import Resources
from shim.model.rules import IGNORE_UNKNOWN_FIELDS, ExtendedRequest, PodClaim, PodRules
from shim.model.volumes import scheduling_volumes
from shim.model.wire import (
    CREATED_TAG,
    FOREIGN_TAG,
    LABEL_TAG_PREFIX,
    NAMESPACE_TAG,
    POD_NAME_TAG,
    REQUIRED_NODE_TAG,
    write_resources,
)
from si_proto import si_pb2
from si_proto.extensions_pb2 import AskFacts

ALLOW_PREEMPTION = "yunikorn.apache.org/allow-preemption"
TASK_GROUP_NAME = "yunikorn.apache.org/task-group-name"

_encode = msgspec.json.Encoder(order="deterministic").encode


class PodFacts(msgspec.Struct, frozen=True, gc=False):
    """A pod is sent to the core again only when these change."""

    size: Resources
    labels: Mapping[str, str]
    rules: bytes
    claims: tuple[PodClaim, ...]
    terminating: bool
    preemptible: bool
    task_group: str
    minds_neighbours: bool  # a pod that lands on its node may make that node wrong for it
    repels: bool  # it may make its node wrong for any pod
    time_limit: int = 0
    unready: bool = False  # its kubelet says so
    starting: bool = False  # and it is still in the phase Pending
    deferred_growth: Resources | None = None
    deadline: int = 0  # of its Job
    gang: str = ""
    priority: int | None = None  # of its PodGroup, which replaces its own
    never_preempts: bool = False  # by its PodGroup's policy


def pod_facts(pod: Pod, class_annotations: Mapping[str, str]) -> PodFacts:
    """`class_annotations` are those of the pod's PriorityClass. Raises QuantityError."""
    spec, annotations = pod.spec, pod.metadata.annotations
    size = pod_size(pod)
    running = (*filter(is_sidecar, spec.init_containers), *spec.containers)
    rules = PodRules(
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
        tuple([port for container in running for port in container.ports if port.port > 0]),
        scheduling_volumes(spec.volumes) if spec.volumes else (),
        _extended_requests(pod) if any("/" in name for name in size) else (),
        needed_features(spec),
        "" if annotations.get(IGNORE_UNKNOWN_FIELDS) == "true" else pod.metadata.unknown_field,
        _claim_containers(spec) if spec.resource_claims else {},
        pod_level_spare(pod) if spec.resources.requests else {},
    )
    allow = annotations.get(ALLOW_PREEMPTION)
    repels = bool(spec.affinity.pod_anti_affinity.required)
    ready = pod.condition("Ready")
    unready = ready is not None and ready.status != "True"
    return PodFacts(
        size,
        pod.metadata.labels,
        _shared(_encode(rules)),
        _claims(pod) if spec.resource_claims else (),
        pod.metadata.deletion_timestamp is not None,
        (allow if allow in ("true", "false") else class_annotations.get(ALLOW_PREEMPTION)) != "false",
        annotations.get(TASK_GROUP_NAME, ""),
        repels or bool(rules.host_ports or rules.volumes or rules.topology_spread_constraints),
        repels,
        time_limit=time_limit(pod),
        deferred_growth=deferred_growth(pod) if spec.node_name else None,
        unready=unready,
        starting=unready and pod.status.phase == "Pending",
    )


def created_at(pod: Pod) -> int:
    created = pod.metadata.creation_timestamp
    return int(created.timestamp()) if created else 0


def write_ask(pod: Pod, facts: PodFacts, app_id: str | None) -> si_pb2.Allocation:
    """With no application, it is another scheduler's pod."""
    meta = pod.metadata
    priority = pod.spec.priority if facts.priority is None else facts.priority
    message = si_pb2.Allocation(allocationKey=meta.uid, priority=priority)
    write_resources(facts.size, message.resourcePerAlloc)
    tags = message.allocationTags
    tags[NAMESPACE_TAG], tags[POD_NAME_TAG], tags[CREATED_TAG] = meta.namespace, meta.name, str(created_at(pod))
    for key, value in facts.labels.items():
        tags[LABEL_TAG_PREFIX + key] = value
    owners = [owner.kind for owner in meta.owner_references]
    if app_id is None:
        tags[FOREIGN_TAG] = "static" if "Node" in owners else "default"
    else:
        message.applicationID, message.taskGroupName = app_id, facts.task_group
        message.preemptionPolicy.allowPreemptSelf = facts.preemptible
        message.preemptionPolicy.allowPreemptOther = pod.spec.preemption_policy != "Never" and not facts.never_preempts
        if meta.controller:
            message.facts.controlled = True
        if facts.unready:
            message.facts.unready, message.facts.starting = True, facts.starting
        if facts.gang:
            message.facts.gang = facts.gang
        if "DaemonSet" in owners and (node := _pinned_node(pod)):
            tags[REQUIRED_NODE_TAG] = node
        if (noted := pod.status.extended_resource_claim_status) and not pod.spec.node_name:
            tags[NOTED_CLAIM_TAG] = noted.resource_claim_name
    message.facts.rules, message.facts.terminating = facts.rules, facts.terminating
    if facts.deferred_growth:
        message.facts.deferred_growth.update(facts.deferred_growth)
    _write_run_times(pod, facts, message.facts)
    for entry in facts.claims:
        message.facts.claims.add(name=entry.name, claim=entry.claim, template=entry.template)
    return message


def _write_run_times(pod: Pod, facts: PodFacts, into: AskFacts) -> None:
    if facts.time_limit or facts.deadline:
        into.time_limit, into.deadline = facts.time_limit, facts.deadline
    if pod.spec.node_name:
        into.started = bound_at(pod)
    if is_endless(pod) and not facts.time_limit:
        into.endless = True
    else:
        into.workload_kind = workload_kind(pod)


@lru_cache(maxsize=4096)
def _shared(rules: bytes) -> bytes:
    """One copy for all the pods of a job."""
    return rules


def _claims(pod: Pod) -> tuple[PodClaim, ...]:
    made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
    return tuple(
        PodClaim(entry.name, entry.resource_claim_name or made.get(entry.name, ""), entry.resource_claim_template_name)
        for entry in pod.spec.resource_claims
        # A status with no claim name says that none was needed.
        if made.get(entry.name) != ""
    )


def _extended_requests(pod: Pod) -> tuple[ExtendedRequest, ...]:
    inits = len(pod.spec.init_containers)
    return tuple(
        ExtendedRequest(container.name, position, resource, count, position < inits and not is_sidecar(container))
        for position, container in enumerate(pod.spec.init_containers + pod.spec.containers)
        for resource, amount in sorted(container.resources.requests.items())
        if "/" in resource and (count := whole(amount)) > 0
    )


def _claim_containers(spec: PodSpec) -> dict[str, int]:
    names = Counter(use.name for each in spec.init_containers + spec.containers for use in each.resources.claims)
    return {name: count for name, count in names.items() if count > 1}


def _pinned_node(pod: Pod) -> str:
    required = pod.spec.affinity.node_affinity.required
    names = {
        next((field.values for field in term.match_fields if field.operator == "In"), ())
        for term in (required.node_selector_terms if required else ())
    }
    only = names.pop() if len(names) == 1 else ()
    return only[0] if len(only) == 1 else ""
