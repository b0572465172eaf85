"""Claims that no binding is working on, yet stand in the way: stranded, or half written before a restart."""

from collections.abc import Callable

import structlog

from shim.cache.tasks import FINISHED_PHASES
from shim.dispatch.claims import patches, pods
from shim.dispatch.claims.client import ClaimClient
from shim.dispatch.claims.extended import ExtendedClaims
from shim.dispatch.claims.patches import Patch, consumers
from shim.dispatch.claims.reservations import SharedClaim
from shim.kube.client import KubeClient
from shim.kube.objects import Pod
from shim.model.devices import ResourceClaim
from shim.model.meta import Metadata

log = structlog.get_logger()


class Leftovers:
    def __init__(self, client: KubeClient, claims: ClaimClient, pod_by_uid: Callable[[str], Pod | None]) -> None:
        self._client = client
        self._claims = claims
        self._pod_by_uid = pod_by_uid
        self._extended = ExtendedClaims(client, claims)

    async def release(self, claim: ResourceClaim, shared: SharedClaim, pod: Pod) -> None:
        """Clear the allocation if nobody but the pod, which must be pending, has reserved it or is about to."""

        def toward_released(current: ResourceClaim) -> Patch | None:
            in_use = shared.waiting or consumers(current) - {pod.metadata.uid}
            same = current.status.allocation in (claim.status.allocation, None)
            return patches.toward_released(current, pod.metadata.uid) if same and not in_use else None

        async with shared.turn:
            if claim.extended_for == pod.metadata.uid:
                await self._extended.discard(pod, claim.metadata.name)
            elif not await pods.is_bound(self._client, pod):
                released = await self._claims.edit(claim, toward_released)
                if released and released.status.allocation is None:
                    log.info("released a stranded allocation", claim=claim.metadata.key, pod=pod.metadata.key)

    async def release_if_orphaned(self, claim: ResourceClaim) -> None:
        """Clear the allocation of a claim for extended resources whose pod has finished or is gone."""
        owner = claim.metadata.controller
        if owner and claim.extended_for and claim.status.allocation:
            named = Pod(metadata=Metadata(name=owner.name, namespace=claim.metadata.namespace, uid=owner.uid))
            pod = await pods.reread(self._client, named)
            if pod is None or pod.status.phase in FINISHED_PHASES:
                await self._claims.edit(claim, lambda current: patches.toward_released(current, owner.uid))

    async def tidy(self, claim: ResourceClaim, is_ours: Callable[[Pod], bool]) -> None:
        """Leave the claim such that the next decision either completes it or finds it stranded."""
        owner = self._pod_by_uid(claim.extended_for) if claim.extended_for else None
        if owner is None:
            await self._claims.edit(claim, lambda current: self._without_pending_pods(current, is_ours))
            await self.release_if_orphaned(claim)
        elif is_ours(owner) and not (owner.spec.node_name and pods.claim_in_status(owner) == claim.metadata.name):
            await self._extended.discard(owner, claim.metadata.name)

    def _without_pending_pods(self, claim: ResourceClaim, is_ours: Callable[[Pod], bool]) -> Patch | None:
        """Pending pods that reserve one claim would each keep it from being released for the other."""
        reservers = (self._pod_by_uid(consumer.uid) for consumer in claim.status.reserved_for)
        pending = [pod.metadata.uid for pod in reservers if pod and not pod.spec.node_name and is_ours(pod)]
        # The controller manager deallocates only when it drops the last reservation itself, so one must stay.
        keep_one = len(pending) == len(claim.status.reserved_for) and not claim.metadata.deletion_timestamp
        return patches.toward_unreserved(claim, pending[1:] if keep_one else pending)
