"""Requests to the API server: plain paths in, raw bytes out."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Literal, Self

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from shim import __version__
from shim.kube.credentials import CredentialCache, Credentials, load_credentials
from shim.kube.errors import ApiError, KubeError, TransportError, UpgradeError, refusal
from shim.kube.transport import Transport, no_reply
from shim.util.errors import UserError

PatchKind = Literal["merge", "strategic", "json", "apply"]

CHECK_DEADLINE = 5.0
UPGRADE_DEADLINE = 10.0
WRITE_DEADLINE = 30.0
# The server gives up on a request after a minute, and a page of a large list can need that long.
READ_DEADLINE = 65.0

_JSON = "application/json"
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_PATCH_TYPES: dict[PatchKind, str] = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
# Compression would cost both ends more CPU time than it saves on a cluster's network.
_HEADERS = (("Accept-Encoding", "identity"), ("User-Agent", f"ykshim/{__version__}"))
# Most paths have nothing to quote or normalise, and trying would be a tenth of the cost of a request.
_PLAIN_PATH = re.compile(r"(/[a-z0-9][-.a-z0-9]*)+(\?timeout=[0-9]+ms)?")
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


async def connect(kubeconfig: str | None, context: str | None = None) -> "KubeClient":
    """Load credentials, or raise UserError. Nothing is sent yet: see `KubeClient.check`."""
    return KubeClient(kubeconfig, context, await load_credentials(kubeconfig, context))


class RateLimiter:
    def __init__(self, per_second: int, burst: int) -> None:
        self._interval, self._credit = 1 / per_second, (burst - 1) / per_second
        self._next_turn = float("-inf")

    async def acquire(self) -> None:
        now = time.monotonic()
        self._next_turn = max(self._next_turn + self._interval, now - self._credit)
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)


class KubeClient:
    """Each call makes one attempt within a deadline and raises KubeError if it fails.

    Only a 401 is tried again, once, with reloaded credentials. A body is anything that msgspec can encode as JSON.
    """

    def __init__(self, kubeconfig: str | None, context: str | None, credentials: Credentials) -> None:
        self.server = credentials.endpoint.server
        self.namespace = credentials.namespace  # of the context, if it has one
        self._origin = credentials.origin
        self._credentials = CredentialCache(kubeconfig, context, credentials)
        self._endpoint = credentials.endpoint
        self._transport = Transport(credentials.endpoint)
        self._retired_transport: Transport | None = None
        self._limiter: RateLimiter | None = None
        # If set, it is awaited before each write, and gives the seconds within which the write must be over.
        self.permit: Callable[[], Awaitable[float]] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._credentials.close()
        for transport in filter(None, (self._transport, self._retired_transport)):
            await transport.close()

    async def check(self) -> None:
        """Raise UserError unless an API server answers and knows who we are."""
        try:
            # Every authenticated user may read this path, and no anonymous one.
            reply = await self._request("GET", "/api", CHECK_DEADLINE)
        except TransportError as error:
            raise UserError(f"cannot reach the API server at {self.server}: {error}") from None
        except ApiError as error:
            if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise UserError(f"{self.server} refused the credentials of {self._origin}: {error}") from None
            if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise UserError(f"{self.server} is not a working API server: {error}") from None
        else:
            if b'"APIVersions"' not in reply:
                raise UserError(f"{self.server} answers, but not as a Kubernetes API server")

    def limit_writes(self, per_second: int | None, burst: int | None) -> None:
        self._limiter = RateLimiter(per_second, burst or per_second) if per_second else None

    async def get(self, path: str) -> bytes:
        return await self._request("GET", path, READ_DEADLINE)

    async def find(self, path: str) -> bytes | None:
        """Like `get`, but None if there is nothing at that path."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def list_metadata(self, path: str) -> bytes:
        return await self._request("GET", path, READ_DEADLINE, content_type=_METADATA_LIST)

    async def post(self, path: str, body: object) -> bytes:
        return await self._request("POST", path, WRITE_DEADLINE, body)

    async def put(self, path: str, body: object) -> bytes:
        return await self._request("PUT", path, WRITE_DEADLINE, body)

    async def get_protobuf(self, path: str) -> bytes:
        return await self._request("GET", path, READ_DEADLINE, content_type=_PROTOBUF)

    async def put_protobuf(self, path: str, body: bytes) -> bytes:
        """The reply is JSON."""
        return await self._request("PUT", path, WRITE_DEADLINE, body, _PROTOBUF)

    async def patch(self, path: str, body: object, kind: PatchKind = "merge") -> bytes:
        return await self._request("PATCH", path, WRITE_DEADLINE, body, _PATCH_TYPES[kind])

    async def delete(self, path: str, body: object = None) -> bytes:
        return await self._request("DELETE", path, WRITE_DEADLINE, body)

    @asynccontextmanager
    async def stream(self, path: str, idle_deadline: float) -> AsyncIterator[AsyncIterator[bytes]]:
        """A GET whose reply comes in pieces, each holding all that has arrived since the last."""
        try:
            async with asyncio.timeout(idle_deadline):
                response = await self._open("GET", path, None, _JSON)
        except _NETWORK_ERRORS as error:
            raise no_reply(error) from error
        async with response:
            yield _Pieces(response.content, idle_deadline)

    @asynccontextmanager
    async def websocket(self, path: str) -> AsyncIterator[AsyncIterator[bytes]]:
        """Like `stream`, but pings prove that the server is still there. Each pong is an empty piece."""
        credentials = await self._credentials.current()
        await self._follow(credentials)
        headers = CIMultiDict((*_HEADERS, *credentials.headers, ("Accept", _JSON)))
        try:
            async with asyncio.timeout(UPGRADE_DEADLINE):
                socket = await self._transport.websocket(self.server + path, headers)
        except (KubeError, *_NETWORK_ERRORS) as error:
            if isinstance(error, aiohttp.WSServerHandshakeError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise refusal(b"", error.status, error.headers.get("Retry-After") if error.headers else None) from None
            raise UpgradeError from error
        async with socket:
            yield _Messages(socket)

    async def _request(
        self, method: str, path: str, deadline: float, body: object = None, content_type: str = _JSON
    ) -> bytes:
        if self._limiter and method != "GET":
            await self._limiter.acquire()
        if self.permit and method != "GET":
            deadline = min(deadline, await self.permit())
            path += f"{'&' if '?' in path else '?'}timeout={int(deadline * 1000)}ms"
        encoded = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            async with asyncio.timeout(deadline):
                response = await self._open(method, path, encoded, content_type)
                return await response.read()
        except _NETWORK_ERRORS as error:
            raise no_reply(error) from error

    async def _open(self, method: str, path: str, body: bytes | None, content_type: str) -> aiohttp.ClientResponse:
        """A successful response, with its body still to be read."""
        credentials = await self._credentials.current()
        response = await self._send(credentials, method, path, body, content_type)
        if response.ok:
            return response
        if response.status == HTTPStatus.UNAUTHORIZED:
            response.release()
            response = await self._send(await self._credentials.replace(credentials), method, path, body, content_type)
        if not response.ok:
            raise refusal(await response.read(), response.status, response.headers.get("Retry-After"))
        return response

    async def _send(
        self, credentials: Credentials, method: str, path: str, body: bytes | None, content_type: str
    ) -> aiohttp.ClientResponse:
        if credentials.endpoint is not self._endpoint:
            await self._follow(credentials)
        accept = content_type if method == "GET" else _JSON
        headers = CIMultiDict((*_HEADERS, *credentials.headers, ("Accept", accept), ("Content-Type", content_type)))
        url = URL(self.server + path, encoded=bool(_PLAIN_PATH.fullmatch(path)))
        return await self._transport.send(method, url, headers, body)

    async def _follow(self, credentials: Credentials) -> None:
        """New certificates need new connections. The old ones finish their requests and last until the next change."""
        previous, self._endpoint = self._endpoint, credentials.endpoint
        if previous != self._endpoint:
            oldest, self._retired_transport = self._retired_transport, self._transport
            self._transport = Transport(self._endpoint)
            if oldest:
                await oldest.close()


class _Pieces(AsyncIterator[bytes]):
    def __init__(self, content: aiohttp.StreamReader, idle_deadline: float) -> None:
        self._content = content
        self._idle_deadline = idle_deadline

    async def __anext__(self) -> bytes:
        try:
            async with asyncio.timeout(self._idle_deadline):
                piece = await self._content.readany()
        except TimeoutError:
            raise TransportError(f"the connection was silent for {self._idle_deadline:.0f} s") from None
        except _NETWORK_ERRORS as error:
            raise no_reply(error) from error
        if not piece:
            raise StopAsyncIteration
        return piece


class _Messages(AsyncIterator[bytes]):
    def __init__(self, socket: "aiohttp.ClientWebSocketResponse[Literal[False]]") -> None:
        self._socket = socket

    async def __anext__(self) -> bytes:
        message = await self._socket.receive()
        match message.type:
            case aiohttp.WSMsgType.TEXT:
                return bytes(message.data)
            case aiohttp.WSMsgType.PONG:
                return b""
            case aiohttp.WSMsgType.PING:
                with suppress(*_NETWORK_ERRORS):  # The next message says so.
                    await self._socket.pong(message.data)
                return b""
            case aiohttp.WSMsgType.CLOSE:
                raise StopAsyncIteration
        if isinstance(self._socket.exception(), TimeoutError):
            raise TransportError("the connection was silent for too long after a ping")
        raise TransportError("the connection closed before the reply was complete")
