"""The claim that is made for a pod whose extended resources are served by a DeviceClass."""

import asyncio
import secrets
from collections.abc import Callable, Sequence

import structlog

from shim.cache.mirror import Mirror
from shim.dispatch.claims import patches, pods
from shim.dispatch.claims.client import ClaimClient
from shim.dispatch.steps import StaleDecision
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.kube.kinds import POD, RESOURCE_CLAIM
from shim.kube.objects import Pod
from shim.model.devices import (
    CHARGES_ANNOTATION,
    CLAIM_FINALIZER,
    DISABLED_FEATURE,
    EXTENDED_CLAIM_ANNOTATION,
    EXTENDED_RESOURCE_FEATURE,
    SEVERAL_MAPPINGS_FEATURE,
    ClaimGrant,
    DeviceClass,
    ExtendedGrant,
    RequestMapping,
)
from shim.model.meta import KubeObject, Metadata

log = structlog.get_logger()

POLL_SECONDS, RETEST_SECONDS = 5, 600
# Keeps the whole name within 63 characters, like the names that Kubernetes generates.
_STEM_LENGTH = 35


def new_name(pod: Pod) -> str:
    """Chosen here rather than by the server, so that the claim can be found again if the reply is lost."""
    return f"{pod.metadata.name[:_STEM_LENGTH].rstrip('.-')}-extended-resources-{secrets.token_hex(4)}"


class FeatureGate:
    """With DRAExtendedResource off, the server silently drops the status by which the kubelet finds the claim.

    No API reports that, so it is learnt from a write. It is sent to the core, so that nothing is preempted in vain.
    """

    def __init__(self, client: KubeClient, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror

    @property
    def off(self) -> bool:
        return self._mirror.get(DISABLED_FEATURE, EXTENDED_RESOURCE_FEATURE, KubeObject) is not None

    def learn(self, *, off: bool) -> None:
        if off != self.off:
            log.info("whether device classes can serve extended resources has changed", can=not off)
            self._mark(EXTENDED_RESOURCE_FEATURE, off=off)

    async def write_claim_status(self, pod: Pod, name: str, mappings: Sequence[RequestMapping]) -> None:
        """Raises StaleDecision if the server turns out to lack a feature that the decision relies on."""
        try:
            kept = await pods.write_claim_status(self._client, pod, name, mappings)
        except ApiError as error:
            several = len({(each.container_name, each.resource_name) for each in mappings}) < len(mappings)
            if not (several and "Duplicate value" in error.message):
                raise
            self._mark(SEVERAL_MAPPINGS_FEATURE, off=True)
            raise StaleDecision("the API server lets a container use only one request for a resource") from None
        if not kept:
            self.learn(off=True)
            raise StaleDecision("the API server has the feature gate DRAExtendedResource off")

    def _mark(self, feature: str, *, off: bool) -> None:
        self._mirror.watched(DISABLED_FEATURE, feature, KubeObject(Metadata(feature)) if off else None)

    async def follow(self, any_pod: Callable[[], Pod | None]) -> None:
        """Tests it once the cluster has a class, and again while it is off, as the server may be upgraded."""
        tested = False
        while True:
            if (self.off or not tested) and self._mirror.all(DeviceClass.__name__, DeviceClass) and (pod := any_pod()):
                try:
                    self.learn(off=await pods.drops_claim_status(self._client, pod))
                    tested = True
                except KubeError as error:
                    log.debug("cannot test the feature gate DRAExtendedResource", cause=str(error))
                await asyncio.sleep(RETEST_SECONDS)
            await asyncio.sleep(POLL_SECONDS)


class ExtendedClaims:
    def __init__(self, client: KubeClient, claims: ClaimClient) -> None:
        self._client = client
        self._claims = claims

    async def create(self, pod: Pod, name: str, grant: ExtendedGrant) -> ClaimGrant:
        """Create the claim, which is then allocated and reserved like any other."""
        owner = {"apiVersion": POD.group_version, "kind": POD.name, "name": pod.metadata.name, "uid": pod.metadata.uid}
        manifest = {
            "apiVersion": RESOURCE_CLAIM.group_version,
            "kind": RESOURCE_CLAIM.name,
            "metadata": {
                "name": name,
                "annotations": {EXTENDED_CLAIM_ANNOTATION: "true", CHARGES_ANNOTATION: grant.charges},
                "finalizers": [CLAIM_FINALIZER],
                "ownerReferences": [owner | {"controller": True}],
            },
            "spec": grant.spec,
        }
        claim = await self._claims.create(f"{pod.metadata.namespace}/{name}", manifest)
        if claim is None or claim.extended_for != pod.metadata.uid:
            raise StaleDecision(f"claim {name} was deleted")
        return ClaimGrant(name, claim.metadata.uid, grant.allocation, fresh=True)

    async def discard(self, pod: Pod, name: str) -> None:
        """Delete the claim and clear it from the pod's status, unless the pod is bound and uses it."""
        current = await pods.reread(self._client, pod)
        if current and pods.claim_in_status(current) == name:
            if current.spec.node_name:
                return
            # First, because after a crash only the claim would lead back to the pod.
            await pods.clear_claim_status(self._client, pod)
        claim = await self._claims.fetch(f"{pod.metadata.namespace}/{name}")
        if claim and claim.extended_for == pod.metadata.uid:
            await self._claims.edit(claim, lambda latest: patches.toward_released(latest, pod.metadata.uid))
            await self._claims.delete(claim)
