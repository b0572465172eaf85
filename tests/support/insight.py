"""Explanations and plans of a rig, and a fingerprint of all that they must leave alone."""

import json
from collections import deque

import msgspec

from shim.admin.plan.planning import Planning, PlanRequest
from shim.admin.plan.policies import Policies
from shim.core.views.registry import query
from shim.journal import questions
from tests.support.views import decoded, view


def explain(rig, subject):
    return questions.explain(rig.cache, rig.core, *subject.split("/", 1), "default")


def plan(rig, *objects, **request):
    planning = Planning(rig.cache, PlanRequest(json.loads(json.dumps(objects)), **request), Policies())
    (found,) = decoded(query(rig.core, *planning.query))
    return planning.answer(found)


def fingerprint(rig):
    """Every object that the partition's records reach. The plugins count by their answers, as they keep caches."""
    partition = rig.core.partition
    skipped = ("lowest_priority", "latest_start", "nodes", "document")
    seen = {id(getattr(partition, name)) for name in skipped}
    state = _flatten([partition, rig.core.cycle.gangs, *partition.nodes.by_name.values()], seen)
    store = partition.framework.devices.store
    devices = [(each["state"], sorted(map(json.dumps, each["holders"]))) for each in view(rig, "devices")]
    return state, partition.nodes.fullness.tolist(), sorted(store.claims), sorted(store.asks), devices


def _flatten(roots, seen):
    state, todo = {}, list(roots)

    def plain(value):
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict):
            return {plain(key): plain(item) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            return frozenset(map(plain, value))
        if isinstance(value, msgspec.Struct) or hasattr(value, "SerializeToString"):
            return id(value)
        if isinstance(value, list | tuple | deque):
            return tuple(_hashable(plain(item)) for item in value)
        if type(value).__module__.startswith(("shim.core.plugins", "shim.cel")):
            return id(value)
        if type(value).__module__.startswith("shim."):
            todo.append(value)
            return id(value)
        return value

    while todo:
        if id(current := todo.pop()) not in seen:
            seen.add(id(current))
            names = getattr(current, "__slots__", None) or vars(current)
            state[id(current), type(current).__name__] = {name: plain(getattr(current, name)) for name in names}
    return state


def _hashable(value):
    return frozenset((key, _hashable(item)) for key, item in value.items()) if isinstance(value, dict) else value
