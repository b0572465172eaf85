"""The base of every slim Kubernetes object: only the fields that ykshim reads are declared, and so decoded."""

from datetime import datetime
from typing import Annotated

import msgspec

# The API server enforces these ranges, but a manifest in a file may hold any number.
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Slim(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """Immutable and compared by value. Hashable when it holds tuples rather than lists and dicts."""


class OwnerReference(Slim, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Slim, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    generation: Int64 = 0
    unknown_field: str = ""  # not from the API: a field of the spec that ykshim does not implement

    @property
    def key(self) -> str:
        """`namespace/name`, or the bare name of a cluster-wide object."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class KubeObject(Slim, frozen=True):
    metadata: Metadata = Metadata()
