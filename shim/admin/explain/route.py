"""`GET /api/v1/explain/KIND/NAME?namespace=NAMESPACE`."""

from http import HTTPStatus

from aiohttp import web

from shim.admin import groups
from shim.admin.concurrency import ConcurrencyLimit
from shim.admin.errors import Refusal
from shim.admin.explain import subjects
from shim.admin.explain.inquiry import Inquiry, Record, Unanswered, Unknown
from shim.admin.namespaces import scope
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler


def routes(queries: Queries, scheduler: Scheduler, limit: ConcurrencyLimit) -> list[web.RouteDef]:
    async def ask(name: str, arguments: Record) -> Record:
        try:
            return await queries.one(name, Record, **arguments)
        except Refusal as refusal:
            raise Unanswered(refusal) from refusal

    async def explain(request: web.Request) -> web.Response:
        kind, name = request.match_info["kind"], request.match_info["name"]
        namespace = scope(request) or request.query.get("namespace", "")
        inquiry = Inquiry(scheduler.dispatcher.cache, ask, namespace, confined=bool(scope(request)))
        try:
            with limit.enter():
                record = await subjects.explain(inquiry, kind, name)
        except Unknown as error:
            raise Refusal(HTTPStatus.NOT_FOUND, str(error)) from None
        except Unanswered as error:
            raise error.__cause__ or error from None
        return json_reply(request, record | groups.explanation(scheduler, record))

    return [web.get("/api/v1/explain/{kind}/{name:.+}", explain)]
