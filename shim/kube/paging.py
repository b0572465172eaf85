"""A list as a row of pages, each fetched while the one before is being read."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from shim.kube.framing import split_list

PAGE_SIZE = 500
# The server walks all that is left of a list for each page, so later pages grow, as far as these limits allow.
MAX_GROWTH, PAGE_BYTES = 10, 16 << 20


class UnknownFieldError(Exception):
    """A waiting pod has a field of which protobuf gives only the number. Its name is in the pod's JSON."""


class Page(NamedTuple):
    version: str
    next_page: str
    items: Sequence[Any]
    reply_bytes: int
    decode: Callable[[bytes], Any] | None = None  # for items that are not JSON


def json_page(reply: bytes) -> Page:
    metadata, items = split_list(reply)
    return Page(metadata.resource_version, metadata.next_page, items, len(reply))


def pod_page(reply: bytes) -> Page:
    """A proxy may answer in JSON though protobuf was asked for."""
    from shim.kube import pod_protobuf, protobuf  # Setting them up takes time that only a long list repays.

    if not reply.startswith(protobuf.MAGIC):
        return json_page(reply)
    metadata, items = protobuf.split_list(reply)
    return Page(metadata.resource_version, metadata.next_page, items, len(reply), pod_protobuf.read_pod)


async def pages(fetch: Callable[[dict[str, str]], Coroutine[None, None, Page]]) -> AsyncGenerator[Page]:
    """At least one. `fetch` gets the query of each."""
    page = await fetch({"limit": str(PAGE_SIZE)})
    while page.next_page:
        following = asyncio.create_task(fetch({"limit": str(_next_size(page)), "continue": page.next_page}))
        try:
            yield page
            page = await following
        finally:
            following.cancel()
    yield page


def _next_size(page: Page) -> int:
    fitting = len(page.items) * PAGE_BYTES // page.reply_bytes
    return max(PAGE_SIZE, min(MAX_GROWTH * PAGE_SIZE, fitting))
