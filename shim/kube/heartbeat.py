"""Notices that the API server is away or no longer accepts us. An open watch is never authorised again."""

import asyncio
import time
from http import HTTPStatus

from shim.kube import kinds
from shim.kube.client import KubeClient
from shim.kube.errors import KubeError

PERIOD_SECONDS = 5.0
RETRY_SECONDS = 1.0
DEADLINE_SECONDS = 5.0
FAILURES_IN_A_ROW = 2


class Heartbeat:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._answered_at, self._failures, self._cause = time.monotonic(), 0, ""

    @property
    def trouble(self) -> str:
        if self._failures < FAILURES_IN_A_ROW:
            return ""
        seconds = time.monotonic() - self._answered_at
        return f"the API server has been away or refusing us for {seconds:.0f} s: {self._cause}"

    async def run(self) -> None:
        self._answered_at = time.monotonic()
        while True:
            await asyncio.sleep(RETRY_SECONDS if self._failures else PERIOD_SECONDS)
            self._cause = await self._ask()
            if self._cause:
                self._failures += 1
            else:
                self._answered_at, self._failures = time.monotonic(), 0

    async def _ask(self) -> str:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                await self._client.get(f"{kinds.PRIORITY_CLASS.path()}?limit=1")
        except TimeoutError:
            return "it does not answer"
        except KubeError as error:
            return "" if error.status == HTTPStatus.TOO_MANY_REQUESTS else str(error)
        return ""
