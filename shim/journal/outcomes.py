"""The decisions in an answer of the core, in the form in which a replay is held to them."""

from collections.abc import Iterator

import msgspec

from shim.cache.cache import Cache
from shim.journal.records import Decided, Outcome, Preempted
from shim.model.devices import DeviceGrant
from shim.model.wire import Response
from si_proto import si_pb2, sync_pb2

_decode_grant = msgspec.json.Decoder(DeviceGrant).decode


def decisions_in(response: Response, cache: Cache) -> Iterator[Outcome]:
    def name(uid: str) -> str:
        task = cache.tasks.by_uid.get(uid)
        return task.name if task else uid

    if isinstance(response, si_pb2.AllocationResponse):
        for new in response.new:
            yield Decided(name(new.allocationKey), new.nodeID, _devices(new.decision.grants.get("devices")))
    elif isinstance(response, sync_pb2.SyncResponse):
        for preemption in response.preemptions:
            yield Preempted(tuple(map(name, preemption.allocation_keys)))


def _devices(encoded: bytes | None) -> tuple[str, ...]:
    if not encoded:
        return ()
    grant = _decode_grant(encoded)
    allocations = [claim.allocation for claim in grant.claims] + ([grant.extended.allocation] if grant.extended else [])
    return tuple(f"{each.driver}/{each.pool}/{each.device}" for one in allocations for each in one.devices.results)
