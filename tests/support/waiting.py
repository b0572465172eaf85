"""Waiting for an outcome without blocking the event loop."""

import asyncio

POLLS = 6000
POLL_SECONDS = 0.01


async def until(predicate):
    """Counts polls rather than seconds, so that a test may move the clock meanwhile."""
    __tracebackhide__ = True
    for _ in range(POLLS):
        if predicate():
            return
        await asyncio.sleep(POLL_SECONDS)
    raise AssertionError("the condition never came true")
