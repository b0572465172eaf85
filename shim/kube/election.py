"""Leader election on a Lease. No two clocks are compared: it has lapsed when it has not changed for its duration."""

import asyncio
import contextlib
import secrets
import socket
import time
from datetime import UTC, datetime
from http import HTTPStatus

import structlog

from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.leases import Lease, read_lease, write_lease
from shim.util.errors import UserError

log = structlog.get_logger()

POLL_SECONDS = 0.25
# As parts of the duration, counted from when the last renewal was sent: renew; begin no more writes; end all writes.
RENEW_AT, LAST_WRITE_AT, WRITES_END_AT = 0.15, 0.7, 0.9


def lease_name(scheduler_name: str) -> str:
    return f"ykshim-{scheduler_name}"


class LeadershipLost(Exception):
    pass


class Election:
    def __init__(self, client: KubeClient, namespace: str, name: str, duration: int) -> None:
        """The client is its own, so that no backlog of writes can delay a renewal."""
        self._client, self._namespace, self._name, self._duration = client, namespace, name, duration
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.leader = ""  # as last seen
        self.annotations: dict[str, str] = {}  # written on the Lease while it is ours
        self.elected = asyncio.Event()
        self._lease: Lease | None = None
        self._changed_at = 0.0
        self._renewed_at = float("-inf")
        self._renewal = asyncio.Event()
        self._complaint = ""

    @property
    def leader_annotations(self) -> dict[str, str]:
        return self._lease.metadata.annotations if self._lease else {}

    @property
    def may_write(self) -> bool:
        return time.monotonic() < self._renewed_at + LAST_WRITE_AT * self._duration

    async def permit(self) -> float:
        """Waits until a write may begin, and gives the seconds within which it must end."""
        while not self.may_write:
            self._renewal.clear()
            await self._renewal.wait()
        return self._renewed_at + WRITES_END_AT * self._duration - time.monotonic()

    async def run(self) -> None:
        """Raises LeadershipLost once another has taken over. While the server is away it only stops the writes."""
        while True:
            pause = POLL_SECONDS
            try:
                async with asyncio.timeout(max(1.0, 2 * RENEW_AT * self._duration)):
                    if await self._take_or_renew():
                        pause = RENEW_AT * self._duration
                self._complaint = ""
            except (KubeError, TimeoutError) as error:
                self._complain(error)
                pause += error.pause if isinstance(error, KubeError) else 0
            await asyncio.sleep(pause)

    async def resign(self) -> None:
        """Lets a standby take over at once. If this fails, the Lease lapses by itself."""
        self._renewed_at = float("-inf")
        with contextlib.suppress(KubeError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await read_lease(self._client, self._namespace, self._name)
                if lease and lease.spec.holder_identity == self.identity:
                    await write_lease(self._client, self._namespace, self._name, lease, {"holderIdentity": ""})

    async def _take_or_renew(self) -> bool:
        lease = await read_lease(self._client, self._namespace, self._name)
        self._observe(lease)
        ours = lease is not None and lease.spec.holder_identity == self.identity
        if self.elected.is_set() and not ours:
            self._renewed_at = float("-inf")
            raise LeadershipLost(f"the Lease is now held by {self.leader or 'nobody'}")
        if not ours and not self._is_free():
            return False
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec: dict[str, object] = {"holderIdentity": self.identity, "leaseDurationSeconds": self._duration}
        if not ours:
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0}
        sent = time.monotonic()
        await write_lease(self._client, self._namespace, self._name, lease, spec | {"renewTime": now}, self.annotations)
        self._renewed_at, self.leader = sent, self.identity
        self._renewal.set()
        if not self.elected.is_set():
            log.info("elected leader", identity=self.identity)
            self.elected.set()
        return True

    def _observe(self, lease: Lease | None) -> None:
        if lease is None:
            self.leader = ""
        elif lease != self._lease:
            self._lease, self._changed_at = lease, time.monotonic()
            if lease.spec.holder_identity not in (self.leader, self.identity, ""):
                log.info("standing by", leader=lease.spec.holder_identity)
            self.leader = lease.spec.holder_identity

    def _is_free(self) -> bool:
        """A Lease that was deleted under its holder still counts until it would have lapsed."""
        held = self._lease.spec if self._lease else None
        if held is None or not held.holder_identity:
            return True
        return time.monotonic() >= self._changed_at + held.lease_duration_seconds

    def _complain(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else 0
        where = f"the Lease {self._namespace}/{self._name}"
        if status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY) and not self._lease:
            raise UserError(f"cannot use {where} for leader election: {error}")
        cause = str(error) or "no answer in time"
        if status != HTTPStatus.CONFLICT and cause != self._complaint:
            self._complaint = cause
            log.warning(f"cannot read or renew {where}", cause=cause)
