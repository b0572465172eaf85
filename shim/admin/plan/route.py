"""`POST /api/v1/plan`."""

from http import HTTPStatus
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.explain.inquiry import Record, Unknown
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.admin.turnstile import Turnstile
from shim.cache.cache import Cache
from shim.model.plans import MAX_REQUEST_BYTES
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.admin.plan.planning import Planning


def routes(queries: Queries, cache: Cache, turnstile: Turnstile) -> list[web.RouteDef]:
    async def plan(request: web.Request) -> web.Response:
        body = await request.clone(client_max_size=MAX_REQUEST_BYTES + 1).read()
        with turnstile.enter():
            planning = _planning(cache, body)
            found = await queries.one(planning.query.name, Record, **planning.query.arguments)
        return json_reply(request, planning.answer(found))

    return [web.post("/api/v1/plan", plan)]


def _planning(cache: Cache, body: bytes) -> "Planning":
    from shim.admin.plan.planning import Planning, PlanRequest  # so that start-up does not wait for it

    try:
        return Planning(cache, msgspec.json.decode(body, type=PlanRequest))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the request cannot be read: {error}") from None
    except RecursionError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the request is nested too deeply") from None
    except UserError as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
    except Unknown as error:
        raise Refusal(HTTPStatus.NOT_FOUND, str(error)) from None
