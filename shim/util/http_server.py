"""What ykshim's HTTP ports have in common: listening, probes, and limits on clients."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from shim.util.addresses import Address
from shim.util.errors import UserError

log = structlog.get_logger()

PROBE_PATHS = ("/healthz", "/readyz")
MAX_CONNECTIONS = 512
MAX_HEADERS = 64
MAX_LINE_BYTES = 16 * 2**10  # a token that lists many groups is long
HANDSHAKE_SECONDS = 10.0
BODY_SECONDS = 30.0
UNREAD_SECONDS = 60


def probes(not_ready: Callable[[], str], when_ready: Callable[[], str] = lambda: "ok") -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = not_ready()
        return web.Response(text=f"{why or when_ready()}\n", status=503 if why else 200)

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, tls: ssl.SSLContext | None, *, idle_seconds: float, finish_seconds: float
) -> AsyncIterator[None]:
    """A connection has `idle_seconds` to send a request's headers. At the end, requests have `finish_seconds`."""
    app.middlewares.append(_body_deadline)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_failures,
        keepalive_timeout=idle_seconds,
        shutdown_timeout=finish_seconds,
        max_headers=MAX_HEADERS,
        max_line_size=MAX_LINE_BYTES,
        max_field_size=MAX_LINE_BYTES,
    )
    await runner.setup()
    try:
        assert runner.server
        with closing(await _listen(runner.server, address, tls)) as listener:
            bound = Address(address.host, listener.sockets[0].getsockname()[1])
            log.info("listening", url=f"{'https' if tls else 'http'}://{bound}")
            yield
    finally:
        await runner.cleanup()


async def _listen(server: web.Server, address: Address, tls: ssl.SSLContext | None) -> asyncio.Server:
    def accept() -> web.RequestHandler:
        # The oldest make room, as refusing the newest would let idle connections shut the probes out.
        for connection in server.connections[: 1 - MAX_CONNECTIONS]:
            if connection.transport:
                connection.transport.abort()
        return server()

    try:
        listener = await asyncio.get_running_loop().create_server(
            accept, address.host, address.port, ssl=tls, ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen on {address}: {cause}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Connections inherit this, and the kernel then drops a client that has stopped reading.
        for bound in listener.sockets:
            bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
    return listener


@web.middleware
async def _body_deadline(request: web.Request, handler: Handler) -> web.StreamResponse:
    body = request.content

    def expire() -> None:
        if not body.is_eof():
            body.set_exception(web.HTTPRequestTimeout(text=f"the body did not arrive in {BODY_SECONDS:g} s\n"))

    timer = asyncio.get_running_loop().call_later(BODY_SECONDS, expire)
    try:
        return await handler(request)
    finally:
        timer.cancel()


class _Failures(logging.Handler):
    """aiohttp's own record of a malformed request quotes the header, which may hold a token."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError):
            log.debug("a client sent a broken request", cause=type(error).__name__)
        else:
            log.error("a request failed", exc_info=error)


_failures = logging.Logger(__name__, logging.WARNING)
_failures.addHandler(_Failures())
