"""The records of the journal, besides the inputs that it stores as the cache takes them.

This is a stored format: add records and optional fields, and change none.
"""

from typing import Literal

import msgspec

from shim.cache import inputs
from shim.cache.inputs import Input, Source
from shim.model.wire import Response
from si_proto import si_pb2, sync_pb2

FORMAT = 2

Stream = Literal["nodes", "applications", "allocations", "sync"]
STREAMS: dict[Stream, type[Response]] = {
    "nodes": si_pb2.NodeResponse,
    "applications": si_pb2.ApplicationResponse,
    "allocations": si_pb2.AllocationResponse,
    "sync": sync_pb2.SyncResponse,
}
STREAM_OF = {message: stream for stream, message in STREAMS.items()}
GONE = msgspec.Raw(b"null")


class Header(msgspec.Struct, tag_field="record", tag="header", rename="camel", omit_defaults=True):
    """First in a segment. The inputs that follow, up to the first `Afresh`, are its snapshot."""

    format: int
    time: float
    release: str
    scheduler_name: str
    core: Literal["embedded", "remote"]
    after_inputs: int = 0  # how many this cache has taken in earlier segments


class Configured(Input, tag="configured"):
    data: dict[str, str]  # as in the ConfigMap


class Seen(Input, tag="seen"):
    source: Source
    kind: str
    key: str
    object: msgspec.Raw = GONE


class Afresh(Input, tag="afresh"):
    cause: str


class Registering(Input, tag="registering"):
    options: bytes


class Received(Input, tag="received"):
    stream: Stream
    message: bytes | None = None  # only from a remote core; an embedded one's answers are made anew


class CoreStarted(Input, tag="coreStarted"):
    registration: str


class CoreApplied(Input, tag="coreApplied"):
    """The core took the next request that the cache had sent."""

    groups: tuple[tuple[str, ...], ...] = ()  # of each new application, as the core's machine may have resolved them


class CoreRan(Input, tag="coreRan"):
    steps: int


class CoreAnswered(Input, tag="coreAnswered"):
    """All that the core had to say was taken, which decides how it falls into messages."""


class Outcome(msgspec.Struct, tag_field="record", omit_defaults=True, gc=False):
    """What came of the latest input. A replay must come to the same."""


class Moved(Outcome, tag="moved"):
    kind: str
    name: str
    event: str
    # Format 1 lacks these, and a replay need not match them.
    source: str = msgspec.field(name="from", default="")
    target: str = msgspec.field(name="to", default="")
    cause: str = ""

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


Record = Header | Input | Outcome
RECORDS = (
    *(Header, Configured, Seen, Afresh, Registering, Received),
    *(inputs.Led, inputs.Registered, inputs.Lost, inputs.Sent, inputs.UsageRestored, inputs.OwnersMissing),
    *(inputs.Settled, inputs.Bound, inputs.NotBound, inputs.VictimsStay),
    *(CoreStarted, CoreApplied, CoreRan, CoreAnswered),
    *(Moved, Decided, Preempted),
)
