"""The limits that every HTTP port puts on its clients."""

import asyncio
import contextlib
import socket

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from shim.sandbox.control_plane import free_port
from shim.util import http_server
from shim.util.addresses import LOOPBACK, Address
from tests.support.waiting import until

PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


@contextlib.asynccontextmanager
async def serving(*routes, idle_seconds=60):
    """Gives a function that connects, sends some bytes and returns the reader."""
    app, address = web.Application(), Address(LOOPBACK, free_port())
    app.add_routes([*http_server.probes(lambda: ""), *routes])

    async def send(data):
        reader, writer = await asyncio.open_connection(address.host, address.port)
        writers.callback(writer.close)
        writer.write(data)
        return reader

    async with http_server.listening(app, address, None, idle_seconds=idle_seconds, finish_seconds=0.1):
        with contextlib.ExitStack() as writers:
            async with asyncio.timeout(30):
                yield send


async def status(reader):
    return int((await reader.readline()).split()[1])


@pytest.mark.parametrize(
    "headers",
    [
        b"Authorization: Bearer planted" + b"x" * http_server.MAX_LINE_BYTES + b"\r\n",
        b"Authorization: Bearer planted\x01\r\n",
        b"".join(b"X-%d: planted\r\n" % number for number in range(http_server.MAX_HEADERS + 1)),
    ],
    ids=["long", "malformed", "many"],
)
async def test_bad_headers_are_refused_and_not_logged(headers, caplog):
    with capture_logs() as records:
        async with serving() as send:
            assert await status(await send(PROBE + headers + b"\r\n")) == 400
    assert "planted" not in f"{records} {caplog.text}"


async def test_a_client_that_never_finishes_its_headers_is_dropped():
    async with serving(idle_seconds=0.05) as send:
        assert await (await send(PROBE)).read() == b""


async def test_a_body_has_a_size_and_a_deadline(monkeypatch):
    async def echo(request):
        return web.Response(body=await request.read())

    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    async with serving(web.post("/", echo)) as send:
        assert await status(await send(head % 2**21 + bytes(2**21))) == 413
        monkeypatch.setattr(http_server, "BODY_SECONDS", 0.05)
        assert await status(await send(head % 10 + b"half")) == 408


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
async def test_connections_have_the_deadline_for_a_client_that_stops_reading():
    deadlines = []

    async def note(request):
        connection = request.transport.get_extra_info("socket")
        deadlines.append(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT))
        return web.Response()

    async with serving(web.get("/", note)) as send:
        await send(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await until(lambda: deadlines)
    assert deadlines == [http_server.UNREAD_SECONDS * 1000]


async def test_the_oldest_connection_makes_room_for_a_probe(monkeypatch):
    monkeypatch.setattr(http_server, "MAX_CONNECTIONS", 3)
    async with serving() as send:
        readers = []
        for _ in range(4):
            readers.append(await send(PROBE + b"\r\n"))
            assert await status(readers[-1]) == 200
        await readers[0].read()
        await readers[1].readuntil(b"ok\n")
        assert [reader.at_eof() for reader in readers[:2]] == [True, False]
