"""The event batch and the event stream."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

import msgspec
from aiohttp import hdrs, web

from shim.admin.errors import JSON, Refusal
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.model.times import rfc3339
from shim.util.text import natural_number, shorten

POLL_SECONDS = 0.5
WRITE_SECONDS = 5.0
STREAM_BATCH = 1000

_DEFAULTS = {"event.RESTResponseSize": 10_000, "event.maxStreams": 100, "event.maxStreamsPerHost": 15}
_UINT64_DIGITS = 20


class _Settings(msgspec.Struct):
    tracking: bool
    settings: dict[str, str]

    def number(self, key: str) -> int:
        value = natural_number(self.settings.get(key))
        return _DEFAULTS[key] if value is None else value


class _Batch(msgspec.Struct):
    InstanceUUID: str
    LowestID: int
    HighestID: int
    EventRecords: list[msgspec.Raw] | None


class EventRoutes:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self.streams: list[dict[str, str]] = []  # those that are open, as the state dump shows them

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/ws/v1/events/batch", self._batch),
            web.get("/ws/v1/events/stream", self._stream, allow_head=False),
        ]

    async def _batch(self, request: web.Request) -> web.Response:
        key = "event.RESTResponseSize"
        most = (await self._settings()).number(key) or _DEFAULTS[key]
        count = min(most, _number(request, "count", most))
        if not count:
            raise Refusal(HTTPStatus.BAD_REQUEST, '0 is not a valid value for "count"')
        return json_reply(request, await self._read(_number(request, "start", 0), count))

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        with self._admitted(request.remote or "", await self._settings()):
            past, head = _number(request, "count", 0), await self._read(0, 0)
            start = max(0, head.HighestID + 1 - past)
            response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: JSON})
            try:
                await response.prepare(request)
                await _write(response, [msgspec.json.encode({"InstanceUUID": head.InstanceUUID})])
                with suppress(Refusal):
                    await self._follow(request, response, head.InstanceUUID, start)
                await _write(response, [Refusal(HTTPStatus.OK, "Event stream was closed by the producer").encode()])
            except (ConnectionError, TimeoutError):
                if request.transport:
                    request.transport.abort()
            return response

    async def _follow(self, request: web.Request, response: web.StreamResponse, instance: str, start: int) -> None:
        """Until the client leaves, the core starts afresh, or the next event is no longer kept."""
        batch = await self._read(start, STREAM_BATCH, or_oldest=True)
        start = max(start, batch.LowestID)
        while request.transport and batch.InstanceUUID == instance and batch.LowestID <= start:
            if records := batch.EventRecords:
                await _write(response, [bytes(record) for record in records])
                start += len(records)
            if start > batch.HighestID:
                await asyncio.sleep(POLL_SECONDS)
            batch = await self._read(start, STREAM_BATCH)

    @contextmanager
    def _admitted(self, client: str, settings: _Settings) -> Iterator[None]:
        full = len(self.streams) >= settings.number("event.maxStreams")
        if full or sum(each["Name"] == client for each in self.streams) >= settings.number("event.maxStreamsPerHost"):
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many streaming connections")
        self.streams.append(stream := {"Name": client, "CreatedAt": rfc3339(time.time())})
        try:
            yield
        finally:
            self.streams.remove(stream)

    async def _settings(self) -> _Settings:
        settings = await self._queries.one("event-settings", _Settings)
        if not settings.tracking:
            raise Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "Event tracking is disabled")
        return settings

    async def _read(self, start: int, count: int, *, or_oldest: bool = False) -> _Batch:
        return await self._queries.one("yunikorn.events", _Batch, start=start, count=count, or_oldest=or_oldest)


async def _write(response: web.StreamResponse, lines: list[bytes]) -> None:
    async with asyncio.timeout(WRITE_SECONDS):
        await response.write(b"\n".join(lines) + b"\n")


def _number(request: web.Request, name: str, default: int) -> int:
    text = request.query.get(name)
    if not text:
        return default
    digits = text.isascii() and text.isdigit()
    if digits and len(text) <= _UINT64_DIGITS and int(text) < 2**64:
        return int(text)
    cause = "value out of range" if digits else "invalid syntax"
    raise Refusal(HTTPStatus.BAD_REQUEST, f'strconv.ParseUint: parsing "{shorten(text, 64)}": {cause}')
