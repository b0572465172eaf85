"""`/api/v1/usage`."""

import time
from http import HTTPStatus

import msgspec
from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.namespaces import needs_cluster, scope
from shim.admin.replies import json_reply
from shim.admin.sources import Scheduler
from shim.model.times import parse_moment
from shim.model.usage import Question


def routes(scheduler: Scheduler) -> list[web.RouteDef]:
    async def usage(request: web.Request) -> web.Response:
        given: dict[str, object] = {"since": "7d", **request.query}
        if (own := scope(request)) and given.setdefault("namespace", own) != own:
            raise needs_cluster("another namespace's usage")
        try:
            given |= {key: parse_moment(str(given[key]), time.time()) for key in ("since", "until") if key in given}
            question = msgspec.convert(given, Question, strict=False)
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
        if question.until and question.until <= question.since:
            raise Refusal(HTTPStatus.BAD_REQUEST, "until must be later than since")
        return json_reply(request, await scheduler.accountant.report(question))

    return [web.get("/api/v1/usage", usage)]
