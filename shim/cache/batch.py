"""One round of differences, numbered in the order in which the core must apply them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from shim.model.wire import Request, batches
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import GangProgress

Cut = Callable[[Iterable[sync_pb2.Object]], Iterable[list[sync_pb2.Object]]]

# The lists of a batch in the order in which they are sent, and the request that carries each.
_PARTS: tuple[tuple[str, Callable[[list[Any]], Request]], ...] = (
    (
        "releases",
        lambda some: si_pb2.AllocationRequest(releases=si_pb2.AllocationReleasesRequest(allocationsToRelease=some)),
    ),
    ("nodes", lambda some: si_pb2.NodeRequest(nodes=some)),
    ("removed_apps", lambda some: si_pb2.ApplicationRequest(remove=some)),
    ("new_apps", lambda some: si_pb2.ApplicationRequest(new=some)),
    ("progress", lambda some: si_pb2.ApplicationRequest(progress=some)),
    ("allocations", lambda some: si_pb2.AllocationRequest(allocations=some)),
    ("opened_nodes", lambda some: si_pb2.NodeRequest(nodes=some)),
)


@dataclass
class Batch:
    first_sequence: int
    head: sync_pb2.SyncRequest | None = None  # the configuration
    objects: list[sync_pb2.Object] = field(default_factory=list)
    releases: list[si_pb2.AllocationRelease] = field(default_factory=list)
    nodes: list[si_pb2.NodeInfo] = field(default_factory=list)
    removed_apps: list[si_pb2.RemoveApplicationRequest] = field(default_factory=list)
    new_apps: list[si_pb2.AddApplicationRequest] = field(default_factory=list)
    progress: list[GangProgress] = field(default_factory=list)
    allocations: list[si_pb2.Allocation] = field(default_factory=list)
    opened_nodes: list[si_pb2.NodeInfo] = field(default_factory=list)
    tail: sync_pb2.SyncRequest | None = None  # synced, and what became of decisions

    def requests(self, rm_id: str, registration: str, cut: Cut = batches) -> list[Request]:
        requests: list[Request] = [self.head] if self.head else []
        if self.objects:
            requests += [sync_pb2.SyncRequest(objects=some) for some in cut(self.objects)]
        for name, make in _PARTS:
            if items := getattr(self, name):
                requests += map(make, batches(items))
        if self.tail:
            requests.append(self.tail)
        for sequence, request in enumerate(requests, self.first_sequence):
            order = request.order
            order.registration, order.sequence, order.more = registration, sequence, request is not requests[-1]
            if isinstance(request, sync_pb2.SyncRequest):
                request.rm_id = rm_id
            else:
                request.rmID = rm_id
        return requests
