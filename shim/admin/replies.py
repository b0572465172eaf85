"""Replies: whole or streamed, and compressed for those who accept it."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

import msgspec
from aiohttp import hdrs, web

from shim.admin.errors import JSON, Refusal
from shim.admin.queries import Batches

Parts = AsyncGenerator[bytes, None]

# Where a request has it, every JSON reply goes through it.
REDACT: web.RequestKey[Callable[[object], object]] = web.RequestKey("redact")
MIN_COMPRESSED_BYTES = 1400
_ACCEPTS_GZIP = re.compile(r"(^|,)\s*gzip\s*(?!\s*;\s*q=0(\.0*)?\s*(,|$))(;|,|$)", re.IGNORECASE)


def reply(request: web.Request, body: bytes, content_type: str = JSON) -> web.Response:
    if REDACT in request and content_type == JSON:
        body = msgspec.json.encode(request[REDACT](msgspec.json.decode(body))) + b"\n"
    response = web.Response(body=body, headers=_headers(content_type), zlib_executor_size=1 << 16)
    if len(body) >= MIN_COMPRESSED_BYTES:
        _compress(request, response)
    return response


def json_reply(request: web.Request, value: object) -> web.Response:
    return reply(request, msgspec.json.encode(value) + b"\n")


async def streamed_reply(request: web.Request, parts: Parts) -> web.StreamResponse:
    """The first part is awaited before the status is sent. A later failure can only cut the reply off."""
    if REDACT in request:
        return reply(request, b"".join([part async for part in parts]))
    response = web.StreamResponse(headers=_headers(JSON))
    _compress(request, response)
    async with aclosing(parts):
        first = await anext(parts)
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(first)
            try:
                async for part in parts:
                    await response.write(part)
            except Refusal:
                if request.transport:
                    request.transport.abort()
            await response.write_eof(b"\n")
    return response


async def array(batches: Batches, before: bytes = b"", after: bytes = b"") -> Parts:
    """The records as a JSON array, with text around it."""
    lead = before + b"["
    async with aclosing(batches):
        async for lines in batches:
            yield lead + b",".join(lines)
            lead = b","
    yield (b"" if lead == b"," else lead) + b"]" + after


def _headers(content_type: str) -> dict[str, str]:
    return {hdrs.CONTENT_TYPE: content_type, hdrs.VARY: hdrs.ACCEPT_ENCODING}


def _compress(request: web.Request, response: web.StreamResponse) -> None:
    if _ACCEPTS_GZIP.search(request.headers.get(hdrs.ACCEPT_ENCODING, "")):
        response.enable_compression(web.ContentCoding.gzip)
