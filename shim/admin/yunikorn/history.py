"""The numbers of running applications and pods over the last day."""

import asyncio
import time
from collections import deque

import msgspec
from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.queries import Queries
from shim.admin.replies import json_reply

SAMPLE_SECONDS = 60.0
RETRY_SECONDS = 2.0
SAMPLES = 1440


class _Totals(msgspec.Struct):
    applications: int
    containers: int


class TotalsHistory:
    """It is kept on this side, so that it outlasts the core."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._samples: deque[tuple[int, _Totals]] = deque(maxlen=SAMPLES)

    def routes(self) -> list[web.RouteDef]:
        async def apps(request: web.Request) -> web.Response:
            return json_reply(request, self.apps())

        async def containers(request: web.Request) -> web.Response:
            return json_reply(request, self.containers())

        return [web.get("/ws/v1/history/apps", apps), web.get("/ws/v1/history/containers", containers)]

    def apps(self) -> list[dict[str, object]]:
        return [{"timestamp": at, "totalApplications": str(totals.applications)} for at, totals in self._samples]

    def containers(self) -> list[dict[str, object]]:
        return [{"timestamp": at, "totalContainers": str(totals.containers)} for at, totals in self._samples]

    async def record(self) -> None:
        while True:
            try:
                self._samples.append((time.time_ns(), await self._queries.one("totals", _Totals)))
            except Refusal:
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await asyncio.sleep(SAMPLE_SECONDS)
