"""A stream whose client goes away."""

import asyncio
from unittest.mock import AsyncMock

import grpc

from shim.core.rpc.sessions import Sessions
from shim.core.rpc.streams import _Streams
from si_proto import si_pb2


async def test_an_answer_that_cannot_be_written_ends_the_stream_quietly():
    async def requests():
        yield si_pb2.NodeRequest(rmID="rm", nodes=[{"nodeID": "n1", "action": "CREATE"}])
        await asyncio.Future()

    sessions = Sessions()
    sessions.register(si_pb2.RegisterResourceManagerRequest(rmID="rm"))
    context = AsyncMock(**{"write.side_effect": grpc.aio.InternalError("the client is gone")})
    await _Streams(sessions).UpdateNode(requests(), context)
    sessions.end_all()
    context.write.assert_awaited_once()
