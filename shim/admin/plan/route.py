"""`POST /api/v1/plan`."""

from http import HTTPStatus
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from shim.admin.concurrency import ConcurrencyLimit
from shim.admin.errors import Refusal
from shim.admin.namespaces import needs_cluster, scope
from shim.admin.queries import Queries, Record
from shim.admin.replies import json_reply
from shim.cache.cache import Cache
from shim.kube.client import KubeClient
from shim.model.plans import MAX_REQUEST_BYTES
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.admin.plan.planning import Planning, PlanRequest


def routes(queries: Queries, cache: Cache, client: KubeClient, limit: ConcurrencyLimit) -> list[web.RouteDef]:
    async def plan(request: web.Request) -> web.Response:
        body = await request.clone(client_max_size=MAX_REQUEST_BYTES + 1).read()
        with limit.enter():
            planning = await _planning(cache, client, body, scope(request))
            found = await queries.one(planning.query.name, Record, **planning.query.arguments)
        return json_reply(request, planning.answer(found))

    return [web.post("/api/v1/plan", plan)]


async def _planning(cache: Cache, client: KubeClient, body: bytes, namespace: str) -> "Planning":
    from shim.admin.plan.planning import Planning, PlanRequest  # so that start-up does not wait for it

    try:
        request = msgspec.json.decode(body, type=PlanRequest)
        return await Planning.begin(cache, client, _confined(request, namespace) if namespace else request)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the request cannot be read: {error}") from None
    except RecursionError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "the request is nested too deeply") from None
    except UserError as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None


def _confined(request: "PlanRequest", namespace: str) -> "PlanRequest":
    request = msgspec.structs.replace(request, namespace=namespace)
    if request.drain or request.consolidate or request.queues is not None:
        raise needs_cluster("planning a drain, a consolidation or a queue configuration")
    if any(each.namespace not in ("", namespace) for each in request.manifests()):
        raise needs_cluster("planning work in another namespace")
    return request
