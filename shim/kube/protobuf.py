"""Reads Kubernetes' protobuf encoding into slim objects. The server writes it several times as fast as JSON.

The protobuf library first strips an object of the fields that are not asked for. What is left of one pod is mostly,
byte for byte, what was left of its siblings, so each part is converted once and then shared.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from shim.kube.framing import GarbledError, ListMetadata
from shim.util.protobuf import message_classes

MAGIC = b"k8s\0"
ANY_NUMBER = range(2**29)
REMEMBERED = 512  # values of each type; a list comes sorted by name, so siblings are neighbours
_LAST_SECOND = 253_402_300_799  # of the year 9999, which a long grace period can exceed

Read = Callable[[Any], Any]


@dataclass(frozen=True)
class Scalar:
    wire_type: str
    read: Read


@dataclass(frozen=True)
class Repeated:
    of: Scalar | Message
    gather: Read = tuple


class Message:
    """`build` gets each field that is present, by keyword. A field is its number and its type."""

    def __init__(
        self,
        build: Callable[..., Any],
        ignored: Container[int] = (),
        /,
        **fields: tuple[int, Scalar | Message | Repeated],
    ) -> None:
        self.build, self.ignored, self.fields = build, ignored, fields


# The API server stores strings that are not UTF-8, and its JSON encoder replaces their bad bytes in the same way.
TEXT = Scalar("bytes", lambda raw: raw.decode(errors="replace"))
COMMON_TEXT = Scalar("bytes", lambda raw: sys.intern(TEXT.read(raw)))
NUMBER = Scalar("int64", int)
FLAG = Scalar("bool", bool)
TEXTS = Repeated(TEXT)
QUANTITY = Message(lambda text="0": text, text=(1, TEXT))
TIME = Message(
    lambda seconds=None: seconds and datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC), seconds=(1, NUMBER)
)


def map_of(values: Scalar | Message) -> Repeated:
    return Repeated(Message(lambda key="", value="": (key, value), key=(1, COMMON_TEXT), value=(2, values)), dict)


def object_reader(message: Message) -> Read:
    """The reader raises GarbledError."""
    parse, read = _message_class(message, deep=True).FromString, _reader(message)

    def read_object(encoded: bytes) -> Any:
        try:
            parsed = parse(encoded)
        except DecodeError as error:
            raise GarbledError(f"an object cannot be decoded: {error}") from None
        parsed.DiscardUnknownFields()
        return read(parsed.SerializeToString())

    return read_object


def unknown_field_finder(name: str, number: int, message: Message) -> Callable[[bytes], str]:
    """For one part of an object, gives the path of a field that is neither read nor ignored, or the empty string."""
    outer = _message_class(Message(dict, part=(number, TEXT)), deep=False).FromString
    inner = _message_class(message, deep=True).FromString
    find = lru_cache(REMEMBERED)(lambda part: _unknown_field(inner(part), message, name))
    return lambda encoded: find(outer(encoded).part)


def _unknown_field(parsed: Any, message: Message, path: str) -> str:
    for unknown in UnknownFieldSet(parsed):  # type: ignore[attr-defined]  # it iterates by index
        if unknown.field_number not in message.ignored:
            return f"field number {unknown.field_number} of {path}"
    for field, value in parsed.ListFields():
        of = message.fields[field.name][1]
        one, values = (of.of, value) if isinstance(of, Repeated) else (of, (value,))
        if isinstance(one, Message):
            for each in values:
                if found := _unknown_field(each, one, f"{path}.{field.camelcase_name}"):
                    return found
    return ""


def split_list(reply: bytes) -> tuple[ListMetadata, Sequence[bytes]]:
    try:
        page = _Envelope.FromString(memoryview(reply)[len(MAGIC) :]).page
    except DecodeError as error:
        raise GarbledError(f"the reply cannot be decoded: {error}") from None
    metadata = ListMetadata(TEXT.read(page.metadata.version), TEXT.read(page.metadata.next_page))
    if not metadata.resource_version:
        raise GarbledError("the reply is not a list")
    return metadata, page.items


def _reader(message: Message) -> Read:
    kind, build = _message_class(message, deep=False), message.build
    parse, declared = kind.FromString, kind.DESCRIPTOR.fields_by_name
    readers = {declared[name]: (name, _reader_of(of)) for name, (_, of) in message.fields.items()}

    def read(encoded: bytes) -> Any:
        values = {}
        for field, value in parse(encoded).ListFields():
            name, read_value = readers[field]
            values[name] = read_value(value)
        return build(**values)

    return read


def _reader_of(of: Scalar | Message | Repeated) -> Read:
    if isinstance(of, Scalar):
        return of.read
    if isinstance(of, Message):
        return lru_cache(REMEMBERED)(_reader(of))
    read_one = _reader_of(of.of)
    if isinstance(of.of, Scalar):
        return lambda values: of.gather(map(read_one, values))
    read_all = lru_cache(REMEMBERED)(lambda values: of.gather(map(read_one, values)))
    return lambda values: read_all(tuple(values))


def _message_class(message: Message, *, deep: bool) -> Any:
    """Unless `deep`, the messages within stay bytes."""
    layout: dict[str, list[tuple[str, int, str]]] = {}

    def declare(inner: Message) -> str:
        layout[name := f"Message{len(layout)}"] = []
        layout[name] += [(field, number, type_of(of)) for field, (number, of) in inner.fields.items()]
        return name

    def type_of(of: Scalar | Message | Repeated) -> str:
        if isinstance(of, Repeated):
            return f"{type_of(of.of)}[]"
        return of.wire_type if isinstance(of, Scalar) else declare(of) if deep else "bytes"

    root = declare(message)
    return message_classes("slim", layout)[root]


_LIST_METADATA = Message(dict, version=(2, TEXT), next_page=(3, TEXT))
_LIST = Message(dict, metadata=(1, _LIST_METADATA), items=(2, TEXTS))
_Envelope = _message_class(Message(dict, page=(2, _LIST)), deep=True)
