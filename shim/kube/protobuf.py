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
        self.build, self.ignored, self.known = build, ignored, fields
        self.fields = {name: field for name, field in fields.items() if not isinstance(field[1], Unread)}


class Unread(Message):
    """A message that is only searched for unknown fields."""

    def __init__(self, last_number: int) -> None:
        super().__init__(dict, range(last_number + 1))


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


def unknown_field_test(number: int, message: Message) -> Callable[[bytes], bool]:
    """Whether the part of an object with that number has, at any depth, a field that is neither read nor ignored."""
    parse, test = _message_class(Message(dict, part=(number, TEXT)), deep=False).FromString, _unknown_test(message)
    return lambda encoded: test(parse(encoded).part)


def _unknown_test(message: Message) -> Callable[[bytes], bool]:
    layout, inner = [], {}
    for name, (number, of) in message.known.items():
        one = of.of if isinstance(of, Repeated) else of
        if isinstance(one, Message):
            layout.append((name, number, "bytes[]"))
            inner[number] = _unknown_test(one)
    parse = message_classes("check", {"Check": layout})["Check"].FromString
    read = {number for number, _ in message.known.values()}

    @lru_cache(REMEMBERED)
    def has_unknown_field(encoded: bytes) -> bool:
        parsed = parse(encoded)
        for other in UnknownFieldSet(parsed):  # type: ignore[attr-defined]  # it iterates by index
            if other.field_number not in read and other.field_number not in message.ignored:
                return True
        return any(any(map(inner[field.number], values)) for field, values in parsed.ListFields())

    return has_unknown_field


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
    return lambda values: read_all(tuple(values[:]))  # a slice is made in one call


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
