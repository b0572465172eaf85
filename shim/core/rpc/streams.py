"""The services `si.v1.Scheduler` and `ykshim.v1.Cluster`: a registration, and four streams of requests and answers."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, cast

import grpc

from shim.core.rpc.sessions import Session, SessionEnded, Sessions
from shim.model.capabilities import capabilities
from shim.model.wire import Request
from shim.util.text import shorten
from si_proto import si_pb2, si_pb2_grpc, sync_pb2, sync_pb2_grpc

SERVICE_NAMES = ("si.v1.Scheduler", "ykshim.v1.Cluster")
# Details travel in a header, and clients refuse long ones.
MAX_DETAILS = 2000

Context = grpc.aio.ServicerContext[Any, Any]


def add_to_server(server: grpc.aio.Server, sessions: Sessions) -> None:
    service = _Streams(sessions)
    # The generated types know only handlers that yield their answers; these write them.
    si_pb2_grpc.add_SchedulerServicer_to_server(cast(si_pb2_grpc.SchedulerServicer, service), server)
    sync_pb2_grpc.add_ClusterServicer_to_server(cast(sync_pb2_grpc.ClusterServicer, service), server)


class _Streams:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def RegisterResourceManager(
        self, request: si_pb2.RegisterResourceManagerRequest, context: Context
    ) -> si_pb2.RegisterResourceManagerResponse:
        try:
            session = self._sessions.register(request)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, shorten(str(error), MAX_DETAILS))
        return si_pb2.RegisterResourceManagerResponse(
            registration=session.core.registration, capabilities=capabilities()
        )

    async def UpdateNode(self, requests: AsyncIterator[si_pb2.NodeRequest], context: Context) -> None:
        await self._exchange(requests, context, si_pb2.NodeResponse)

    async def UpdateApplication(self, requests: AsyncIterator[si_pb2.ApplicationRequest], context: Context) -> None:
        await self._exchange(requests, context, si_pb2.ApplicationResponse)

    async def UpdateAllocation(self, requests: AsyncIterator[si_pb2.AllocationRequest], context: Context) -> None:
        await self._exchange(requests, context, si_pb2.AllocationResponse)

    async def Sync(self, requests: AsyncIterator[sync_pb2.SyncRequest], context: Context) -> None:
        await self._exchange(requests, context, sync_pb2.SyncResponse)

    async def _exchange(self, requests: AsyncIterator[Request], context: Context, answers: type) -> None:
        """A stream belongs to the resource manager that its requests name."""
        stream = _Stream(context, answers)
        try:
            async with asyncio.TaskGroup() as tasks:
                async for request in requests:
                    rm_id = request.rm_id if isinstance(request, sync_pb2.SyncRequest) else request.rmID
                    session = self._sessions.find(rm_id)
                    stream.follow(session, tasks, numbered=bool(request.order.sequence))
                    await session.submit(request)
                stream.finish()
        except* grpc.aio.InternalError:
            pass  # The client went away while an answer was being written.
        except* SessionEnded as ended:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, shorten(str(ended.exceptions[0]), MAX_DETAILS))


class _Stream:
    """Writes the answers of one stream."""

    def __init__(self, context: Context, answers: type) -> None:
        self._context, self._answers = context, answers
        self._session: Session | None = None
        self._finishing = False

    def follow(self, session: Session, tasks: asyncio.TaskGroup, *, numbered: bool) -> None:
        if session is not self._session:
            self._session = session
            tasks.create_task(self._write(session, numbered))

    def finish(self) -> None:
        """The client has no more to say: end once the core has said all that it can for now."""
        self._finishing = True
        if self._session:
            self._session.poke()

    async def _write(self, session: Session, numbered: bool) -> None:
        def done() -> bool:
            return session is not self._session or (self._finishing and session.idle)

        try:
            while answer := await session.answer(self._answers, done):
                await self._context.write(answer)
        except SessionEnded:
            # As in YuniKorn, a plain client may register again and go on using its streams.
            if numbered or not session.replaced:
                raise
