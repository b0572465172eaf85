"""Edits a claim in Kubernetes' protobuf encoding, which keeps every other field byte for byte."""

from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, message_factory, text_format

from shim.dispatch.claims.patches import SetConsumers, SetFinalizers
from shim.kube.protobuf import MAGIC
from shim.model.meta import Metadata

# Only the way to the fields that are changed. The rest ride along as unknown fields.
_SCHEMA = """
name: "envelope.proto"
message_type {
  name: "Envelope"
  field { name: "claim" number: 2 type_name: "Claim" }
}
message_type {
  name: "Claim"
  field { name: "metadata" number: 1 type_name: "Metadata" }
  field { name: "status" number: 3 type_name: "Status" }
}
message_type {
  name: "Metadata"
  field { name: "uid" number: 5 type: TYPE_STRING }
  field { name: "resource_version" number: 6 type: TYPE_STRING }
  field { name: "finalizers" number: 14 type: TYPE_STRING label: LABEL_REPEATED }
}
message_type {
  name: "Status"
  field { name: "reserved_for" number: 2 type_name: "Consumer" label: LABEL_REPEATED }
}
message_type {
  name: "Consumer"
  field { name: "api_group" number: 1 type: TYPE_STRING }
  field { name: "resource" number: 3 type: TYPE_STRING }
  field { name: "name" number: 4 type: TYPE_STRING }
  field { name: "uid" number: 5 type: TYPE_STRING }
}
"""
_Envelope = message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])["Envelope"]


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
