"""Which part of a long list a request wants."""

from http import HTTPStatus
from typing import NamedTuple, Self, TypeVar

from aiohttp import web

from shim.admin.errors import Refusal

T = TypeVar("T")

PAGE_SIZE = 50


class Wanted(NamedTuple):
    page: int
    text: str

    @classmethod
    def by(cls, request: web.Request) -> Self:
        try:
            page = int(request.query.get("page", "1"))
        except ValueError:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the page must be a whole number") from None
        return cls(page, request.query.get("q", "").strip().lower())

    def cut(self, matches: list[T]) -> tuple[list[T], dict[str, int]]:
        """The page, and where it lies. Lists shrink while they are read, so a page past the end gives the last."""
        pages = max(1, -(-len(matches) // PAGE_SIZE))
        page = min(max(1, self.page), pages)
        place = {"page": page, "pageSize": PAGE_SIZE, "total": len(matches)}
        return matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], place
