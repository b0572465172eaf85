"""Nodes and waiting pods, a page at a time. They come from the cache, so they are there while the core is away."""

from collections import Counter
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

from shim.admin.dashboard.paging import Wanted
from shim.admin.errors import Refusal
from shim.admin.queries import Queries
from shim.cache.cache import Cache
from shim.cache.loads import Load
from shim.cache.nodes import NodeRecord
from shim.cache.records import Task
from shim.cache.states import NodeState

Record = dict[str, Any]

_EPOCH = datetime.fromtimestamp(0, UTC)


def counts(cache: Cache) -> Record:
    return {"nodes": len(cache.nodes.by_name), "waitingPods": len(_waiting(cache))}


async def nodes(cache: Cache, queries: Queries, wanted: Wanted, state: str, name: str) -> Record:
    """`states` counts the nodes that match all but `state`."""
    found = [
        node
        for node in cache.nodes.by_name.values()
        if name in ("", node.name) and (not wanted.text or _node_matches(node, wanted.text))
    ]
    states = Counter(node.state for node in found)
    shown, place = wanted.cut(sorted((node for node in found if state in ("", node.state)), key=attrgetter("name")))
    devices = await _from_core(queries, "device-maps", [node.name for node in shown])
    return place | {
        "states": {each.value: states[each] for each in NodeState if states[each]},
        "items": [_node(node, cache.tasks.loads.by_node.get(node.name, Load()), devices) for node in shown],
    }


async def waiting_pods(cache: Cache, queries: Queries, wanted: Wanted) -> Record:
    """The oldest first."""
    found = [task for task in _waiting(cache) if not wanted.text or _pod_matches(task, wanted.text)]
    shown, place = wanted.cut(sorted(found, key=lambda task: task.pod.metadata.creation_timestamp or _EPOCH))
    queues = await _from_core(queries, "app-queues", [_application(task) for task in shown])
    return place | {"items": [_pod(task, queues) for task in shown]}


async def _from_core(queries: Queries, view: str, names: list[str]) -> Record:
    try:
        return dict(await queries.all(view, tuple[str, Any], names=names))
    except Refusal:
        return {}


def _node_matches(node: NodeRecord, text: str) -> bool:
    if "=" not in text:
        return text in node.name
    return any(text in f"{key}={value}".lower() for key, value in node.facts.labels.items())


def _node(node: NodeRecord, load: Load, devices: Record) -> Record:
    return {
        "name": node.name,
        "state": node.state,
        "capacity": node.facts.capacity,
        "used": Counter(load.used) + Counter(load.occupied),
        "labels": node.facts.labels,
        "devices": devices.get(node.name, {"total": 0, "free": 0, "items": []}),
    }


def _waiting(cache: Cache) -> list[Task]:
    return [task for task in cache.tasks.by_key.values() if not task.node and not task.facts.terminating]


def _pod_matches(task: Task, text: str) -> bool:
    return text in f"{task.name}\n{_application(task)}\n{_reason(task)}".lower()


def _pod(task: Task, queues: Record) -> Record:
    return {
        "name": task.name,
        "application": _application(task),
        "queue": queues.get(_application(task), ""),
        "created": task.pod.metadata.creation_timestamp,
        "requests": task.facts.size,
        "claims": len(task.facts.claims),
        "reason": _reason(task),
    }


def _application(task: Task) -> str:
    return task.app.name if task.app else ""


def _reason(task: Task) -> str:
    if task.pod.spec.scheduling_gates:
        return "held by its scheduling gates"
    return task.refusal.message if task.refusal else "in line to be tried"
