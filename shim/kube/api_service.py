"""The APIService of the aggregated API, which exists only while a replica answers for it.

Kubernetes finishes deleting no namespace while any aggregated API is unavailable. Taking the service out of the
APIService would not help, as the API server then keeps its stale entry in discovery. So the object is deleted.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from pathlib import Path

import msgspec
import structlog

from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.kinds import Kind
from shim.kube.objects import Condition
from shim.model.meta import KubeObject, Slim
from shim.model.visibility import API_SERVICE, GROUP, ROOT, VERSION
from shim.util.backoff import Backoff

log = structlog.get_logger()

KIND = Kind("APIService", "apiregistration.k8s.io/v1", "apiservices", namespaced=False)
# The chart's ClusterRole owns the APIService, so an uninstall removes it though the replicas lose their permissions.
OWNER_KIND = Kind("ClusterRole", "rbac.authorization.k8s.io/v1", "clusterroles", namespaced=False)
OWNER = GROUP

CHECK_PERIOD = 3.0
GRACE = timedelta(seconds=20)  # a replica that is ready must still pass its probe and get an endpoint
# Where the API server cannot reach the pods at all, the pauses outgrow the namespace controller's, of up to a minute.
FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600.0
LEAVING_SECONDS = 5.0
PROBES, PROBE_SECONDS = 3, 1.0

_PATH = KIND.path(name=API_SERVICE)


class _Status(Slim, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _ApiService(KubeObject, frozen=True):
    status: _Status = _Status()

    @property
    def available(self) -> Condition:
        return next((each for each in self.status.conditions if each.type == "Available"), Condition())


class Registration:
    """Every replica does the same. None edits the APIService: one that is out of date fails, and is made anew."""

    def __init__(self, client: KubeClient, service: dict[str, object], certificate: Path) -> None:
        """`service` has the namespace, name and port that lead to the replicas, which all serve the `certificate`."""
        self._client, self._service, self._certificate = client, service, certificate

    async def run(self, not_ready: Callable[[], str]) -> None:
        backoff, pause, next_try = Backoff(FIRST_PAUSE, LONGEST_PAUSE), 0.0, -math.inf
        while True:
            with _logging_failure():
                found = await _read(self._client)
                if found is None:
                    if not not_ready() and time.monotonic() >= next_try:
                        await self._create()
                        pause = backoff.next()
                elif found.available.status == "True":
                    backoff.reset()
                    pause, next_try = 0.0, -math.inf
                else:
                    next_try = time.monotonic() + pause
                    await _delete_if_overdue(self._client, found)
            await asyncio.sleep(CHECK_PERIOD)

    async def leave(self) -> None:
        """Call it once the port is closed. Then, of replicas that leave together, the last finds that none answers."""
        with _logging_failure():
            async with asyncio.timeout(LEAVING_SECONDS):
                if (found := await _read(self._client)) and not await self._is_answered():
                    await _delete(self._client, found)
                    log.info("the aggregated API is unregistered, as no other replica answers for it")

    async def _is_answered(self) -> bool:
        for _ in range(PROBES):  # the Service may still lead to this replica too
            with suppress(KubeError, TimeoutError):
                await asyncio.wait_for(self._client.get(ROOT), PROBE_SECONDS)
                return True
        return False

    async def _create(self) -> None:
        role = msgspec.json.decode(await self._client.get(OWNER_KIND.path(name=OWNER)), type=KubeObject)
        owner = {"apiVersion": OWNER_KIND.group_version, "kind": OWNER_KIND.name, "name": OWNER}
        manifest = {
            "apiVersion": KIND.group_version,
            "kind": KIND.name,
            "metadata": {"name": API_SERVICE, "ownerReferences": [owner | {"uid": role.metadata.uid}]},
            "spec": {
                "group": GROUP,
                "version": VERSION,
                # Below that of custom resources, so that `kubectl get applications` or `queues` still means theirs.
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
                "service": self._service,
                "caBundle": self._certificate.read_bytes(),
            },
        }
        # Unlike a POST, a server-side apply lets RBAC confine the creation to one name.
        await self._client.patch(f"{_PATH}?fieldManager=ykshim", manifest, "apply")
        log.info("the aggregated API is registered")


async def delete_when_unavailable(client: KubeClient) -> None:
    """For a process that outlives the scheduler's replicas. It runs until it is cancelled."""
    while True:
        with _logging_failure():
            if found := await _read(client):
                await _delete_if_overdue(client, found)
        await asyncio.sleep(CHECK_PERIOD)


async def _read(client: KubeClient) -> _ApiService | None:
    reply = await client.find(_PATH)
    return None if reply is None else msgspec.json.decode(reply, type=_ApiService)


async def _delete_if_overdue(client: KubeClient, found: _ApiService) -> None:
    since = found.available.last_transition_time
    if found.available.status != "True" and since and datetime.now(UTC) - since > GRACE:
        await _delete(client, found)
        log.warning("the aggregated API is unregistered, as it is unavailable", cause=found.available.message)


async def _delete(client: KubeClient, found: _ApiService) -> None:
    try:
        await client.delete(_PATH, {"preconditions": {"uid": found.metadata.uid}})
    except ApiError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # another process was first
            raise


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (KubeError, OSError) as error:
        log.warning("cannot keep the APIService up to date", name=API_SERVICE, cause=str(error) or "no answer")
