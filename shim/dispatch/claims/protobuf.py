"""Edits a claim in Kubernetes' protobuf encoding, which keeps every other field byte for byte."""

from typing import Any

import msgspec

from shim.dispatch.claims.patches import SetConsumers, SetFinalizers
from shim.kube.protobuf import MAGIC
from shim.model.meta import Metadata
from shim.util.protobuf import message_classes

# Only the way to the fields that are changed. The rest ride along as unknown fields.
_LAYOUT = {
    "Envelope": [("claim", 2, "Claim")],
    "Claim": [("metadata", 1, "Metadata"), ("status", 3, "Status")],
    "Metadata": [("uid", 5, "string"), ("resource_version", 6, "string"), ("finalizers", 14, "string[]")],
    "Status": [("reserved_for", 2, "Consumer[]")],
    "Consumer": [("api_group", 1, "string"), ("resource", 3, "string"), ("name", 4, "string"), ("uid", 5, "string")],
}
_Envelope = message_classes("claim", _LAYOUT)["Envelope"]


def patched(encoded: bytes, guard: Metadata, patch: SetFinalizers | SetConsumers) -> bytes:
    """The server accepts the result only while the claim has the UID and version of `guard`."""
    envelope: Any = _Envelope.FromString(encoded.removeprefix(MAGIC))
    metadata, status = envelope.claim.metadata, envelope.claim.status
    metadata.uid, metadata.resource_version = guard.uid, guard.resource_version
    if isinstance(patch, SetFinalizers):
        metadata.finalizers[:] = patch.names
    else:
        del status.reserved_for[:]
        for consumer in patch.consumers:
            status.reserved_for.add(**msgspec.structs.asdict(consumer))
    return MAGIC + bytes(envelope.SerializeToString())
