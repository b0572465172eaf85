"""Reads and guarded writes of claims, whose outcome the mirror learns before the caller does."""

from collections.abc import Callable
from http import HTTPStatus

import msgspec

from shim.cache.mirror import Mirror
from shim.dispatch.claims.patches import Patch, SetAllocation, SetConsumers, SetFinalizers, patched_protobuf
from shim.dispatch.retries import persist
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError
from shim.kube.kinds import RESOURCE_CLAIM
from shim.model.devices import CHARGES_ANNOTATION, ResourceClaim
from shim.model.meta import Metadata

MAX_WRITES_PER_EDIT = 12

_decode = msgspec.json.Decoder(ResourceClaim).decode


class ClaimClient:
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
        reply = await persist(lambda: self._client.get(RESOURCE_CLAIM.path_of(key)), HTTPStatus.NOT_FOUND)
        return _decode(reply) if reply else None

    async def refresh(self, key: str, uid: str) -> ResourceClaim | None:
        """The claim as the server has it, or None if it is gone or replaced."""
        claim = await self.fetch(key)
        if claim and claim.metadata.uid == uid:
            self._mirror.replied(RESOURCE_CLAIM.name, claim)
            return claim
        if self.known(key, uid):
            self._mirror.missed(RESOURCE_CLAIM.name, key)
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
        path, options = RESOURCE_CLAIM.path_of(claim.metadata.key), {"preconditions": {"uid": claim.metadata.uid}}
        await persist(lambda: self._client.delete(path, options), HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    async def _write(self, claim: ResourceClaim, patch: Patch) -> ResourceClaim | None:
        reply = await persist(lambda: self._send(claim, patch), HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
        if reply is None:
            return await self.refresh(claim.metadata.key, claim.metadata.uid)
        written = _decode(reply)
        self._mirror.replied(RESOURCE_CLAIM.name, written)
        return written

    async def _send(self, claim: ResourceClaim, patch: Patch) -> bytes:
        path = RESOURCE_CLAIM.path_of(claim.metadata.key, "" if isinstance(patch, SetFinalizers) else "status")
        try:
            return await self._client.patch(path, _as_json_patch(claim.metadata, patch), "json")
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or isinstance(patch, SetAllocation):
                raise
            # The server compares opaque parameters byte for byte, yet respells them on any trip through JSON. If their
            # author left so much as a space, it takes a patch for a change of the immutable spec or allocation.
            encoded = await self._client.get_protobuf(RESOURCE_CLAIM.path_of(claim.metadata.key))
            return await self._client.put_protobuf(path, patched_protobuf(encoded, claim.metadata, patch))


def _as_json_patch(guard: Metadata, patch: Patch) -> list[dict[str, object]]:
    values: dict[str, object] = {"/metadata/uid": guard.uid, "/metadata/resourceVersion": guard.resource_version}
    match patch:
        case SetFinalizers(names, charges):
            values["/metadata/finalizers"] = names
            if charges:
                values["/metadata/annotations"] = guard.annotations | {CHARGES_ANNOTATION: charges}
        case SetConsumers(consumers):
            values["/status/reservedFor"] = consumers
        case SetAllocation(allocation, consumers):
            values["/status"] = {"allocation": allocation, "reservedFor": consumers}
    return [{"op": "add", "path": pointer, "value": value} for pointer, value in values.items()]
