"""Removing a pod through the Eviction API, which honours disruption budgets."""

from collections.abc import Mapping
from http import HTTPStatus

from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.model.meta import Metadata

# For a request that names the pod's UID, a conflict is another pod of the same name.
POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


async def evict(client: KubeClient, pod: Metadata, options: Mapping[str, object]) -> bytes:
    """The options are those of a deletion."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
    return await client.post(kinds.POD.path(pod.namespace, pod.name, "eviction"), eviction)
