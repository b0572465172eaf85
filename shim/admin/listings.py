"""The listings under `/api/v1`. Each is an object with `items`, so that it can gain fields."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from shim.admin.errors import Handler, Refusal
from shim.admin.queries import Batches, Queries
from shim.admin.replies import array, streamed_reply
from shim.cache.cache import Cache
from shim.cache.loads import Load
from shim.cache.nodes import NodeRecord

NODES_PER_BATCH = 200


class _NodeDevices(msgspec.Struct):
    node: str = ""
    capacity: dict[str, int] = {}
    allocated: dict[str, int] = {}


def routes(queries: Queries, cache: Cache) -> list[web.RouteDef]:
    def listing(name: str, texts: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            given = request.query
            arguments: dict[str, object] = {key: given[key] for key in texts if key in given}
            arguments |= {key: given[key] != "false" for key in flags if key in given}
            return await _items(request, queries.batches(name, **arguments))

        return handle

    async def nodes(request: web.Request) -> web.StreamResponse:
        return await _items(request, _nodes(queries, cache))

    return [
        web.get("/api/v1/queues", listing("queues")),
        web.get("/api/v1/apps", listing("apps", texts=("queue",), flags=("ended",))),
        web.get("/api/v1/devices", listing("devices", texts=("node",))),
        web.get("/api/v1/pools", listing("pools")),
        web.get("/api/v1/nodes", nodes),
    ]


async def _items(request: web.Request, batches: Batches) -> web.StreamResponse:
    return await streamed_reply(request, array(batches, b'{"items":', b"}"))


async def _nodes(queries: Queries, cache: Cache) -> Batches:
    """Only the devices come from the core, so the rest is there to see while it is away."""
    devices = {}
    with suppress(Refusal):
        devices = {entry.node: entry for entry in await queries.all("node-devices", _NodeDevices)}
    records = [record for _, record in sorted(cache.nodes.by_name.items())]
    loads, idle, bare = cache.tasks.loads.by_node, Load(), _NodeDevices()
    for start in range(0, len(records), NODES_PER_BATCH):
        batch = records[start : start + NODES_PER_BATCH]
        yield [_node(record, loads.get(record.name, idle), devices.get(record.name, bare)) for record in batch]
        await asyncio.sleep(0)


def _node(record: NodeRecord, load: Load, devices: _NodeDevices) -> bytes:
    facts = record.facts
    return msgspec.json.encode(
        {
            "name": record.name,
            "state": record.state,
            "cordoned": facts.cordoned,
            "ready": facts.ready == "True",
            "capacity": {**facts.capacity, **devices.capacity},
            "used": load.used | devices.allocated,
            "occupied": load.occupied,
            "labels": facts.labels,
            "taints": [str(taint) for taint in facts.taints],
        }
    )
