"""Following one kind of object: list in pages, watch from there, and recover from whatever interrupts that."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any, Generic
from urllib.parse import urlencode

import structlog

from shim.kube.client import KubeClient
from shim.kube.errors import ApiError, KubeError, TransportError, UpgradeError, refusal
from shim.kube.framing import EventSplitter, WatchEvent
from shim.kube.kinds import Kind
from shim.kube.objects import Pod
from shim.kube.paging import Page, UnknownFieldError, json_page, pages, pod_page
from shim.kube.store import T, VersionStore, identify
from shim.util.backoff import Backoff
from shim.util.errors import UserError

log = structlog.get_logger()

OBJECTS_PER_TURN = 100
# Random, so that watches which began together are not all resumed together.
WATCH_LIFETIME = (300, 600)
# Without a WebSocket's pings, only the server's failure to end a watch tells a dead connection from a quiet cluster.
PLAIN_WATCH_LIFETIME = (5, 10)
UPGRADE_RETRY_PERIOD = 300.0
OVERDUE_SECONDS = 5
# A watch that ends sooner counts as a failure, so that a server which hangs up at once is not hammered.
SHORTEST_HEALTHY_WATCH = 1.0
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 10.0
UNSERVED_RECHECK_PERIOD = 180.0
QUICK_LIST = 1000
DRAINED_SILENCE = 0.4

_RESUMABLE = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
)


def _is_resumable(error: KubeError) -> bool:
    """Whether it says nothing against the version that we read from. If it might, only a new list is safe."""
    return isinstance(error, TransportError) or error.status in _RESUMABLE


class Informer(Generic[T]):
    """Calls `handler(key, object)` for each addition or update, and `handler(key, None)` for each deletion.

    An object re-created under its name may arrive as an update with a new UID. One that cannot be decoded is skipped,
    but its deletion is delivered.
    """

    def __init__(
        self,
        client: KubeClient,
        kind: Kind,
        type: type[T],
        handler: Callable[[str, T | None], None],
        *,
        namespace: str = "",
        field_selector: str = "",
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.synced = asyncio.Event()
        self.served = True
        self.last_contact = self._alive_at = time.monotonic()
        self._client = client
        self._namespace = namespace if kind.namespaced else ""
        self._field_selector = field_selector
        self._optional = optional
        self.store = VersionStore(kind.name, type, handler)
        self._backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
        self._served_kind = kind
        self._version = ""  # Where the next watch starts; empty while a list is due.
        self._has_watched = False
        self._upgrade_at = -math.inf
        self._turn: asyncio.Timeout | None = None
        self._catching_up: list[asyncio.Event] = []
        self._list_due = False
        self._asks_for_protobuf = type is Pod

    async def run(self) -> None:
        """Runs until cancelled. Raises UserError if permissions or a required API are missing from the start."""
        while True:
            verb = "watch" if self._version and not self._list_due else "list"
            with contextlib.suppress(TimeoutError):  # cut short by `catch_up`
                async with asyncio.timeout(None) as self._turn:
                    await self._take_turn(verb)

    async def catch_up(self) -> None:
        """Returns once the handler has seen every change made before the call, even if the watch had stalled.

        A new list proves that. Where one would take long, a new watch must fall silent and be ended by the server.
        """
        if self.served:
            await self._start_over(listing=len(self.store) <= QUICK_LIST)

    def look_again(self) -> None:
        """If the server lacked this API, asks at once whether it has it now."""
        if not self.served and self._turn and not self._turn.expired():
            self._turn.reschedule(0)

    async def relist(self, stale: list[str]) -> None:
        """Returns after a new list, which passes these keys to the handler even if they have not changed."""
        self.store.invalidate(stale)
        await self._start_over(listing=True)

    @property
    def position(self) -> int:
        """The version up to which the handler has seen all changes."""
        return int(self._version or 0)

    @property
    def silence(self) -> float:
        """Seconds without a sign of life. A kind that never changes gets no bookmarks, but its pings are answered."""
        return time.monotonic() - max(self.last_contact, self._alive_at)

    async def list_versions(self) -> tuple[dict[str, str], int]:
        """The version of each object as the server has it now, and that of the list. The handler is not called."""
        versions: dict[str, str] = {}

        async def metadata_page(query: dict[str, str]) -> Page:
            return json_page(await self._client.list_metadata(self._path(self._served_kind, query)))

        async with contextlib.aclosing(pages(metadata_page)) as listed:
            async for page in listed:
                versions |= {meta.key: meta.resource_version for meta in map(identify, map(bytes, page.items))}
        return versions, int(page.version)

    async def _start_over(self, *, listing: bool) -> None:
        self._catching_up.append(caught_up := asyncio.Event())
        self._list_due |= listing
        if self._turn and not self._turn.expired():
            self._turn.reschedule(0)
        await caught_up.wait()

    async def _take_turn(self, verb: str) -> None:
        waiting = list(self._catching_up)
        try:
            if verb == "list":
                await self._list_or_wait()
            elif not waiting:
                await self._watch_for_long()
            elif not await self._drain():
                return
        except KubeError as error:
            await self._recover(verb, error)
            return
        except UnknownFieldError:
            self._asks_for_protobuf = False
            return
        for caught_up in waiting:
            self._catching_up.remove(caught_up)
            caught_up.set()

    async def _drain(self) -> bool:
        """One short watch. True if it reached the version that the server had, or had nothing more to bring."""
        target = (await self._page(self._served_kind, {"limit": "1"})).version
        await self._watch(1)
        return int(self._version) >= int(target) or time.monotonic() - self.last_contact >= DRAINED_SILENCE

    async def _list_or_wait(self) -> None:
        for kind in self.kind.versions():
            try:
                await self._list(kind)
            except ApiError as error:
                if not await self._is_unserved(kind, error):
                    raise
            else:
                if not self.served:
                    log.info("the server now has this API", resource=kind.resource, version=kind.group_version)
                self._served_kind, self.served = kind, True
                self.synced.set()
                return
        if not self._optional:
            raise ApiError(HTTPStatus.NOT_FOUND, message=f"{self.kind.group_version} has no {self.kind.plural}")
        if self.served:
            log.info("the server lacks this API, so its feature is off", resource=self.kind.resource)
        self.served = False
        await self._remove_all_except(set())
        self.synced.set()
        await asyncio.sleep(UNSERVED_RECHECK_PERIOD)

    async def _is_unserved(self, kind: Kind, error: ApiError) -> bool:
        if error.status != HTTPStatus.FORBIDDEN or not self._optional:
            return error.status == HTTPStatus.NOT_FOUND
        # Permissions are checked before existence, and nobody needs any for an API that is not there.
        try:
            return f'"{kind.plural}"'.encode() not in await self._client.get(kind.root)
        except ApiError as discovery_error:
            if discovery_error.transient:
                raise
            return discovery_error.status == HTTPStatus.NOT_FOUND

    async def _list(self, kind: Kind) -> None:
        present: set[str] = set()
        async with contextlib.aclosing(pages(partial(self._page, kind))) as listed:
            async for page in listed:
                self.last_contact = time.monotonic()
                for start in range(0, len(page.items), OBJECTS_PER_TURN):
                    present.update(self._put_listed(page, page.items[start : start + OBJECTS_PER_TURN]))
                    await asyncio.sleep(0)
        await self._remove_all_except(present)
        self._version, self._list_due = page.version, False

    def _put_listed(self, page: Page, items: Sequence[bytes]) -> list[str]:
        """Gives their keys. Decoding all before any is handled suits the CPU's caches, and saves a fifth."""
        if page.decode:
            return [self.store.put_decoded(decoded).key for decoded in list(map(page.decode, items))]
        return [self.store.put(bytes(item)).key for item in items]

    async def _page(self, kind: Kind, query: dict[str, str]) -> Page:
        """A later page is asked for again, since on a busy server a long list that started over might never end."""
        later, path = "continue" in query, self._path(kind, query)
        while True:
            try:
                # The first page is JSON, so that a refusal can be read and a short list needs nothing more.
                if later and self._asks_for_protobuf:
                    return pod_page(await self._client.get_protobuf(path))
                return json_page(await self._client.get(path))
            except KubeError as error:
                if not (later and error.transient and _is_resumable(error)):
                    raise
                await self._recover("list", error)

    async def _remove_all_except(self, present: set[str]) -> None:
        for count, key in enumerate(self.store.keys_except(present), 1):
            self.store.remove(key)
            if count % OBJECTS_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _watch_for_long(self) -> None:
        """Over a WebSocket. Behind a proxy that passes none, short watches take its place."""
        if upgrading := time.monotonic() >= self._upgrade_at:
            with contextlib.suppress(UpgradeError):
                await self._watch(random.randint(*WATCH_LIFETIME), websocket=True)
                return
        await self._watch(random.randint(*PLAIN_WATCH_LIFETIME))
        if upgrading:
            log.debug("watching without a WebSocket", resource=self.kind.resource)
            self._upgrade_at = time.monotonic() + UPGRADE_RETRY_PERIOD

    async def _watch(self, seconds: int, *, websocket: bool = False) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        splitter, path = EventSplitter(), self._path(self._served_kind, query)
        opening = self._client.websocket(path) if websocket else self._client.stream(path, seconds + OVERDUE_SECONDS)
        async with opening as pieces:
            self._has_watched = True
            healthy_at = time.monotonic() + min(SHORTEST_HEALTHY_WATCH, 0.8 * seconds)
            try:
                async for piece in pieces:
                    self._alive_at = time.monotonic()
                    await self._apply_all(splitter.feed(piece))
            finally:
                if healthy := time.monotonic() >= healthy_at:
                    self._backoff.reset()
        if not healthy:
            raise TransportError("the watch ended as soon as it began")
        self._alive_at = time.monotonic()

    async def _apply_all(self, events: list[WatchEvent]) -> None:
        for count, event in enumerate(events, 1):
            # A copy, so that an object with raw fields does not keep its whole piece of the stream alive.
            self._apply(event.type, bytes(event.object))
            if count % OBJECTS_PER_TURN == 0:
                await asyncio.sleep(0)

    def _apply(self, change: str, raw: bytes) -> None:
        if change == "ERROR":
            raise refusal(raw)
        metadata = self.store.put(raw) if change in ("ADDED", "MODIFIED") else identify(raw)
        if change == "DELETED":
            self.store.remove(metadata.key)
        self._version = metadata.resource_version
        self.last_contact = time.monotonic()

    async def _recover(self, verb: str, error: KubeError) -> None:
        if self.served and not self._has_watched:
            self._raise_if_misconfigured(verb, error)
        if not _is_resumable(error):
            self._version = ""
        pause = error.pause + self._backoff.next()
        report = log.debug if error.status == HTTPStatus.GONE or not self.served else log.warning
        report(f"cannot {verb}; will retry", resource=self.kind.resource, cause=str(error), pause=round(pause, 1))
        await asyncio.sleep(pause)

    def _raise_if_misconfigured(self, verb: str, error: KubeError) -> None:
        scope = f"in namespace {self._namespace}" if self._namespace else "cluster-wide"
        failure = f"cannot {verb} {self.kind.resource} {scope}"
        if error.status == HTTPStatus.FORBIDDEN:
            raise UserError(f"{failure}: the user lacks the RBAC permission to {verb} {self.kind.plural} ({error})")
        if error.status == HTTPStatus.UNAUTHORIZED:
            raise UserError(f"{failure}: the server refused the credentials ({error})")
        if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND) and verb == "list":
            raise UserError(f"{failure}: {error}")

    def _path(self, kind: Kind, query: dict[str, str]) -> str:
        selector = {"fieldSelector": self._field_selector} if self._field_selector else {}
        return f"{kind.path(self._namespace)}?{urlencode(query | selector)}"


async def start_all(tasks: asyncio.TaskGroup, informers: Sequence[Informer[Any]]) -> None:
    """Returns once each has listed its objects."""
    for informer in informers:
        tasks.create_task(informer.run())
    for informer in informers:
        await informer.synced.wait()
