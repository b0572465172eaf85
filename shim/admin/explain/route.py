"""`GET /api/v1/explain/KIND/NAME?namespace=NAMESPACE`."""

from http import HTTPStatus

from aiohttp import web

from shim.admin import groups
from shim.admin.errors import Refusal
from shim.admin.explain.inquiry import Inquiry, Record, Unanswered, Unknown
from shim.admin.explain.subjects import KINDS, inquire
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.admin.turnstile import Turnstile


def routes(queries: Queries, scheduler: Scheduler, turnstile: Turnstile) -> list[web.RouteDef]:
    cache = scheduler.dispatcher.cache

    async def explain(request: web.Request) -> web.Response:
        kind, name = request.match_info["kind"], request.match_info["name"]
        if kind not in KINDS:
            raise Refusal(HTTPStatus.NOT_FOUND, f"the kind must be one of {', '.join(KINDS)}")
        with turnstile.enter():
            inquiry = inquire(cache, kind, name, request.query.get("namespace") or "default")
            record = await _conduct(inquiry, queries)
        return json_reply(request, record | groups.explanation(scheduler, record))

    return [web.get("/api/v1/explain/{kind}/{name:.+}", explain)]


async def _conduct(inquiry: Inquiry, queries: Queries) -> Record:
    status: int = HTTPStatus.NOT_FOUND
    try:
        query = next(inquiry)
        while True:
            try:
                answer = await queries.one(query.name, Record, **query.arguments)
            except Refusal as refusal:
                status = refusal.status
                query = inquiry.throw(Unanswered(refusal))
            else:
                query = inquiry.send(answer)
    except StopIteration as end:
        record: Record = end.value
        return record
    except (Unknown, Unanswered) as error:
        raise Refusal(status, str(error)) from None
