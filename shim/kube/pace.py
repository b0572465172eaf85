"""A limit on the rate of requests."""

import asyncio
import time


class Pace:
    def __init__(self, per_second: int, burst: int) -> None:
        self._interval, self._credit = 1 / per_second, (burst - 1) / per_second
        self._next_turn = float("-inf")

    async def turn(self) -> None:
        now = time.monotonic()
        self._next_turn = max(self._next_turn + self._interval, now - self._credit)
        if self._next_turn > now:
            await asyncio.sleep(self._next_turn - now)
