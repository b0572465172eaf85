"""The routes that pass one of the core's views on as it is."""

from collections.abc import Callable

import msgspec
from aiohttp import web

from shim.admin.errors import Handler
from shim.admin.queries import Queries
from shim.admin.replies import array, reply, streamed_reply

Arguments = Callable[[web.Request], dict[str, object]]

_PARTITION = "/ws/v1/partition/{partition}"


def routes(queries: Queries) -> list[web.RouteDef]:
    def many(view: str, arguments: Arguments = _path) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            return await streamed_reply(request, array(queries.batches(f"yunikorn.{view}", **arguments(request))))

        return handle

    def one(view: str, arguments: Arguments = _path) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            record = await queries.one(f"yunikorn.{view}", msgspec.Raw, **arguments(request))
            return reply(request, bytes(record) + b"\n")

        return handle

    return [
        web.get("/ws/v1/clusters", many("clusters")),
        web.get("/ws/v1/partitions", many("partitions")),
        web.get("/ws/v1/scheduler/node-utilizations", many("utilizations")),
        web.get(_PARTITION + "/placementrules", many("rules")),
        web.get(_PARTITION + "/queues", one("queue")),
        web.get(_PARTITION + "/queue/{queue}", one("queue", _with_subtree)),
        web.get(_PARTITION + "/nodes", many("nodes")),
        web.get(_PARTITION + "/node/{node}", one("node")),
        web.get(_PARTITION + "/applications/{state}", many("applications", _with_status)),
        web.get(_PARTITION + "/application/{application}", one("application")),
        web.get(_PARTITION + "/queue/{queue}/applications", many("applications")),
        web.get(_PARTITION + "/queue/{queue}/applications/{state}", many("applications", _with_status)),
        web.get(_PARTITION + "/queue/{queue}/application/{application}", one("application")),
        web.get(_PARTITION + "/usage/users", many("users", _in_any_partition)),
        web.get(_PARTITION + "/usage/user/{user}", one("users", _in_any_partition)),
        web.get(_PARTITION + "/usage/groups", many("groups", _in_any_partition)),
        web.get(_PARTITION + "/usage/group/{group}", one("groups", _in_any_partition)),
    ]


def _path(request: web.Request) -> dict[str, object]:
    return dict(request.match_info)


def _with_subtree(request: web.Request) -> dict[str, object]:
    return _path(request) | {"subtree": "subtree" in request.query}


def _with_status(request: web.Request) -> dict[str, object]:
    return _path(request) | {"status": request.query.get("status", "")}


def _in_any_partition(request: web.Request) -> dict[str, object]:
    """YuniKorn keeps usage across partitions, and ignores the one in the path."""
    return {key: value for key, value in request.match_info.items() if key != "partition"}
