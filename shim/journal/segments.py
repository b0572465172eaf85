"""Reads a journal's files. Each is JSON lines in a row of gzip members, every member with its own checksum."""

import functools
import operator
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from shim.journal.records import FORMAT, RECORDS, Record
from shim.util.errors import UserError

GZIP = 16 + zlib.MAX_WBITS
MAX_MEMBER_BYTES = 64 << 20

_NAME = re.compile(r"journal-(\d{1,18})\.jsonl\.gz")
_READ_BYTES = 1 << 14
_decode = msgspec.json.Decoder(functools.reduce(operator.or_, RECORDS)).decode


class Damage(Exception):
    """The segment cannot be read any further."""


class _Versioned(msgspec.Struct):
    format: int


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"journal-{number:08d}.jsonl.gz"


def find_segments(folder: Path) -> dict[int, Path]:
    """By number, oldest first."""
    return dict(sorted((int(named[1]), path) for path in folder.iterdir() if (named := _NAME.fullmatch(path.name))))


def read_segment(path: Path) -> Iterator[Record]:
    """Raises Damage after the last whole record, if the file goes on past it."""
    with path.open("rb") as file:
        for number, line in enumerate(_lines(file), 1):
            try:
                if number == 1:
                    _check_format(path, line)
                record = _decode(line)
            except (ValueError, RecursionError) as error:
                raise Damage(f"record {number} cannot be read: {error}") from None
            yield record


def _check_format(path: Path, header: bytes) -> None:
    found = msgspec.json.decode(header, type=_Versioned).format
    if not 1 <= found <= FORMAT:
        raise UserError(f"{path} has journal format {found}, and this release reads formats up to {FORMAT}")


def _lines(file: BinaryIO) -> Iterator[bytes]:
    ahead = b""
    while ahead := ahead or file.read(_READ_BYTES):
        start = file.tell() - len(ahead)
        member, text = zlib.decompressobj(GZIP), bytearray()
        while ahead and not member.eof:
            try:
                text += member.decompress(ahead)
            except zlib.error:
                raise Damage(f"it is damaged after byte {start}") from None
            if len(text) > MAX_MEMBER_BYTES:
                raise Damage(f"the part at byte {start} holds more than the limit of {MAX_MEMBER_BYTES >> 20} MiB")
            ahead = member.unused_data if member.eof else file.read(_READ_BYTES)
        yield from bytes(text).split(b"\n")[:-1]
        if not member.eof:
            raise Damage("its tail is cut off")
