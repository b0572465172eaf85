"""`GET /api/v1/explain/KIND/NAME?namespace=NAMESPACE`."""

from aiohttp import web

from shim.admin import groups
from shim.admin.concurrency import ConcurrencyLimit
from shim.admin.explain import subjects
from shim.admin.explain.inquiry import Inquiry
from shim.admin.namespaces import scope
from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler


def routes(queries: Queries, scheduler: Scheduler, limit: ConcurrencyLimit) -> list[web.RouteDef]:
    async def query(name: str, arguments: Record) -> Record:
        return await queries.one(name, Record, **arguments)

    async def explain(request: web.Request) -> web.Response:
        kind, name = request.match_info["kind"], request.match_info["name"]
        namespace = scope(request) or request.query.get("namespace", "")
        inquiry = Inquiry(scheduler.dispatcher.cache, query, namespace, confined=bool(scope(request)))
        with limit.enter():
            record = await subjects.explain(inquiry, kind, name)
        return json_reply(request, record | groups.explanation(scheduler, record))

    return [web.get("/api/v1/explain/{kind}/{name:.+}", explain)]
