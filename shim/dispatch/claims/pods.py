"""What claims need of their pods: to know whether one is bound, and to tell the kubelet of its devices."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from http import HTTPStatus

import msgspec

from shim.dispatch.retries import persist
from shim.dispatch.steps import BindFailure, StaleDecision
from shim.kube.client import KubeClient
from shim.kube.kinds import POD
from shim.kube.objects import Pod
from shim.model.devices import DeviceGrant, NodeUse, RequestMapping
from shim.model.quantity import nanos, spell


async def reread(client: KubeClient, pod: Pod) -> Pod | None:
    """The pod as the server has it. Devices are never taken from a pod on the word of a watch that may lag."""
    path = POD.path(pod.metadata.namespace, pod.metadata.name)
    reply = await persist(lambda: client.get(path), HTTPStatus.NOT_FOUND)
    current = msgspec.json.decode(reply, type=Pod) if reply else None
    return current if current and current.metadata.uid == pod.metadata.uid else None


async def is_bound(client: KubeClient, pod: Pod) -> bool:
    current = await reread(client, pod)
    return bool(current and current.spec.node_name)


def claim_in_status(pod: Pod) -> str:
    status = pod.status.extended_resource_claim_status
    return status.resource_claim_name if status else ""


async def write_claim_status(client: KubeClient, pod: Pod, name: str, mappings: Sequence[RequestMapping]) -> bool:
    """Tell the kubelet which claim serves the pod's extended resources. False if the server drops that."""
    status = {"resourceClaimName": name, "requestMappings": mappings}
    reply = await _write_status(client, pod, {"extendedResourceClaimStatus": status})
    if not reply:
        raise StaleDecision("the pod was deleted")
    return claim_in_status(msgspec.json.decode(reply, type=Pod)) == name


async def drops_claim_status(client: KubeClient, pod: Pod) -> bool:
    """A server that keeps it refuses an empty one. Any pod will do, and it is not changed. Raises KubeError."""
    path = POD.path(pod.metadata.namespace, pod.metadata.name, "status") + "?dryRun=All"
    body = {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "", "requestMappings": []}}}
    return await persist(lambda: client.patch(path, body), HTTPStatus.UNPROCESSABLE_ENTITY) is not None


async def clear_claim_status(client: KubeClient, pod: Pod) -> None:
    await _write_status(client, pod, {"extendedResourceClaimStatus": None})


async def record_node_uses(client: KubeClient, pod: Pod, grant: DeviceGrant) -> None:
    """Tell the kubelet and all schedulers what the devices take of the node, or clear what an earlier attempt said.

    Kubernetes 1.37 and 1.38 each have a field for it, and drop the other's.
    """
    if not (grant.node_uses or _has_node_uses(pod)):
        return
    users = _containers_by_claim(pod, grant)
    by_claim = [
        _claim_status(name, [use for use in grant.node_uses if use.claim == name], users[name])
        for name in dict.fromkeys(use.claim for use in grant.node_uses if use.claim)
    ]
    status = {
        "nodeAllocatableResourceClaimStatuses": by_claim,
        "extraNodeAllocatableResources": _by_container(grant.node_uses, users),
    }
    reply = await _write_status(client, pod, status)
    if not (reply and grant.node_uses):
        return
    written = msgspec.json.decode(reply, type=Pod).status
    # The older field has no place for the claim of the extended resources.
    by_claim_suffices = all(use.claim for use in grant.node_uses)
    if not (
        written.extra_node_allocatable_resources
        or (by_claim_suffices and written.node_allocatable_resource_claim_statuses)
    ):
        raise BindFailure("its devices take CPU or memory of the node, and the API server cannot record that")


def _has_node_uses(pod: Pod) -> bool:
    return bool(pod.status.node_allocatable_resource_claim_statuses or pod.status.extra_node_allocatable_resources)


def _containers_by_claim(pod: Pod, grant: DeviceGrant) -> defaultdict[str, list[str]]:
    claims = {
        each.name: each.resource_claim_name for each in (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
    }
    users = defaultdict(list)
    for container in pod.spec.init_containers + pod.spec.containers:
        for name in dict.fromkeys(claims.get(use.name) for use in container.resources.claims):
            if name:
                users[name].append(container.name)
    if grant.extended:
        users[""] = list(dict.fromkeys(mapping.container_name for mapping in grant.extended.request_mappings))
    return users


def _claim_status(claim: str, uses: list[NodeUse], containers: list[str]) -> dict[str, object]:
    return {
        "resourceClaimName": claim,
        "containers": containers,
        "mapping": [{"name": use.resource, "quantity": use.mapped} for use in uses if nanos(use.mapped)],
        "overhead": [
            {"name": use.resource, "perPod": use.per_pod, "perContainer": use.per_container}
            for use in uses
            if nanos(use.per_pod) or nanos(use.per_container)
        ],
    }


def _by_container(uses: Sequence[NodeUse], users: Mapping[str, list[str]]) -> list[dict[str, object]]:
    """The entry without a name is the pod's total. A container may use all that its devices take."""
    requests: defaultdict[str, Counter[str]] = defaultdict(Counter)
    limits: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for use in uses:
        common, each = nanos(use.mapped) + nanos(use.per_pod), nanos(use.per_container)
        for amounts in (requests, limits):
            amounts[""][use.resource] += common + each * len(users[use.claim])
        for container in users[use.claim]:
            requests[container][use.resource] += each
            limits[container][use.resource] += common + each
    return [
        {"containerName": name, "requests": _spelled(requests[name]), "limits": _spelled(limits[name])}
        for name in limits
    ]


def _spelled(amounts: Counter[str]) -> dict[str, str]:
    return {name: spell(amount) for name, amount in amounts.items() if amount}


async def _write_status(client: KubeClient, pod: Pod, status: Mapping[str, object]) -> bytes | None:
    path = POD.path(pod.metadata.namespace, pod.metadata.name, "status")
    body = {"metadata": {"uid": pod.metadata.uid}, "status": status}
    return await persist(lambda: client.patch(path, body), HTTPStatus.NOT_FOUND)
