"""Cutting list pages and watch streams into single objects, so that one bad object cannot spoil its neighbours."""

import re
from typing import TypeVar

import msgspec

from shim.kube.errors import KubeError
from shim.model.meta import Slim

# etcd stores at most 1.5 MiB an object by default, and JSON escapes can make that six times as long.
MAX_EVENT_BYTES = 64 * 2**20
MAX_SALVAGED_DEPTH = 200

# Stands in for a value that was cut out. The API server never writes a solidus as an escape.
CUT = rb'"\/cut\/"'

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


class GarbledError(KubeError):
    """A reply that is not what the API promises."""

    transient = True


class ListMetadata(Slim, frozen=True):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: ListMetadata
    items: list[msgspec.Raw] | None = None


class WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_LISTS = msgspec.json.Decoder(_List)
_EVENTS = msgspec.json.Decoder(WatchEvent)


def split_list(reply: bytes) -> tuple[ListMetadata, list[msgspec.Raw]]:
    page = _read(_LISTS, reply)
    return page.metadata, page.items or []


class EventSplitter:
    """Turns the pieces of a watch stream, cut anywhere, into events."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, piece: bytes) -> list[WatchEvent]:
        lines, newline, rest = piece.rpartition(b"\n")
        if newline and self._unfinished:
            lines = bytes(self._unfinished) + lines
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            raise GarbledError(f"a watch event is larger than the limit of {MAX_EVENT_BYTES // 2**20} MiB")
        try:
            return _EVENTS.decode_lines(lines)
        except (ValueError, RecursionError):
            return [_read(_EVENTS, line) for line in lines.split(b"\n") if line.strip()]


_T = TypeVar("_T")


def _read(decoder: msgspec.json.Decoder[_T], text: bytes) -> _T:
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError):
        try:
            return decoder.decode(_salvage(text))
        except (ValueError, RecursionError) as error:
            raise GarbledError(f"the reply cannot be decoded: {error}") from None


def _salvage(text: bytes) -> bytes:
    """Put CUT in place of what the API server accepts but msgspec cannot even skip.

    Any user can store very deep nesting or half a surrogate pair, in the opaque parameters of a claim.
    """
    kept: list[bytes] = []
    depth = resume_at = 0
    for token in _TOKEN.finditer(text):
        opens, closes = token[0] in (b"[", b"{"), token[0] in (b"]", b"}")
        depth += opens - closes
        if (opens and depth == MAX_SALVAGED_DEPTH + 1) or (depth <= MAX_SALVAGED_DEPTH and _is_bad_string(token[0])):
            kept += (text[resume_at : token.start()], CUT)
            resume_at = token.end()
        elif closes and depth == MAX_SALVAGED_DEPTH:
            resume_at = token.end()
    return b"".join((*kept, text[resume_at:]))


def _is_bad_string(token: bytes) -> bool:
    if b"\\u" in token:
        try:
            msgspec.json.decode(token)
        except ValueError:
            return True
    return False
