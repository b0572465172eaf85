"""The gRPC link to the core: register, then send the cache's differences and hand it the answers, again and again."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import partialmethod
from typing import Any, cast

import grpc
import structlog

from shim.cache.cache import Cache
from shim.kube.client import RateLimiter
from shim.model.capabilities import capabilities
from shim.model.wire import MAX_MESSAGE_BYTES, Response
from shim.util.backoff import Backoff
from shim.util.errors import UserError
from shim.util.tls import Rotation, TlsFiles
from si_proto import si_pb2, si_pb2_grpc, sync_pb2, sync_pb2_grpc
from si_proto.extensions_pb2 import Options

log = structlog.get_logger()

REGISTER_SECONDS = 60.0
CHECK_SECONDS, FINISH_SECONDS = 0.5, 5.0  # for a channel that fails and may need new certificates
MAX_NAMED = 10
# A message costs far more than an item in it, so changes that keep coming wait for company. A few do not wait.
BATCHES_PER_SECOND, BATCHES_AT_ONCE = 200, 4
BACKED_UP_PAUSE = 0.05  # while the binder has a queue of decisions to work through

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.enable_http_proxy", 0),
)

Stream = grpc.aio.StreamStreamCall[Any, Any]


class LinkLost(Exception):
    pass


class Link:
    """Nothing queues here. A change only marks its object in the cache, and a slow core slows the sending."""

    def __init__(self, channel: grpc.aio.Channel, cache: Cache, changed: asyncio.Event, options: Options) -> None:
        self._scheduler = si_pb2_grpc.SchedulerStub(channel)
        self._cluster = sync_pb2_grpc.ClusterStub(channel)
        self._cache, self._changed, self._options = cache, changed, options
        self._backoff = Backoff(0.1, 5.0)
        self._restart_cause = ""
        self.trouble = "not yet registered with the core"

    def restart(self, cause: str) -> None:
        """Register again, and so send everything anew."""
        self._restart_cause = cause
        self._changed.set()

    async def run(self) -> None:
        while True:
            try:
                await self._exchange()
            except* (grpc.aio.AioRpcError, LinkLost) as errors:
                error = errors.exceptions[0]
                cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else error
                trouble = f"the link to the core is down: {cause}"
                if trouble != self.trouble:
                    log.warning("the link to the core is down; will register again", cause=str(cause))
                self.trouble = trouble
            self._cache.core_lost("the link to the core was lost")
            await asyncio.sleep(self._backoff.next())

    async def _exchange(self) -> None:
        await self._register()
        streams: dict[type, Stream] = {
            si_pb2.NodeRequest: self._scheduler.UpdateNode(),
            si_pb2.ApplicationRequest: self._scheduler.UpdateApplication(),
            si_pb2.AllocationRequest: self._scheduler.UpdateAllocation(),
            sync_pb2.SyncRequest: self._cluster.Sync(),
        }
        try:
            async with asyncio.TaskGroup() as tasks:
                for stream in streams.values():
                    tasks.create_task(self._listen(stream))
                await self._send(streams)
        finally:
            for stream in streams.values():
                stream.cancel()

    async def _register(self) -> None:
        request = self._cache.registration(self._options)
        try:
            reply = await self._scheduler.RegisterResourceManager(request, timeout=REGISTER_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED):
                raise UserError(f"the core refused the registration: {error.details()}") from None
            raise
        _require_capable(reply)
        self._cache.registered(reply.registration)
        self.trouble = self._restart_cause = ""
        log.info("registered with the core", registration=reply.registration)

    async def _send(self, streams: dict[type, Stream]) -> None:
        limiter = RateLimiter(BATCHES_PER_SECOND, BATCHES_AT_ONCE)
        while not self._restart_cause:
            self._changed.clear()
            requests = self._cache.differences()
            for request in requests:
                try:
                    await streams[type(request)].write(request)
                except asyncio.InvalidStateError:
                    raise LinkLost(await streams[type(request)].details()) from None
            if requests:
                await (asyncio.sleep(BACKED_UP_PAUSE) if self._cache.decisions.backed_up else limiter.acquire())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._cache.idle_time()):
                    await self._changed.wait()
        raise LinkLost(self._restart_cause)

    async def _listen(self, stream: AsyncIterable[Response]) -> None:
        async for response in stream:
            self._cache.receive(response)
            if isinstance(response, si_pb2.AllocationResponse):
                self._backoff.reset()
        raise LinkLost("the core closed a stream")


def _require_capable(core: si_pb2.RegisterResourceManagerResponse) -> None:
    if not core.registration:
        raise UserError("the core is not ykshim's: it would ignore the pods' scheduling constraints")
    if not core.capabilities:
        raise UserError("the core is of an older release, which does not say what it supports; upgrade the core first")
    supported = set(core.capabilities)
    if lacking := [name for name in capabilities() if name not in supported]:
        names = ", ".join(lacking[:MAX_NAMED]) + (" and more" if lacking[MAX_NAMED:] else "")
        raise UserError(f"the core does not support {names}; upgrade the core first")


@contextlib.asynccontextmanager
async def open_channel(address: str, tls: TlsFiles | None = None) -> AsyncIterator[grpc.aio.Channel]:
    """A working connection is kept. The TLS files are read again when none can be made."""
    if tls is None:
        async with grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS) as channel:
            yield channel
        return
    rotation = Rotation(tls)

    def connect() -> grpc.aio.Channel:
        return grpc.aio.secure_channel(address, rotation.channel_credentials(), _CHANNEL_OPTIONS)

    async def follow() -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if switch.current.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE and rotation.advance():
                failed, switch.current = switch.current, connect()
                await failed.close(FINISH_SECONDS)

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
