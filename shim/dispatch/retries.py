"""Rides out a short failure of the API server, so that it does not cost a decision."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from itertools import count

from shim.kube.errors import ApiError, KubeError
from shim.util.backoff import Backoff

ATTEMPTS = 4
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0


async def persist(request: Callable[[], Awaitable[bytes]], *expected: HTTPStatus) -> bytes | None:
    """The reply to a request that is safe to repeat, or None if it is refused with an `expected` status."""
    backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
    attempts = count(1)
    while True:
        try:
            return await request()
        except KubeError as error:
            if isinstance(error, ApiError) and error.status in expected:
                return None
            if not error.transient or next(attempts) == ATTEMPTS or error.pause > LONGEST_PAUSE:
                raise
            await asyncio.sleep(error.pause + backoff.next())
