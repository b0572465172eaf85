"""Which part of a long list a request wants."""

import re
from http import HTTPStatus
from typing import NamedTuple, Self, TypeVar

from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.workloads import selector_of
from shim.model.selectors import LabelSelector

T = TypeVar("T")

PAGE_SIZE = 50


class PageRequest(NamedTuple):
    page: int
    text: str  # in lower case
    selector: LabelSelector | None
    mistake: str  # in a selector that is still being typed

    @classmethod
    def of(cls, request: web.Request) -> Self:
        try:
            page = int(request.query.get("page", "1"))
        except ValueError:
            raise Refusal(HTTPStatus.BAD_REQUEST, "the page must be a whole number") from None
        text = request.query.get("q", "").strip()
        if not re.search(r"=|^!|\s(not)?in\s*\(", text):
            return cls(page, text.lower(), None, "")
        try:
            return cls(page, "", selector_of(text), "")
        except Refusal as error:
            return cls(page, "", None, str(error))

    def page_of(self, matches: list[T]) -> tuple[list[T], dict[str, object]]:
        """The page, and where it lies. Lists shrink while they are read, so a page past the end gives the last."""
        matches = [] if self.mistake else matches
        pages = max(1, -(-len(matches) // PAGE_SIZE))
        page = min(max(1, self.page), pages)
        place = {"page": page, "pageSize": PAGE_SIZE, "total": len(matches), "mistake": self.mistake}
        return matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], place
