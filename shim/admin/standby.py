"""A standby decides nothing, so it passes requests on to the leader, which puts its addresses on the Lease."""

import asyncio
import hashlib
import hmac
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Literal

import aiohttp
import msgspec
from aiohttp import hdrs, web
from yarl import URL

from shim.admin.errors import Handler, Refusal
from shim.admin.exposure import Exposure
from shim.admin.leadership import ROLE_HEADER, role
from shim.admin.sources import Scheduler
from shim.kube.election import Election
from shim.util.addresses import Address, is_loopback, parse_address
from shim.util.tls import TlsFiles

ADDRESSES = "ykshim.io/leader-addresses"
FORMAT_VERSION = 1
CONNECT_SECONDS = 3.0

_FORWARDED = "X-Ykshim-Forwarded"
_REQUEST_HEADERS = (hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.AUTHORIZATION, hdrs.CONTENT_LENGTH, hdrs.CONTENT_TYPE)
_REPLY_HEADERS = (hdrs.ALLOW, hdrs.CONTENT_ENCODING, hdrs.CONTENT_TYPE, hdrs.LOCATION, hdrs.VARY, ROLE_HEADER)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class _Addresses(msgspec.Struct):
    version: int
    identity: str
    http: str = ""
    visibility: str = ""


def advertise(election: Election, address: Address, exposure: Exposure) -> None:
    def reachable(listening: Address) -> str:
        host = exposure.advertised_host if listening.host in ("0.0.0.0", "::") else listening.host
        return str(Address(host, listening.port)) if host else ""

    visibility = reachable(exposure.visibility.address) if exposure.visibility else ""
    addresses = _Addresses(FORMAT_VERSION, election.identity, reachable(address), visibility)
    election.annotations[ADDRESSES] = msgspec.json.encode(addresses).decode()


class Forwarder:
    """Over TLS it trusts only a leader that serves this replica's own certificate, so no token goes astray."""

    def __init__(
        self,
        scheduler: Scheduler,
        port: Literal["http", "visibility"],
        tls: TlsFiles | None,
        stays: Callable[[str], bool],
    ) -> None:
        """`stays` is true of the paths that every replica answers for itself."""
        self._scheduler, self._port, self._tls, self._stays = scheduler, port, tls, stays

    def install(self, app: web.Application) -> None:
        app.middlewares.append(self._route)
        app.cleanup_ctx.append(self._connections)

    def is_from_replica(self, request: web.Request) -> bool:
        return hmac.compare_digest(request.headers.get(_FORWARDED, "").encode(errors="replace"), self._proof().encode())

    async def _connections(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            skip_auto_headers=_REQUEST_HEADERS,
            auto_decompress=False,
        ) as self._session:
            yield

    @web.middleware
    async def _route(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        election = self._scheduler.election
        if election is None or role(self._scheduler) == "leader" or self._stays(request.path):
            return await handler(request)
        if not election.leader or _FORWARDED in request.headers:
            raise _no_answer("no leader has been elected yet")
        url = f"{'https' if self._tls else 'http'}://{self._address(election)}{request.rel_url.raw_path_qs}"
        headers: dict[str, str] = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
        try:
            answer = await self._session.request(
                request.method,
                URL(url, encoded=True),
                headers={**headers, _FORWARDED: self._proof()},
                data=request.content if request.body_exists else None,
                ssl=_fingerprint(self._tls.cert.read_text()) if self._tls else False,
                allow_redirects=False,
            )
        except aiohttp.ServerFingerprintMismatch:
            raise _no_answer(f"the leader {election.leader} serves another certificate") from None
        except (aiohttp.ClientError, OSError):
            raise _no_answer(f"the leader {election.leader} does not answer") from None
        async with answer:
            return await _relay(request, answer)

    def _address(self, election: Election) -> Address:
        with suppress(ValueError):
            addresses = msgspec.json.decode(election.leader_annotations.get(ADDRESSES, ""), type=_Addresses)
            address = parse_address(getattr(addresses, self._port))
            # An identity starts with the name of its host, and another host's loopback is out of reach.
            is_local = election.leader.rpartition("_")[0] == election.identity.rpartition("_")[0]
            is_current = (addresses.version, addresses.identity) == (FORMAT_VERSION, election.leader)
            if is_current and (is_local or not is_loopback(address.host)):
                return address
        raise _no_answer(f"the leader {election.leader} has published no address (see --advertise-host)")

    def _proof(self) -> str:
        """Only a holder of the same private key can give it."""
        return hmac.new(self._tls.key.read_bytes(), b"ykshim replica", "sha256").hexdigest() if self._tls else "plain"


async def _relay(request: web.Request, answer: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = {name: answer.headers[name] for name in _REPLY_HEADERS if name in answer.headers}
    response = web.StreamResponse(status=answer.status, headers=headers)
    try:
        await response.prepare(request)
        # A quiet event stream would otherwise outlive its reader.
        while request.transport and not answer.content.at_eof():
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    piece = await answer.content.readany()
                await response.write(piece)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.abort()
    return response


@lru_cache(maxsize=4)
def _fingerprint(pem: str) -> aiohttp.Fingerprint:
    """Cached, as aiohttp reuses a connection only for the same object."""
    return aiohttp.Fingerprint(hashlib.sha256(ssl.PEM_cert_to_DER_cert(_CERTIFICATE.findall(pem)[0])).digest())


def _no_answer(cause: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"this replica is a standby, and {cause}")
