"""The state machines: their tables with live counts, and the history of each object."""

from collections import Counter
from http import HTTPStatus

from aiohttp import web

from shim.admin.errors import Refusal
from shim.admin.namespaces import scope
from shim.admin.queries import Queries
from shim.admin.replies import json_reply
from shim.cache.cache import Cache
from shim.cache.diagrams import final_states
from shim.cache.history import PASSING, NoHistory
from shim.cache.machines import Table
from shim.cache.states import TABLES


def routes(queries: Queries, cache: Cache) -> list[web.RouteDef]:
    async def history(request: web.Request) -> web.Response:
        kind, name, namespace = request.match_info["kind"], request.match_info["name"], scope(request)
        app = cache.tasks.apps.by_id.get(name) if kind == "app" else None
        is_own = app.key.namespace == namespace if app else kind in ("pod", "gang") and name.startswith(f"{namespace}/")
        if namespace and kind == "app" and not app:
            is_own = await queries.one("app-namespaces", object, name=name) == {"namespaces": [namespace]}
        try:
            if namespace and not is_own:
                raise NoHistory
            steps = cache.history.of(kind, name)
        except NoHistory as error:
            # Its suggestions come from every namespace.
            cause = f"there is no history of that {kind} in namespace {namespace}" if namespace else str(error)
            raise Refusal(HTTPStatus.NOT_FOUND, cause) from None
        return json_reply(request, {"items": [step.as_json() for step in steps]})

    async def machine(request: web.Request) -> web.Response:
        table = next(table for table in TABLES if table.kind == request.match_info["kind"])
        counts = _counts(table.kind, cache)
        if table.kind == "gang":
            counts.update(await queries.one("gang-states", dict[str, int]))
        return json_reply(request, _machine(table, counts, cache))

    return [
        web.get("/api/v1/history/{kind:node|pod|app|gang}/{name:.+}", history),
        web.get("/api/v1/fsm/{kind:node|task|application|gang}", machine),
    ]


def _machine(table: Table, counts: Counter[str], cache: Cache) -> dict[str, object]:
    final = final_states(table)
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
    """Objects that have ended count for as long as their history is kept. Only the core knows the other gangs."""
    ended = Counter(step.target for step in cache.history.ended[kind].values())
    if kind == "gang":
        return ended
    if kind == "node":
        return ended + Counter(node.state for node in cache.nodes.by_name.values())
    if kind == "application":
        return ended + Counter(app.state for app in cache.tasks.apps.by_id.values())
    return ended + Counter(task.state for task in cache.tasks.by_uid.values() if task.app)
