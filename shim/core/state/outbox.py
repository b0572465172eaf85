"""What the core has to say, gathered until the edge takes it."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby

from google.protobuf.message import Message

from shim.core.state.asks import Ask, all_tags
from shim.model.wire import Response, batches, write_resources
from shim.util.text import shorten
from si_proto import si_pb2, sync_pb2
from si_proto.extensions_pb2 import GangReport, GangRoom, GangTransition

MAX_MESSAGE_LENGTH = 2000
_ALLOCATION_FIELDS = {
    si_pb2.Allocation: "new",
    si_pb2.AllocationRelease: "released",
    si_pb2.RejectedAllocation: "rejectedAllocations",
}
# Nominations go before preemptions: a restart between the two must find them written, or it would evict a second set.
_SYNC_FIELDS = ("waiting", "notices", "revocations", "stranded_claims", "device_clashes", "nominations", "preemptions")


class Outbox:
    def __init__(self) -> None:
        self.accepted_nodes: list[si_pb2.AcceptedNode] = []
        self.rejected_nodes: list[si_pb2.RejectedNode] = []
        self.accepted_apps: list[si_pb2.AcceptedApplication] = []
        self.rejected_apps: list[si_pb2.RejectedApplication] = []
        self.updated_apps: list[si_pb2.UpdatedApplication] = []
        # One list keeps their order: a key may be placed and then released, or the reverse.
        self.allocations: list[si_pb2.Allocation | si_pb2.AllocationRelease | si_pb2.RejectedAllocation] = []
        self.gang_rooms: dict[str, GangRoom] = {}  # the latest, by application
        self.gangs: dict[tuple[str, str], GangReport] = {}  # the latest, by application and name
        self.gang_transitions: list[GangTransition] = []
        self._sync: dict[str, list[Message]] = {}  # by the field of the SyncResponse
        self._refused: list[str] = []

    def allocate(self, ask: Ask, partition: str) -> si_pb2.Allocation:
        """Gives the message. A client that numbers its asks remembers them, so it is not sent back what it said."""
        assert ask.node
        assert ask.app
        message = si_pb2.Allocation(allocationKey=ask.key, nodeID=ask.node.name, applicationID=ask.app.id)
        if not ask.revision:
            message.partitionName, message.priority = partition, ask.priority
            message.taskGroupName, message.placeholder = ask.task_group, ask.placeholder
            message.originator = ask.originator
            message.preemptionPolicy.allowPreemptSelf = ask.preemptible
            message.preemptionPolicy.allowPreemptOther = ask.may_preempt
            message.allocationTags.update(all_tags(ask))
            write_resources(ask.resources, message.resourcePerAlloc)
        self.allocations.append(message)
        return message

    def waiting(self, ask: Ask, quota: bool, message: str) -> None:
        message = shorten(message, MAX_MESSAGE_LENGTH)
        self._send(
            "waiting", sync_pb2.Waiting(allocation_key=ask.key, revision=ask.revision, quota=quota, message=message)
        )

    def notice(self, ask: Ask, reason: str, message: str, *, warning: bool = False) -> None:
        message = shorten(message, MAX_MESSAGE_LENGTH)
        self._send("notices", sync_pb2.Notice(allocation_key=ask.key, warning=warning, reason=reason, message=message))

    def revoke(self, ask: Ask, message: str) -> None:
        self._send("revocations", sync_pb2.Revocation(allocation_key=ask.key, revision=ask.revision, message=message))

    def stranded_claim(self, key: str, uid: str, ask: Ask) -> None:
        self._send("stranded_claims", sync_pb2.StrandedClaim(key=key, uid=uid, allocation_key=ask.key))

    def device_clash(self, claim: str, others: dict[str, str]) -> None:
        self._send("device_clashes", sync_pb2.DeviceClash(claim=claim, others=others))

    def evict(self, victims: list[Ask], message: str, partition: str) -> None:
        message = shorten(message, MAX_MESSAGE_LENGTH)
        if keys := [ask.key for ask in victims if ask.revision]:
            self._send("preemptions", sync_pb2.Preemption(allocation_keys=keys, message=message))
        for ask in victims:
            if not ask.revision:
                self.release(ask, si_pb2.PREEMPTED_BY_SCHEDULER, message, partition)

    def release(self, ask: Ask, kind: si_pb2.TerminationType.ValueType, message: str, partition: str) -> None:
        app_id = ask.app.id if ask.app else ""
        self.allocations.append(
            si_pb2.AllocationRelease(
                partitionName=partition,
                applicationID=app_id,
                allocationKey=ask.key,
                terminationType=kind,
                message=message,
            )
        )

    def nominate(self, ask: Ask, node: str) -> None:
        self._send("nominations", sync_pb2.Nomination(allocation_key=ask.key, node=node))

    def refuse(self, message: str) -> None:
        """An object or a configuration was not applied. The shim logs this."""
        self._refused.append(shorten(message, MAX_MESSAGE_LENGTH))

    def take(self) -> list[Response]:
        if not any(vars(self).values()):
            return []
        responses = list(self._responses())
        for items in vars(self).values():
            items.clear()
        return responses

    def _send(self, field: str, message: Message) -> None:
        self._sync.setdefault(field, []).append(message)

    def _responses(self) -> Iterator[Response]:
        yield from _batched(si_pb2.NodeResponse, "accepted", self.accepted_nodes)
        yield from _batched(si_pb2.NodeResponse, "rejected", self.rejected_nodes)
        yield from _batched(si_pb2.ApplicationResponse, "accepted", self.accepted_apps)
        yield from _batched(si_pb2.ApplicationResponse, "rejected", self.rejected_apps)
        yield from _batched(si_pb2.ApplicationResponse, "updated", self.updated_apps)
        yield from _batched(si_pb2.ApplicationResponse, "gangs", self.gangs.values())
        yield from _batched(si_pb2.ApplicationResponse, "gang_transitions", self.gang_transitions)
        # On the decisions' own stream and ahead of them, so that a placeholder pod goes before its capacity is used.
        yield from _batched(si_pb2.AllocationResponse, "gang_rooms", self.gang_rooms.values())
        yield from self._allocation_responses()
        for field in _SYNC_FIELDS:
            yield from _batched(sync_pb2.SyncResponse, field, self._sync.get(field, ()))
        yield from (sync_pb2.SyncResponse(refused=[message]) for message in self._refused)

    def _allocation_responses(self) -> Iterator[si_pb2.AllocationResponse]:
        for kind, run in groupby(self.allocations, type):
            for batch in batches(run):
                response = si_pb2.AllocationResponse()
                getattr(response, _ALLOCATION_FIELDS[kind]).extend(batch)
                yield response


def _batched(response: Callable[..., Response], field: str, items: Collection[Message]) -> list[Response]:
    """Most lists are empty on most turns, and those must cost next to nothing."""
    return [response(**{field: batch}) for batch in batches(items)] if items else []
