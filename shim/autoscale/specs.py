"""`MIN:MAX:NAMESPACE.NAME`, the way a flag names a node group."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from shim.util.errors import UserError
from shim.util.text import natural_number, shorten

MAX_SIZE = 2**31 - 1
MAX_NAMESPACE_LENGTH = 63
MAX_NAME_LENGTH = 253

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


@dataclass(frozen=True)
class GroupSpec:
    min_size: int
    max_size: int
    namespace: str
    name: str

    @property
    def id(self) -> str:
        return f"{self.namespace}.{self.name}"

    def __str__(self) -> str:
        return f"{self.min_size}:{self.max_size}:{self.id}"


def parse_specs(texts: Iterable[str]) -> tuple[GroupSpec, ...]:
    """In the order given. Raises UserError."""
    specs: dict[str, GroupSpec] = {}
    for text in texts:
        try:
            spec = _parse(text)
            if spec.id in specs:
                raise ValueError(f"the group is already given as {specs[spec.id]}")
        except ValueError as error:
            raise UserError(f"--nodes {shorten(text, 80)!r}: {error}") from None
        specs[spec.id] = spec
    return tuple(specs.values())


def _parse(text: str) -> GroupSpec:
    parts = text.split(":")
    if len(parts) != 3:
        raise ValueError("the form is MIN:MAX:NAMESPACE.NAME, such as 0:10:default.pool-z1")
    min_size, max_size = _size("MIN", parts[0]), _size("MAX", parts[1])
    if min_size > max_size:
        raise ValueError(f"MIN ({min_size}) is above MAX ({max_size})")
    namespace, dot, name = parts[2].partition(".")
    if not dot:
        raise ValueError("the group needs its namespace, as in NAMESPACE.NAME")
    check_name("namespace", namespace, MAX_NAMESPACE_LENGTH)
    check_name("name", name)
    return GroupSpec(min_size, max_size, namespace, name)


def _size(what: str, text: str) -> int:
    size = natural_number(text)
    if size is None or size > MAX_SIZE:
        raise ValueError(f"{what} must be a whole number from 0 to {MAX_SIZE}")
    return size


def check_name(what: str, text: str, limit: int = MAX_NAME_LENGTH) -> None:
    """Raises ValueError unless it is a DNS name, as Kubernetes takes them."""
    if not text:
        raise ValueError(f"the {what} is empty")
    if len(text) > limit:
        raise ValueError(f"the {what} is longer than {limit} characters")
    if not all(_LABEL.fullmatch(label) for label in text.split(".")):
        raise ValueError(f"the {what} must be lower-case letters and digits, with any '-' or '.' between them")
