"""One round of differences, numbered in the order in which the core must apply them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shim.model.wire import Request, batches
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import GangProgress, Order

Cut = Callable[[Iterable[sync_pb2.Object]], Iterable[list[sync_pb2.Object]]]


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
        requests: list[Request] = [
            *([self.head] if self.head else []),
            *(sync_pb2.SyncRequest(objects=some) for some in cut(self.objects)),
            *(
                si_pb2.AllocationRequest(releases=si_pb2.AllocationReleasesRequest(allocationsToRelease=some))
                for some in batches(self.releases)
            ),
            *(si_pb2.NodeRequest(nodes=some) for some in batches(self.nodes)),
            *(si_pb2.ApplicationRequest(remove=some) for some in batches(self.removed_apps)),
            *(si_pb2.ApplicationRequest(new=some) for some in batches(self.new_apps)),
            *(si_pb2.ApplicationRequest(progress=some) for some in batches(self.progress)),
            *(si_pb2.AllocationRequest(allocations=some) for some in batches(self.allocations)),
            *(si_pb2.NodeRequest(nodes=some) for some in batches(self.opened_nodes)),
            *([self.tail] if self.tail else []),
        ]
        for sequence, request in enumerate(requests, self.first_sequence):
            more = request is not requests[-1]
            request.order.CopyFrom(Order(registration=registration, sequence=sequence, more=more))
            if isinstance(request, sync_pb2.SyncRequest):
                request.rm_id = rm_id
            else:
                request.rmID = rm_id
        return requests
