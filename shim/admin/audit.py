"""`POST /api/v1/audit`."""

from aiohttp import web

from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler


def routes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def audit(request: web.Request) -> web.Response:
        return json_reply(request, await scheduler.auditor.audit())

    return [web.post("/api/v1/audit", audit)]
