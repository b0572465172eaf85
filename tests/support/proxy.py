"""A loopback proxy in front of an API server, which fails requests on demand.

    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        fault = proxy.drop_reply("POST .*/binding")
        ...  # run a client on proxy.kubeconfig
        assert fault.hits == 1

A pattern is a regular expression, searched for in `METHOD /path?query`. A fault strikes the next `times` matching
requests (`ALWAYS`: until `heal`). The proxy has a thread of its own, so it serves sync and async tests alike.
"""

import asyncio
import functools
import json
import math
import re
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from shim.kube.credentials import load_credentials
from shim.kube.transport import Transport

ALWAYS = math.inf

_FORWARDED = {
    "accept",
    "authorization",
    "content-type",
    "impersonate-user",
    "impersonate-group",
    "origin",
    "retry-after",
}


@dataclass
class Fault:
    pattern: str
    times: float
    strike: Callable[[web.Request], Awaitable[web.StreamResponse]]
    hits: int = 0
    in_body: bytes = b""


class Proxy:
    """`requests` lists every request so far, in the form that patterns are searched in."""

    def __init__(self, upstream_kubeconfig, folder):
        self.kubeconfig = folder / "proxy-kubeconfig"
        self.requests = []
        self.passes_websockets = True
        self._upstream_kubeconfig = upstream_kubeconfig
        self._faults = []
        self._open = {}  # The connection of each request in progress -> its description.
        self._muted = set()
        self._unwanted_events = []
        self._healed = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def answer(self, pattern, status, *, body=None, retry_after=None, times=1):
        """Reply without asking the server: with `body` (bytes), or else a Status object."""
        if body is None:
            body = json.dumps({"kind": "Status", "code": status, "message": "injected fault"}).encode()
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}

        async def strike(request):
            if status == 200 and self._is_upgrade(request):
                socket = web.WebSocketResponse()
                await socket.prepare(request)
                await socket.send_frame(body, aiohttp.WSMsgType.TEXT)
                return socket
            return web.Response(status=status, body=body, headers=headers, content_type="application/json")

        return self._add(pattern, times, strike)

    def reset(self, pattern, *, times=1):
        """Hang up without asking the server."""
        return self._add(pattern, times, _hang_up)

    def drop_reply(self, pattern, *, times=1):
        """Let the server carry the request out, then hang up."""

        async def strike(request):
            async with await self._ask_upstream(request) as reply:
                await reply.read()
            return await _hang_up(request)

        return self._add(pattern, times, strike)

    def stall(self, pattern, *, times=1, in_body=b""):
        """Hold the request back until `heal`. If the client is still waiting then, it goes through."""

        async def strike(request):
            await self._healed.wait()
            return await self._forward(request)

        return self._add(pattern, times, strike, in_body)

    def delay(self, pattern, seconds, *, times=1):
        """Hold the request back for a while."""

        async def strike(request):
            await asyncio.sleep(seconds)
            return await self._forward(request)

        return self._add(pattern, times, strike)

    def mute(self, pattern="watch=true"):
        """Make the matching streams that are open now fall silent for good, as after a lost network link."""
        self._run(self._each_open(pattern, self._muted.add))

    def drop_events(self, pattern):
        """Until `heal`, leave out the watch events in whose JSON the pattern is found."""
        self._unwanted_events.append(fault := Fault(pattern, ALWAYS, _hang_up))
        return fault

    def cut(self, pattern="watch=true"):
        """Hang up on the matching requests that are open now."""
        self._run(self._each_open(pattern, lambda connection: connection.abort()))

    def heal(self):
        """Withdraw all faults and let stalled requests go."""
        self._run(self._heal())

    def count(self, pattern):
        return sum(1 for request in self.requests if re.search(pattern, request))

    def _add(self, pattern, times, strike, in_body=b""):
        fault = Fault(pattern, times, strike, in_body=in_body)
        self._faults.append(fault)
        return fault

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=30)

    async def _start(self):
        credentials = await load_credentials(str(self._upstream_kubeconfig))
        self._upstream = credentials.endpoint.server
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=Transport(credentials.endpoint).ssl_context, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        unlimited = functools.partial(web.BaseRequest, loop=self._loop, client_max_size=0)
        self._runner = web.ServerRunner(web.Server(self._handle, request_factory=unlimited, handler_cancellation=True))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        token = dict(credentials.headers).get("Authorization", "").removeprefix("Bearer ")
        self.kubeconfig.write_text(json.dumps(kubeconfig_of({"server": self.url}, {"token": token})))

    async def _stop(self):
        await self._each_open("", lambda connection: connection.abort())
        await self._runner.cleanup()
        await self._session.close()

    async def _heal(self):
        self._faults.clear()
        self._unwanted_events.clear()
        self._healed.set()
        self._healed = asyncio.Event()

    async def _each_open(self, pattern, act):
        for connection, description in list(self._open.items()):
            if re.search(pattern, description):
                act(connection)

    async def _handle(self, request):
        description, connection = f"{request.method} {request.raw_path}", request.transport
        self._open[connection] = description
        armed = [f for f in self._faults if re.search(f.pattern, description)]
        body = await request.read() if any(f.in_body for f in armed) else b""
        fault = next((f for f in armed if f.hits < f.times and f.in_body in body), None)
        if fault:
            fault.hits += 1
        self.requests.append(description)
        try:
            return await (fault.strike if fault else self._forward)(request)
        except (aiohttp.ClientError, ConnectionError):
            return await _hang_up(request)
        finally:
            del self._open[connection]
            self._muted.discard(connection)

    async def _ask_upstream(self, request):
        url = URL(self._upstream + request.raw_path, encoded=True)
        body = await request.read() or None
        return await self._session.request(request.method, url, headers=_forwarded(request.headers), data=body)

    def _is_upgrade(self, request):
        return self.passes_websockets and "Upgrade" in request.headers

    async def _forward_websocket(self, request):
        async def relay(source, target):
            async for message in source:
                if request.transport in self._muted:
                    await asyncio.Future()
                if not self._is_dropped(message.data):
                    await target.send_frame(message.data, message.type)

        url = URL(self._upstream + request.raw_path, encoded=True)
        options = {"autoping": False, "decode_text": False, "max_msg_size": 0}
        try:
            upstream = await self._session.ws_connect(url, headers=_forwarded(request.headers), **options)
        except aiohttp.WSServerHandshakeError as error:
            return web.Response(status=error.status, headers=_forwarded(error.headers))
        async with upstream:
            socket = web.WebSocketResponse(**options)
            await socket.prepare(request)
            pings = asyncio.create_task(relay(socket, upstream))
            try:
                await relay(upstream, socket)
            finally:
                pings.cancel()
        return socket

    async def _forward(self, request):
        if self._is_upgrade(request):
            return await self._forward_websocket(request)
        async with await self._ask_upstream(request) as reply:
            response = web.StreamResponse(status=reply.status, headers=_forwarded(reply.headers))
            await response.prepare(request)
            pieces = reply.content.iter_any()
            async for piece in self._wanted_events(pieces) if "watch=true" in request.raw_path else pieces:
                if request.transport in self._muted:
                    await asyncio.Future()
                await response.write(piece)
        return response

    async def _wanted_events(self, pieces):
        rest = b""
        async for piece in pieces:
            *events, rest = (rest + piece).split(b"\n")
            yield b"".join(event + b"\n" for event in events if not self._is_dropped(event))
        yield rest

    def _is_dropped(self, event):
        for fault in self._unwanted_events:
            if re.search(fault.pattern.encode(), event):
                fault.hits += 1
                return True
        return False


def kubeconfig_of(cluster, user):
    """A kubeconfig document with one context."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }


def _forwarded(headers):
    return [(name, value) for name, value in headers.items() if name.lower() in _FORWARDED]


async def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()
