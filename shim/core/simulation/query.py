"""What a query gives, and how it fails. It is a generator, and the core may go on at every `yield`."""

from collections.abc import Generator, Iterator
from typing import TypeVar

T = TypeVar("T")

Record = dict[str, object]
Records = Iterator[object]
# Part of a query: `value = yield from work`.
Work = Generator[None, None, T]


class NotFound(Exception):
    pass


class Invalid(Exception):
    pass
