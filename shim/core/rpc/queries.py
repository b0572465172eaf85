"""The service `ykshim.v1.Queries`: runs a view in short slices, between which scheduling goes on."""

import asyncio
import time
from typing import cast

import grpc
import msgspec
import structlog

from shim.core.rpc.sessions import Session, SessionEnded, Sessions
from shim.core.rpc.streams import MAX_DETAILS, Context
from shim.core.simulation.query import Invalid, NotFound, Records
from shim.core.views.registry import UnknownQuery, query
from shim.model.wire import BATCH_BYTES
from shim.util.text import shorten
from si_proto import queries_pb2_grpc
from si_proto.queries_pb2 import QueryChunk, QueryRequest

log = structlog.get_logger()

SERVICE_NAMES = ("ykshim.v1.Queries",)
SLICE_SECONDS = 0.003

_STATUS = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    UnknownQuery: grpc.StatusCode.UNIMPLEMENTED,
    SessionEnded: grpc.StatusCode.FAILED_PRECONDITION,
}


def add_to_server(server: grpc.aio.Server, sessions: Sessions) -> None:
    queries_pb2_grpc.add_QueriesServicer_to_server(cast(queries_pb2_grpc.QueriesServicer, _Queries(sessions)), server)


class _Queries:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        # However many ask at once, the loop runs one slice between two turns of the core.
        self._turn = asyncio.Lock()

    async def Query(self, request: QueryRequest, context: Context) -> None:
        try:
            session = self._sessions.find(request.rm_id)
            session.catch_up()
            await self._send(session, _records(session, request), context)
        except Exception as error:
            if type(error) not in _STATUS and not context.done():
                log.error("a query failed", query=request.name, exc_info=error)
            await context.abort(_STATUS.get(type(error), grpc.StatusCode.INTERNAL), shorten(str(error), MAX_DETAILS))

    async def _send(self, session: Session, records: Records, context: Context) -> None:
        more = True
        while more:
            async with self._turn:
                if session.ended:
                    raise SessionEnded(session.ended)
                lines, more = _slice(records)
                await asyncio.sleep(0)
            for start in range(0, len(lines), BATCH_BYTES):
                await context.write(QueryChunk(json_lines=lines[start : start + BATCH_BYTES]))


def _records(session: Session, request: QueryRequest) -> Records:
    if request.name == "timings":  # the one query that is about the edge
        return iter([session.timings.exposition()])
    try:
        arguments = msgspec.json.decode(request.arguments or b"{}", type=dict[str, object])
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise Invalid(f"the arguments are not a JSON object: {error}") from None
    return query(session.core, request.name, arguments)


def _slice(records: Records) -> tuple[bytes, bool]:
    """Each record is encoded at once, as it may refer to the core's own maps. True if there may be more."""
    deadline = time.monotonic() + SLICE_SECONDS
    lines = []
    for record in records:
        if record is not None:
            lines += [msgspec.json.encode(record), b"\n"]
        if time.monotonic() > deadline:
            return b"".join(lines), True
    return b"".join(lines), False
