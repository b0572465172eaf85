"""The page at `/`, its files under `/ui/`, and its lists under `/api/v1/dashboard/`, which are no stable API."""

from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from shim.admin.dashboard import lists
from shim.admin.dashboard.paging import PageRequest
from shim.admin.dashboard.summary import summary
from shim.admin.errors import Refusal
from shim.admin.namespaces import scope
from shim.admin.queries import Queries
from shim.admin.replies import json_reply, reply
from shim.admin.sources import Scheduler
from shim.admin.workloads import Filter

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def routes(queries: Queries, scheduler: Scheduler) -> list[web.RouteDef]:
    cache = scheduler.dispatcher.cache
    static = {each.name: each for each in (files(__package__) / "static").iterdir()}

    async def file(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in static or not (content_type := _TYPES.get(PurePath(name).suffix)):
            raise Refusal(HTTPStatus.NOT_FOUND, "the dashboard has no such file")
        return reply(request, static[name].read_bytes(), f"{content_type}; charset=utf-8")

    async def top(request: web.Request) -> web.Response:
        return json_reply(request, await summary(queries, scheduler, scope(request)))

    async def nodes(request: web.Request) -> web.Response:
        state, name = request.query.get("state", ""), request.query.get("name", "")
        return json_reply(request, await lists.nodes(cache, queries, PageRequest.of(request), state, name))

    async def pods(request: web.Request) -> web.Response:
        among = Filter.of(request.query, scope(request))
        return json_reply(request, await lists.pods(cache, queries, PageRequest.of(request), among))

    async def apps(request: web.Request) -> web.Response:
        among, state = Filter.of(request.query, scope(request)), request.query.get("state", "")
        return json_reply(request, await lists.applications(cache, queries, PageRequest.of(request), among, state))

    return [
        web.get("/", file),
        web.get("/ui/{name}", file),
        web.get("/api/v1/dashboard/files/{name}", file),  # for `ykshim dashboard`
        web.get("/api/v1/dashboard/summary", top),
        web.get("/api/v1/dashboard/nodes", nodes),
        web.get("/api/v1/dashboard/pods", pods),
        web.get("/api/v1/dashboard/apps", apps),
    ]
