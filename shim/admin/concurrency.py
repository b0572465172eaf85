"""Keeps costly questions from crowding out scheduling."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from shim.admin.errors import Refusal

MAX_AT_ONCE = 4


class ConcurrencyLimit:
    def __init__(self) -> None:
        self._inside = 0

    @contextmanager
    def enter(self) -> Iterator[None]:
        if self._inside == MAX_AT_ONCE:
            message = f"{MAX_AT_ONCE} explanations or plans are under way already; try again in a moment"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message)
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
