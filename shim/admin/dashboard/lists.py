"""Nodes, pods and applications, a page at a time. The first two are there while the core is away."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from shim.admin import workloads
from shim.admin.dashboard.paging import PageRequest
from shim.admin.errors import Refusal
from shim.admin.queries import Queries, Record
from shim.admin.workloads import Filter
from shim.cache.cache import Cache
from shim.cache.records import Load, Task
from shim.cache.states import NodeState

_EPOCH = datetime.fromtimestamp(0, UTC)
_NO_DEVICES = {"total": 0, "states": {}, "items": []}


async def nodes(cache: Cache, queries: Queries, paging: PageRequest, state: str, name: str) -> Record:
    """`states` counts the nodes that match all but `state`. Removed nodes are listed only when asked for."""
    selector, removed = paging.selector, cache.history.ended["node"]
    found = {
        node.name: node.state
        for node in cache.nodes.by_name.values()
        if selector is None or selector.matches(node.facts.labels)
    }
    found |= {} if selector else dict.fromkeys(removed, NodeState.REMOVED.value)
    found = {each: value for each, value in found.items() if name in ("", each) and paging.text in each}
    states = Counter(found.values())
    listed = (each for each, value in found.items() if (value == state if state else value != NodeState.REMOVED))
    shown, place = paging.page_of(sorted(listed))
    items = [_removed_node(each, removed[each].as_json()) if each in removed else _node(cache, each) for each in shown]
    try:
        devices = dict(await queries.all("device-maps", tuple[str, Any], names=shown))
    except Refusal:
        devices = dict.fromkeys(shown)  # unknown, which is not the same as none
    return place | {
        "states": {each.value: states[each] for each in NodeState if states[each]},
        "items": [item | {"devices": devices.get(item["name"], _NO_DEVICES)} for item in items],
    }


async def pods(cache: Cache, queries: Queries, paging: PageRequest, among: Filter) -> Record:
    """Those that wait come first, and the oldest first."""
    found = await workloads.pods(cache, queries, replace(among, selector=paging.selector))
    found = [task for task in found if not paging.text or _pod_matches(task, paging.text)]
    found.sort(key=lambda task: (bool(task.node), task.pod.metadata.creation_timestamp or _EPOCH))
    shown, place = paging.page_of(found)
    return place | {"items": await workloads.pod_records(cache, queries, shown)}


async def applications(cache: Cache, queries: Queries, paging: PageRequest, among: Filter, state: str) -> Record:
    """The newest first. `states` counts those that match all but `state`."""
    found = [
        app
        async for apps in workloads.applications(cache, queries, replace(among, selector=paging.selector))
        for app in apps
        if paging.text in f"{app['id']}\n{app['user']}\n{app['queue']}".lower()
    ]
    listed = sorted((app for app in found if state in ("", app["state"])), key=lambda app: app["submitted"])
    shown, place = paging.page_of(listed[::-1])
    return place | {"states": Counter(app["state"] for app in found), "items": shown}


def _node(cache: Cache, name: str) -> Record:
    node, load = cache.nodes.by_name[name], cache.tasks.loads.by_node.get(name, Load())
    return {
        "name": name,
        "state": node.state,
        "note": node.not_ready,
        "capacity": node.facts.capacity,
        "used": Counter(load.used) + Counter(load.occupied),
        "labels": node.facts.labels,
    }


def _removed_node(name: str, step: dict[str, str]) -> Record:
    return {"name": name, "state": step["to"], "note": step["cause"], "capacity": {}, "used": {}, "labels": {}}


def _pod_matches(task: Task, text: str) -> bool:
    return text in f"{task.name}\n{workloads.application_of(task)}\n{workloads.reason_of(task)}".lower()
