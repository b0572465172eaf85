"""One scaler for each group, agreed through a Lease beside the group.

A process takes a Lease that is free or has lapsed. It also takes over, once, from another of its own role, so that a
restart need not wait; as the displaced process has had its turn, two that both live on do not take turns.
"""

import asyncio
import contextlib
import hashlib
import secrets
import socket
from datetime import UTC, datetime
from enum import StrEnum
from http import HTTPStatus

import structlog

from shim.autoscale.groups import ScaleError, ScaleRefusedError
from shim.autoscale.specs import MAX_NAME_LENGTH, GroupSpec
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError
from shim.kube.kinds import LEASE
from shim.kube.leases import Lease, LeaseSpec, read_lease, write_lease
from shim.util.text import printable, shorten

log = structlog.get_logger()

LEASE_SECONDS = 30
RENEW_SECONDS = 10.0
_ATTEMPTS = 5


class Role(StrEnum):
    PLANNER = "ykshim-run"
    EXTERNAL_GRPC = "ykshim-provider"


class Ownership:
    def __init__(self, client: KubeClient, spec: GroupSpec, role: Role) -> None:
        self.held = False
        self._client, self._spec, self._role = client, spec, role
        self._name = group_lease_name(spec.name)
        self._path = LEASE.path(spec.namespace, self._name)
        self._identity = f"{role}/{socket.gethostname()}/{secrets.token_hex(4)}"
        self._has_held = False
        self._turn = asyncio.Lock()

    async def claim(self) -> None:
        """Take or renew the Lease, or raise ScaleError."""
        async with self._turn:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    await self._claim()
                    return
                except KubeError as error:
                    if not (attempts_left and error.status == HTTPStatus.CONFLICT):
                        raise ScaleError(f"cannot take the Lease of node group {self._spec.id}: {error}") from None

    async def renew(self) -> None:
        if self.held:
            try:
                await self.claim()
            except ScaleError as error:
                log.warning("cannot keep a node group", cause=str(error))

    async def release(self) -> None:
        """If this fails, the Lease lapses by itself."""
        if not self.held:
            return
        self.held = False
        with contextlib.suppress(KubeError):
            lease = await self._read()
            if lease and lease.spec.holder_identity == self._identity:
                await self._client.delete(
                    self._path, {"preconditions": {"resourceVersion": lease.metadata.resource_version}}
                )

    async def _claim(self) -> None:
        lease = await self._read()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        }
        if lease:
            self._give_way_to(lease.spec)
        await write_lease(self._client, self._spec.namespace, self._name, lease, spec)
        self.held = self._has_held = True

    def _give_way_to(self, lease: LeaseSpec) -> None:
        holder = lease.holder_identity
        is_predecessor = not self._has_held and holder.startswith(f"{self._role}/")
        if holder == self._identity or is_predecessor or _has_lapsed(lease):
            return
        self.held = False
        raise ScaleRefusedError(
            f"node group {self._spec.id} is owned by {shorten(printable(holder), 120)}: stop that scaler first "
            f"(its Lease {self._spec.namespace}/{self._name} lapses {lease.lease_duration_seconds} s after it dies)"
        )

    async def _read(self) -> Lease | None:
        return await read_lease(self._client, self._spec.namespace, self._name)


def _has_lapsed(lease: LeaseSpec) -> bool:
    if not lease.holder_identity or lease.renew_time is None:
        return True
    return (datetime.now(UTC) - lease.renew_time).total_seconds() >= lease.lease_duration_seconds


def group_lease_name(group_name: str) -> str:
    name = f"ykshim-group-{group_name}"
    return name if len(name) <= MAX_NAME_LENGTH else f"ykshim-group-{hashlib.sha256(name.encode()).hexdigest()}"
