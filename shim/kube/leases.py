"""Reading and writing a Lease."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from shim.kube.client import KubeClient
from shim.kube.kinds import LEASE
from shim.model.meta import KubeObject, Slim


class LeaseSpec(Slim, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(KubeObject, frozen=True):
    spec: LeaseSpec = LeaseSpec()


async def read_lease(client: KubeClient, namespace: str, name: str) -> Lease | None:
    reply = await client.find(LEASE.path(namespace, name))
    return None if reply is None else msgspec.json.decode(reply, type=Lease)


async def write_lease(
    client: KubeClient, namespace: str, name: str, read: Lease | None, spec: object, annotations: Mapping[str, str] = {}
) -> None:
    """Answers 409 if the Lease is no longer as it was `read`."""
    if read is None:
        await client.post(LEASE.path(namespace), {"metadata": {"name": name, "annotations": annotations}, "spec": spec})
    else:
        metadata = {"resourceVersion": read.metadata.resource_version, "annotations": annotations}
        await client.patch(LEASE.path(namespace, name), {"metadata": metadata, "spec": spec})
