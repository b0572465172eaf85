"""What claims need of their pods: to know whether one is bound, and to note its extended resources' claim."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from shim.dispatch.retries import persist
from shim.dispatch.steps import StaleDecision
from shim.kube.client import KubeClient
from shim.kube.kinds import POD
from shim.kube.objects import Pod
from shim.model.devices import RequestMapping


async def reread(client: KubeClient, pod: Pod) -> Pod | None:
    """The pod as the server has it. Devices are never taken from a pod on the word of a watch that may lag."""
    path = POD.path(pod.metadata.namespace, pod.metadata.name)
    reply = await persist(lambda: client.get(path), HTTPStatus.NOT_FOUND)
    current = msgspec.json.decode(reply, type=Pod) if reply else None
    return current if current and current.metadata.uid == pod.metadata.uid else None


async def is_bound(client: KubeClient, pod: Pod) -> bool:
    current = await reread(client, pod)
    return bool(current and current.spec.node_name)


def noted_claim(pod: Pod) -> str:
    note = pod.status.extended_resource_claim_status
    return note.resource_claim_name if note else ""


async def note_claim(client: KubeClient, pod: Pod, name: str, mappings: Sequence[RequestMapping]) -> bool:
    """Tell the kubelet which claim serves the pod's extended resources. False if the server drops the note."""
    reply = await _write_note(client, pod, {"resourceClaimName": name, "requestMappings": mappings})
    if not reply:
        raise StaleDecision("the pod was deleted")
    return noted_claim(msgspec.json.decode(reply, type=Pod)) == name


async def drops_notes(client: KubeClient, pod: Pod) -> bool:
    """A server that keeps them refuses an empty one. Any pod will do, and it is not changed. Raises KubeError."""
    path = POD.path(pod.metadata.namespace, pod.metadata.name, "status") + "?dryRun=All"
    note = {"resourceClaimName": "", "requestMappings": []}
    body = {"status": {"extendedResourceClaimStatus": note}}
    return await persist(lambda: client.patch(path, body), HTTPStatus.UNPROCESSABLE_ENTITY) is not None


async def erase_note(client: KubeClient, pod: Pod) -> None:
    await _write_note(client, pod, None)


async def _write_note(client: KubeClient, pod: Pod, note: object) -> bytes | None:
    path = POD.path(pod.metadata.namespace, pod.metadata.name, "status")
    body = {"metadata": {"uid": pod.metadata.uid}, "status": {"extendedResourceClaimStatus": note}}
    return await persist(lambda: client.patch(path, body), HTTPStatus.NOT_FOUND)
