"""Asks Kubernetes whose a bearer token is, and whether that user may make the request."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec
import structlog
from aiohttp import hdrs, web
from cachetools import TLRUCache

from shim.admin.errors import Handler, Refusal
from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError
from shim.model.meta import Slim
from shim.util.http_server import PROBE_PATHS
from shim.util.text import shorten

log = structlog.get_logger()

T = TypeVar("T")

# Kubernetes lets every user get `/api/*`, and a permission for our `/debug/*` would also cover the API server's.
RBAC_PREFIX = "/ykshim"
YES_SECONDS = 30.0
NO_SECONDS = 5.0
RECHECK_SECONDS = 60.0
REVIEW_SECONDS = 10.0
MAX_REMEMBERED = 1024
MAX_REVIEWS = 32

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_BEARER = re.compile(r"bearer +([!-~]+) *", re.IGNORECASE | re.ASCII)


class _User(Slim, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Status(Slim, frozen=True):
    authenticated: bool = False
    user: _User = _User()
    allowed: bool = False


class _Review(Slim, frozen=True):
    status: _Status = _Status()


class Access:
    def __init__(self, client: KubeClient) -> None:
        """Reviews are POSTs, so `client` must be one whose writes wait for neither a Lease nor their turn."""
        self._client = client
        self._users: _Answers[_User | None] = _Answers()
        self._permissions: _Answers[bool] = _Answers()

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        verb = "get" if request.method == hdrs.METH_HEAD else request.method.lower()
        path = request.rel_url.path_safe
        if verb == "get" and (path in (*PROBE_PATHS, "/", "/ui") or path.startswith("/ui/")):
            return await handler(request)
        require = partial(self._require, _token(request), verb, path if path == "/metrics" else RBAC_PREFIX + path)
        await require()
        rechecking = asyncio.create_task(_hang_up_once_refused(request, require))
        try:
            return await handler(request)
        finally:
            rechecking.cancel()

    async def _require(self, token: str, verb: str, url: str) -> None:
        digest = hashlib.sha256(token.encode()).digest()
        user = await self._users.get(digest, lambda: self._identify(token))
        if user is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "the cluster does not accept this token")
        if not await self._permissions.get((digest, verb, url), lambda: self._may(user, verb, url)):
            raise Refusal(
                HTTPStatus.FORBIDDEN, f"{user.username} may not {verb} the non-resource URL {shorten(url, 200)}"
            )

    async def _identify(self, token: str) -> _User | None:
        status = await self._review(_TOKEN_REVIEWS, {"token": token})
        return status.user if status.authenticated else None

    async def _may(self, user: _User, verb: str, url: str) -> bool:
        spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        status = await self._review(_ACCESS_REVIEWS, {**spec, "nonResourceAttributes": {"path": url, "verb": verb}})
        return status.allowed

    async def _review(self, path: str, spec: object) -> _Status:
        try:
            async with asyncio.timeout(REVIEW_SECONDS):
                return msgspec.json.decode(await self._client.post(path, {"spec": spec}), type=_Review).status
        except ApiError as error:
            cause = f"the API server answered {error.status}"  # its message might quote the token
        except (KubeError, TimeoutError, msgspec.DecodeError):
            cause = "no usable reply from the API server"
        message = f"the scheduler cannot create {path.rpartition('/')[2]}: {cause}"
        log.warning("cannot check a request's token", cause=message)
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)


class _Answers(Generic[T]):
    """Remembers answers briefly, and never a failure. Those who ask the same at once share one review."""

    def __init__(self) -> None:
        self._known: TLRUCache[Hashable, T] = TLRUCache(
            MAX_REMEMBERED,
            lambda _, answer, now: now + (YES_SECONDS if answer else NO_SECONDS),
            lambda: time.monotonic(),
        )
        self._pending: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        with suppress(KeyError):
            return self._known[key]
        if key not in self._pending:
            if len(self._pending) >= MAX_REVIEWS:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit of {MAX_REVIEWS} reviews at once is reached")
            self._pending[key] = asyncio.create_task(self._learn(key, ask))
        return await asyncio.shield(self._pending[key])

    async def _learn(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        try:
            answer = self._known[key] = await ask()
        finally:
            del self._pending[key]
        return answer


async def _hang_up_once_refused(request: web.Request, require: Callable[[], Awaitable[None]]) -> None:
    """An event stream would otherwise outlive its token and its permission."""
    with suppress(Refusal):
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await require()
    if request.transport:
        request.transport.abort()


def _token(request: web.Request) -> str:
    if bearer := _BEARER.fullmatch(request.headers.get(hdrs.AUTHORIZATION, "")):
        return bearer[1]
    raise Refusal(HTTPStatus.UNAUTHORIZED, "a Kubernetes bearer token is needed")
