"""The service `ykshim.v1.Claims`: the device allocator, for clients that write claims themselves."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

import grpc
import msgspec

from shim.core.partition import Partition
from shim.core.plugins.devices.service import ClaimService, NoAllocationError
from shim.core.rpc.sessions import SessionEnded, Sessions
from shim.core.rpc.streams import MAX_DETAILS, Context
from shim.model.devices import KINDS, ResourceClaim
from shim.model.meta import KubeObject, Slim
from shim.util.text import printable, shorten
from si_proto import claims_pb2, claims_pb2_grpc

SERVICE_NAMES = ("ykshim.v1.Claims",)

T = TypeVar("T", bound=Slim)


class _Typed(Slim, frozen=True):
    kind: str = ""


def add_to_server(server: grpc.aio.Server, sessions: Sessions) -> None:
    claims_pb2_grpc.add_ClaimsServicer_to_server(_Claims(sessions), server)


class _Claims(claims_pb2_grpc.ClaimsServicer):
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def Publish(self, request: claims_pb2.PublishRequest, context: Context) -> claims_pb2.PublishResponse:
        async with self._partition(request.rm_id, context) as partition:
            for kind, current in [_read_object(text) for text in request.objects]:
                partition.framework.devices.apply(current.metadata.key, kind, current)
        return claims_pb2.PublishResponse()

    async def Withdraw(self, request: claims_pb2.WithdrawRequest, context: Context) -> claims_pb2.WithdrawResponse:
        async with self._partition(request.rm_id, context) as partition:
            for named in request.objects:
                _model(named.kind)
            for named in request.objects:
                partition.framework.devices.apply(named.key, named.kind, None)
        return claims_pb2.WithdrawResponse()

    async def UnsuitableNodes(
        self, request: claims_pb2.UnsuitableNodesRequest, context: Context
    ) -> claims_pb2.UnsuitableNodesResponse:
        async with self._partition(request.rm_id, context, decides=True) as partition:
            claims = [_read(text, ResourceClaim) for text in request.claims]
            reasons = _service(partition).unsuitable(claims, request.nodes)
        nodes = [claims_pb2.UnsuitableNode(node=node, reason=_brief(reason)) for node, reason in reasons.items()]
        return claims_pb2.UnsuitableNodesResponse(nodes=nodes)

    async def Allocate(self, request: claims_pb2.AllocateRequest, context: Context) -> claims_pb2.AllocateResponse:
        async with self._partition(request.rm_id, context, decides=True) as partition:
            claims = [_read(text, ResourceClaim) for text in request.claims]
            node, allocations = _service(partition).allocate(claims, request.node)
        return claims_pb2.AllocateResponse(node=node, allocations=map(msgspec.json.encode, allocations))

    async def Deallocate(
        self, request: claims_pb2.DeallocateRequest, context: Context
    ) -> claims_pb2.DeallocateResponse:
        async with self._partition(request.rm_id, context) as partition:
            _service(partition).deallocate(request.key, request.uid)
        return claims_pb2.DeallocateResponse()

    @asynccontextmanager
    async def _partition(self, rm_id: str, context: Context, *, decides: bool = False) -> AsyncIterator[Partition]:
        """Errors in the block become the call's status. Afterwards the core looks at what has changed."""
        try:
            session = self._sessions.find(rm_id)
            if decides and not session.core.synced:
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the resource manager has not synced yet")
            session.poke()
            yield session.core.partition
        except SessionEnded as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, _brief(str(error)))
        except NoAllocationError as error:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, _brief(str(error)))
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, _brief(str(error)))


def _service(partition: Partition) -> ClaimService:
    return ClaimService(partition.framework.devices, partition.nodes)


def _read_object(text: bytes) -> tuple[str, KubeObject]:
    kind = _read(text, _Typed).kind
    current = _read(text, _model(kind))
    if not current.metadata.name:
        raise ValueError(f"a {kind} needs a name")
    return kind, current


def _model(kind: str) -> type[KubeObject]:
    if kind not in KINDS:
        raise ValueError(f"the kind {shorten(kind, 80)!r} is none of {', '.join(KINDS)}")
    return KINDS[kind]


def _read(text: bytes, model: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=model)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"an object cannot be read: {error}") from None


def _brief(text: str) -> str:
    return shorten(printable(text), MAX_DETAILS)
