"""Reads and guarded writes of claims, whose outcome the mirror learns before the caller does."""

from collections.abc import Callable
from http import HTTPStatus

import msgspec

from shim.cache.mirror import Mirror
from shim.dispatch.claims.patches import Patch
from shim.dispatch.claims.retries import persist
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError
from shim.kube.kinds import RESOURCE_CLAIM
from shim.model.devices import ResourceClaim

MAX_WRITES_PER_EDIT = 12

_decode = msgspec.json.Decoder(ResourceClaim).decode


class ClaimStore:
    """Every write names the version that it was worked out from, so repeating one is safe.

    If it had been applied and only the reply was lost, the repeat meets a conflict, and the claim is read back.
    """

    def __init__(self, client: KubeClient, mirror: Mirror) -> None:
        self._client = client
        self._mirror = mirror

    def known(self, key: str, uid: str) -> ResourceClaim | None:
        claim = self._mirror.get(RESOURCE_CLAIM.name, key, ResourceClaim)
        return claim if claim and claim.metadata.uid == uid else None

    async def fetch(self, key: str) -> ResourceClaim | None:
        """Whichever claim has that name now."""
        reply = await persist(lambda: self._client.get(_path(key)), HTTPStatus.NOT_FOUND)
        return _decode(reply) if reply else None

    async def refresh(self, key: str, uid: str) -> ResourceClaim | None:
        """The claim as the server has it, or None if it is gone or replaced."""
        claim = await self.fetch(key)
        if claim and claim.metadata.uid == uid:
            self._mirror.replied(RESOURCE_CLAIM.name, claim)
            return claim
        if self.known(key, uid):
            self._mirror.watched(RESOURCE_CLAIM.name, key, None)
        return None

    async def edit(
        self, claim: ResourceClaim | None, next_patch: Callable[[ResourceClaim], Patch | None]
    ) -> ResourceClaim | None:
        """Write what `next_patch` asks for until it is content. Returns the outcome, or None if the claim is gone."""
        writes = 0
        while claim and (patch := next_patch(claim)):
            if writes == MAX_WRITES_PER_EDIT:
                raise ApiError(HTTPStatus.CONFLICT, message=f"claim {claim.metadata.name} keeps being changed")
            writes += 1
            claim = await self._write(claim, patch)
        return claim

    async def create(self, key: str, manifest: object) -> ResourceClaim | None:
        """The name must be new, so that a claim found under it stems from an attempt whose reply was lost."""
        collection = RESOURCE_CLAIM.path(key.partition("/")[0])
        reply = await persist(lambda: self._client.post(collection, manifest), HTTPStatus.CONFLICT)
        claim = _decode(reply) if reply else await self.fetch(key)
        if claim:
            self._mirror.created(RESOURCE_CLAIM.name, claim)
        return claim

    async def delete(self, claim: ResourceClaim) -> None:
        path, options = _path(claim.metadata.key), {"preconditions": {"uid": claim.metadata.uid}}
        await persist(lambda: self._client.delete(path, options), HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    async def _write(self, claim: ResourceClaim, patch: Patch) -> ResourceClaim | None:
        metadata = claim.metadata
        values = {"/metadata/uid": metadata.uid, "/metadata/resourceVersion": metadata.resource_version, **patch.values}
        # A JSON patch, as a merge patch would strip the nulls from a driver's parameters.
        body = [{"op": "add", "path": pointer, "value": value} for pointer, value in values.items()]
        path = _path(metadata.key, patch.subresource)
        reply = await persist(lambda: self._client.patch(path, body, "json"), HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
        if reply is None:
            return await self.refresh(metadata.key, metadata.uid)
        written = _decode(reply)
        self._mirror.replied(RESOURCE_CLAIM.name, written)
        return written


def _path(key: str, subresource: str = "") -> str:
    namespace, _, name = key.partition("/")
    return RESOURCE_CLAIM.path(namespace, name, subresource)
