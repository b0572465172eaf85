"""The next write on a claim's way to being reserved or released, worked out from the claim as it stands."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from shim.dispatch.steps import StaleDecision
from shim.kube.protobuf import MAGIC
from shim.model.devices import (
    CHARGES_ANNOTATION,
    CLAIM_FINALIZER,
    MAX_RESERVATIONS,
    Allocation,
    ClaimGrant,
    Consumer,
    ResourceClaim,
)
from shim.model.meta import Metadata
from shim.util.protobuf import message_classes


@dataclass(frozen=True)
class SetFinalizers:
    names: Sequence[str]
    charges: str = ""  # if there are any, they become its `CHARGES_ANNOTATION`


@dataclass(frozen=True)
class SetConsumers:
    consumers: Sequence[Consumer]


@dataclass(frozen=True)
class SetAllocation:
    """Replaces the whole status."""

    allocation: Allocation | None
    consumers: Sequence[Consumer] = ()


Patch = SetFinalizers | SetConsumers | SetAllocation


def consumers(claim: ResourceClaim) -> set[str]:
    return {consumer.uid for consumer in claim.status.reserved_for}


def pod_group_of(claim: ResourceClaim) -> Consumer | None:
    """The PodGroup that the claim was made for."""
    owner = claim.metadata.controller
    is_group = owner is not None and owner.kind == "PodGroup"
    return Consumer("podgroups", owner.name, owner.uid, "scheduling.k8s.io") if owner and is_group else None


def is_reserved_for(claim: ResourceClaim, pod: Consumer) -> bool:
    return pod.uid in consumers(claim) or pod_group_of(claim) in claim.status.reserved_for


def is_allocated_as(claim: ResourceClaim, granted: Allocation) -> bool:
    """Ignores the fields that the server fills in or respells."""
    written = claim.status.allocation
    return written is not None and _essence(written) == _essence(granted)


def require_as_granted(claim: ResourceClaim, grant: ClaimGrant) -> None:
    """Raise StaleDecision unless the claim has the granted allocation or can still be given it."""
    if claim.metadata.deletion_timestamp:
        raise StaleDecision(f"claim {grant.name} is being deleted")
    if claim.status.allocation is None:
        if not grant.fresh:
            raise StaleDecision(f"claim {grant.name} has lost its allocation")
    elif not is_allocated_as(claim, grant.allocation):
        raise StaleDecision(f"claim {grant.name} was allocated by someone else")


def toward_reserved(claim: ResourceClaim, grant: ClaimGrant, pod: Consumer, others: Iterable[Consumer]) -> Patch | None:
    """Reserve the claim for `pod`, and in the same write for as many of `others` as its limit allows."""
    reserved = {consumer.uid: consumer for consumer in claim.status.reserved_for}
    if is_reserved_for(claim, pod):
        return None
    if len(reserved) >= MAX_RESERVATIONS:
        raise StaleDecision(f"claim {grant.name} is already reserved for {MAX_RESERVATIONS} pods")
    reserved |= {consumer.uid: consumer for consumer in (pod, *others)}
    admitted = list(reserved.values())[:MAX_RESERVATIONS]
    # The last place goes to the PodGroup. Not sooner, as the devices then stay allocated until the group is deleted.
    if len(admitted) == MAX_RESERVATIONS and (group := pod_group_of(claim)):
        admitted[-1] = group
    if claim.status.allocation:
        return SetConsumers(admitted)
    # The controller manager deallocates only claims with the finalizer, and a status write cannot add it.
    finalizers, charges = claim.metadata.finalizers, grant.charges
    if CLAIM_FINALIZER not in finalizers:
        return SetFinalizers([*finalizers, CLAIM_FINALIZER], charges)
    if charges and claim.metadata.annotations.get(CHARGES_ANNOTATION, charges) != charges:  # of an earlier attempt
        return SetFinalizers(finalizers, charges)
    return SetAllocation(_stamped(grant.allocation), admitted)


def toward_unreserved(claim: ResourceClaim, pod_uids: Collection[str]) -> Patch | None:
    staying = [consumer for consumer in claim.status.reserved_for if consumer.uid not in pod_uids]
    return SetConsumers(staying) if len(staying) < len(claim.status.reserved_for) else None


def toward_released(claim: ResourceClaim, pod_uid: str) -> Patch | None:
    """Drop the pod's reservation and, if nobody else has one, the allocation and then the finalizer."""
    if consumers(claim) - {pod_uid}:
        return toward_unreserved(claim, {pod_uid})
    if claim.status.allocation:
        return SetAllocation(None)
    if CLAIM_FINALIZER in claim.metadata.finalizers:
        return SetFinalizers([name for name in claim.metadata.finalizers if name != CLAIM_FINALIZER])
    return None


def _essence(allocation: Allocation) -> object:
    results = allocation.devices.results
    return allocation.node_selector, {(it.request, it.driver, it.pool, it.device, it.share_id) for it in results}


def _stamped(allocation: Allocation) -> Allocation:
    """The wait for binding conditions is timed from this stamp, so that a restart does not prolong it."""
    if any(result.binding_conditions for result in allocation.devices.results):
        return msgspec.structs.replace(allocation, allocation_timestamp=datetime.now(UTC))
    return allocation


# Only the way to the fields that are changed. The rest ride along as unknown fields.
_LAYOUT = {
    "Envelope": [("claim", 2, "Claim")],
    "Claim": [("metadata", 1, "Metadata"), ("status", 3, "Status")],
    "Metadata": [
        ("uid", 5, "string"),
        ("resource_version", 6, "string"),
        ("annotations", 12, "Entry[]"),
        ("finalizers", 14, "string[]"),
    ],
    "Entry": [("key", 1, "string"), ("value", 2, "string")],
    "Status": [("reserved_for", 2, "Consumer[]")],
    "Consumer": [("api_group", 1, "string"), ("resource", 3, "string"), ("name", 4, "string"), ("uid", 5, "string")],
}
_Envelope = message_classes("claim", _LAYOUT)["Envelope"]


def patched_protobuf(encoded: bytes, guard: Metadata, patch: SetFinalizers | SetConsumers) -> bytes:
    """Keeps every other field byte for byte. The server accepts it only while the claim has the version of `guard`."""
    envelope: Any = _Envelope.FromString(encoded.removeprefix(MAGIC))
    metadata, status = envelope.claim.metadata, envelope.claim.status
    metadata.uid, metadata.resource_version = guard.uid, guard.resource_version
    if isinstance(patch, SetFinalizers):
        metadata.finalizers[:] = patch.names
        if patch.charges:
            metadata.annotations.add(key=CHARGES_ANNOTATION, value=patch.charges)  # the last of a key counts
    else:
        del status.reserved_for[:]
        for consumer in patch.consumers:
            status.reserved_for.add(**msgspec.structs.asdict(consumer))
    return MAGIC + bytes(envelope.SerializeToString())
