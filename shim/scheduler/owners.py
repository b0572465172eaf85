"""A pod waits for its Job, which may make it part of a gang. Only the API server can say that there is none."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from shim.cache import inputs
from shim.cache.cache import Cache


async def look_for_owners(cache: Cache, catch_ups: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """An owner is older than its pods, so once the watches have caught up, one that has not come is gone."""
    if uids := cache.tasks.gangs.overdue_pods():
        await asyncio.gather(*(catch_up() for catch_up in catch_ups))
        cache.apply(inputs.OwnersMissing(uids))
