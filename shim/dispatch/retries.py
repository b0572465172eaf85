"""Rides out a short failure of the API server, so that it does not cost a decision."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt, wait_random_exponential

from shim.kube.errors import ApiError, KubeError

ATTEMPTS = 4
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5.0


async def persist(request: Callable[[], Awaitable[bytes]], *expected: HTTPStatus) -> bytes | None:
    """The reply to a request that is safe to repeat, or None if it is refused with an `expected` status."""
    try:
        try:
            return await request()
        except KubeError as failure:
            return await _repeat(request, failure)
    except ApiError as error:
        if error.status in expected:
            return None
        raise


def retrying() -> AsyncRetrying:
    """Repeats a call for as long as it fails with a transient KubeError."""
    transient = retry_if_exception(lambda error: isinstance(error, KubeError) and error.transient)
    backoff = wait_random_exponential(FIRST_PAUSE, LONGEST_PAUSE, min=FIRST_PAUSE / 2)
    return AsyncRetrying(retry=transient, wait=lambda state: _retry_after(state) + backoff(state), reraise=True)


async def _repeat(request: Callable[[], Awaitable[bytes]], first_failure: KubeError) -> bytes:
    """Only a request that has failed pays for tenacity, which costs a third as much as the request."""
    async for attempt in retrying().copy(stop=stop_after_attempt(ATTEMPTS), retry=retry_if_exception(_passes_soon)):
        with attempt:
            if attempt.retry_state.attempt_number == 1:
                raise first_failure
            reply = await request()
    return reply


def _passes_soon(error: BaseException) -> bool:
    return isinstance(error, KubeError) and error.transient and error.pause <= LONGEST_PAUSE


def _retry_after(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.pause if isinstance(error, KubeError) else 0.0
