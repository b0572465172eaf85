"""The state machines: their tables with live counts, and the history of each object."""

from collections import Counter
from http import HTTPStatus

from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.replies import json_reply
from shim.cache.cache import Cache
from shim.cache.diagrams import final_states
from shim.cache.history import PASSING, NoHistory
from shim.cache.machines import Table
from shim.cache.states import TABLES


def routes(cache: Cache) -> list[web.RouteDef]:
    async def history(request: web.Request) -> web.Response:
        try:
            steps = cache.history.of(request.match_info["kind"], request.match_info["name"])
        except NoHistory as error:
            raise Refusal(HTTPStatus.NOT_FOUND, str(error)) from None
        return json_reply(request, {"items": [step.as_json() for step in steps]})

    async def machine(request: web.Request) -> web.Response:
        table = next(table for table in TABLES if table.kind == request.match_info["kind"])
        return json_reply(request, _machine(table, cache))

    return [
        web.get("/api/v1/history/{kind:node|pod|app}/{name:.+}", history),
        web.get("/api/v1/fsm/{kind:node|task|application}", machine),
    ]


def _machine(table: Table, cache: Cache) -> dict[str, object]:
    counts, final = _counts(table.kind, cache), final_states(table)
    stuck = Counter(each.state for each in cache.history.stuck() if each.kind == table.kind)
    states = [
        {
            "name": state,
            "count": counts[state],
            "stuck": stuck[state],
            "passing": state in PASSING[table.kind],
            "final": state in final,
        }
        for state in table.states
    ]
    transitions = [{"event": event, "from": source, "to": target} for event, source, target in table.edges()]
    return {"kind": table.kind, "states": states, "transitions": transitions}


def _counts(kind: str, cache: Cache) -> Counter[str]:
    if kind == "node":
        return Counter(node.state for node in cache.nodes.by_name.values())
    if kind == "application":
        return Counter(app.state for app in cache.tasks.apps.by_id.values())
    return Counter(task.state for task in cache.tasks.by_uid.values() if task.app)
