"""Who leads, for probes, scripts and people."""

from aiohttp import web

from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler

ROLE_HEADER = "X-Ykshim-Role"


def role(scheduler: Scheduler) -> str:
    election = scheduler.election
    return "leader" if election is None or election.elected.is_set() else "standby"


def when_ready(scheduler: Scheduler) -> str:
    election = scheduler.election
    return f"ok: {role(scheduler)}; the leader is {election.leader or 'not yet elected'}" if election else "ok"


def routes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def leader(request: web.Request) -> web.Response:
        election = scheduler.election
        identity, holder = (election.identity, election.leader) if election else ("", "")
        return json_reply(request, {"role": role(scheduler), "identity": identity, "leader": holder})

    return [web.get("/api/v1/leader", leader)]


def mark_replies(app: web.Application, scheduler: Scheduler) -> None:
    async def mark(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.setdefault(ROLE_HEADER, role(scheduler))  # a forwarded reply has the leader's

    app.on_response_prepare.append(mark)
