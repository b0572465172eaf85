"""What expressions are given and give back: devices, versions and errors. It needs no CEL library."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, total_ordering

from shim.util.text import printable, shorten

_MAX_MESSAGE_LENGTH = 300


class SelectorError(Exception):
    """A selector cannot be compiled, or has no answer for a device. The message is one printable line."""

    def __init__(self, message: str) -> None:
        super().__init__(shorten(printable(message[: _MAX_MESSAGE_LENGTH + 1]), _MAX_MESSAGE_LENGTH))


_MAX_LENGTH = 256
_UINT64_MAX = 2**64 - 1
_NUMBER = r"0|[1-9][0-9]*"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_FORM = re.compile(rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABELS}))?(?:\+{_LABELS})?")


@total_ordering
class Version:
    """Build metadata is ignored in comparisons. Raises ValueError for text that is not a version."""

    __slots__ = ("_rank", "major", "minor", "patch", "text")

    def __init__(self, text: str) -> None:
        match = _FORM.fullmatch(text) if len(text) <= _MAX_LENGTH else None
        labels = match[4].split(".") if match and match[4] else []
        if match is None or not all(_is_number(part) for part in (*match.groups()[:3], *labels) if part.isdigit()):
            raise ValueError(f"{shorten(text, 64)!r} is not a semantic version such as 1.2.3")
        self.text = text
        self.major, self.minor, self.patch = int(match[1]), int(match[2]), int(match[3])
        # A release follows its pre-releases, and among their labels numbers precede words.
        label_ranks = tuple((False, int(label), "") if label.isdigit() else (True, 0, label) for label in labels)
        self._rank = (self.major, self.minor, self.patch, not labels, label_ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Version) and self._rank == other._rank

    def __lt__(self, other: "Version") -> bool:
        return self._rank < other._rank

    def __hash__(self) -> int:
        return hash(self._rank)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Version('{self.text}')"


def normalize(text: str) -> str:
    """A loose spelling such as v1.02 in strict form: no v, no leading zeros, three numbers."""
    parts = [_without_leading_zeros(part) for part in text.removeprefix("v").split(".", 2)]
    if "-" in parts[-1] or "+" in parts[-1]:
        return ".".join(parts)
    return ".".join([*parts, "0", "0"][:3])


def _without_leading_zeros(part: str) -> str:
    if len(part) < 2:
        return part
    rest = part.lstrip("0")
    return rest if rest[:1].isdigit() else "0" + rest


def _is_number(digits: str) -> bool:
    return str(int(digits)) == digits and int(digits) <= _UINT64_MAX


Scalar = int | bool | str | Version
AttributeValue = Scalar | tuple[Scalar, ...]


@dataclass(eq=False)
class DeviceView:
    """Names are as in the slice, with or without a domain, and capacities in nano-units. Never changed once made."""

    driver: str
    attributes: Mapping[str, AttributeValue]
    capacity: Mapping[str, int]
    allow_multiple_allocations: bool
    not_spelled_whole: tuple[str, ...] = ()  # of the capacities

    @cached_property
    def fingerprint(self) -> str:
        """Equal only for views that no selector can tell apart."""
        capacity = dict(self.capacity), self.not_spelled_whole
        return repr((self.driver, dict(self.attributes), capacity, self.allow_multiple_allocations))
