"""The records of the journal. This is a stored format: add records and optional fields, and change none."""

from typing import Literal

import msgspec

from shim.model.wire import Response
from si_proto import si_pb2, sync_pb2

FORMAT = 1

Stream = Literal["nodes", "applications", "allocations", "sync"]
STREAMS: dict[Stream, type[Response]] = {
    "nodes": si_pb2.NodeResponse,
    "applications": si_pb2.ApplicationResponse,
    "allocations": si_pb2.AllocationResponse,
    "sync": sync_pb2.SyncResponse,
}
STREAM_OF = {message: stream for stream, message in STREAMS.items()}
GONE = msgspec.Raw(b"null")


class Record(msgspec.Struct, tag_field="record", rename="camel", omit_defaults=True, gc=False):
    pass


class Header(Record, tag="header"):
    """First in a segment. The inputs that follow, up to the first `Afresh`, are its snapshot."""

    format: int
    time: float
    release: str
    scheduler_name: str
    core: Literal["embedded", "remote"]


class Input(Record):
    time: float


class Configured(Input, tag="configured"):
    data: dict[str, str]  # as in the ConfigMap


class Seen(Input, tag="seen"):
    source: Literal["watch", "reply", "create", "miss"]
    kind: str
    key: str
    object: msgspec.Raw = GONE


class Led(Input, tag="led"):
    pass


class Afresh(Input, tag="afresh"):
    cause: str


class Registering(Input, tag="registering"):
    options: bytes


class Registered(Input, tag="registered"):
    registration: str


class Lost(Input, tag="lost"):
    cause: str


class Sent(Input, tag="sent"):
    cuts: tuple[int, ...] = ()  # the objects in each request, where they took several


class Received(Input, tag="received"):
    stream: Stream
    message: bytes | None = None  # only from a remote core; an embedded one's answers are made anew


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


class CoreStarted(Input, tag="coreStarted"):
    registration: str


class CoreApplied(Input, tag="coreApplied"):
    """The core took the next request that the cache had sent."""

    groups: tuple[tuple[str, ...], ...] = ()  # of each new application, where the core's machine resolved them


class CoreRan(Input, tag="coreRan"):
    steps: int


class CoreAnswered(Input, tag="coreAnswered"):
    """All that the core had to say was taken, which decides how it falls into messages."""


class Outcome(Record):
    """What came of the latest input. A replay must come to the same."""


class Moved(Outcome, tag="moved"):
    kind: str
    name: str
    event: str

    def __str__(self) -> str:
        return f"{self.event} of {self.kind} {self.name}"


class Decided(Outcome, tag="decided"):
    pod: str
    node: str
    devices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.pod} goes to {self.node}" + (f" with {', '.join(self.devices)}" if self.devices else "")


class Preempted(Outcome, tag="preempted"):
    pods: tuple[str, ...]

    def __str__(self) -> str:
        return f"the preemption of {', '.join(self.pods)}"


RECORDS = (Header, *Input.__subclasses__(), *Outcome.__subclasses__())
