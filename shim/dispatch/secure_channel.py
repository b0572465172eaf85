"""A gRPC channel with mutual TLS that follows the rotation of its files."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partialmethod
from typing import Any, cast

import grpc

from shim.util.tls import Rotation, TlsFiles

CHECK_SECONDS = 0.5
_FINISH_SECONDS = 5.0


@asynccontextmanager
async def secure_channel(
    address: str, files: TlsFiles, options: Sequence[tuple[str, int]]
) -> AsyncIterator[grpc.aio.Channel]:
    """A working connection is kept. The files are read again when none can be made."""
    rotation = Rotation(files)

    def connect() -> grpc.aio.Channel:
        return grpc.aio.secure_channel(address, rotation.channel_credentials(), options)

    async def follow() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if switch.current.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE and rotation.advance():
                failed, switch.current = switch.current, connect()
                await failed.close(_FINISH_SECONDS)

    switch = _Switch(connect())
    follower = asyncio.create_task(follow())
    try:
        yield cast(grpc.aio.Channel, switch)
    finally:
        follower.cancel()
        await switch.current.close()


class _Switch:
    """As much of a channel as stubs use. A real channel's credentials are fixed, so each call takes the current one."""

    def __init__(self, first: grpc.aio.Channel) -> None:
        self.current = first

    def _method(self, shape: str, *method: Any, **codecs: Any) -> Callable[..., Any]:
        return lambda *request, **settings: getattr(self.current, shape)(*method, **codecs)(*request, **settings)

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")
