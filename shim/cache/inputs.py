"""All that can happen to the cache. Each input passes through `Cache.apply`, where the journal listens.

The journal stores the tagged ones as they are, so their tags and fields are a stored format.
"""

from collections.abc import Callable
from typing import Literal

import msgspec

from shim.config.configmaps import Settings
from shim.model.meta import KubeObject
from shim.model.usage import Checkpoint
from shim.model.wire import Response
from si_proto.extensions_pb2 import Options

# A watch event; the reply to a read or write; the reply to a create; a read that found nothing.
Source = Literal["watch", "reply", "create", "miss"]


class Input(msgspec.Struct, tag_field="record", rename="camel", omit_defaults=True, kw_only=True, gc=False):
    time: float = 0.0  # set on entry


Entrance = Callable[[Input], object]


class ObjectChanged(Input):
    source: Source
    kind: str
    key: str
    current: KubeObject | None


class SettingsChanged(Input):
    settings: Settings


class RegistrationBegun(Input):
    options: Options


class CoreResponded(Input):
    response: Response


class Led(Input, tag="led"):
    pass


class UsageRestored(Input, tag="usageRestored"):
    checkpoint: Checkpoint


class OwnersMissing(Input, tag="ownersMissing"):
    """The watches have caught up since these pods were seen, so their Jobs are not merely late."""

    uids: list[str]


class Registered(Input, tag="registered"):
    registration: str


class Lost(Input, tag="lost"):
    cause: str


class Sent(Input, tag="sent"):
    cuts: tuple[int, ...] = ()  # for the journal: the objects in each request, where they took several


class Settled(Input, tag="settled"):
    uid: str


class Bound(Input, tag="bound"):
    uid: str


class NotBound(Input, tag="notBound"):
    uid: str
    cause: str
    stale: bool


class VictimsStay(Input, tag="victimsStay"):
    refused: list[str]
    dropped: list[str]
