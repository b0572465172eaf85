"""Explanations of an application, a node, a claim and a queue."""

from collections import Counter
from itertools import islice

from shim.config.problems import quote, suggestion
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.devices.claims import Claim
from shim.core.plugins.devices.reports import device_state, devices_at
from shim.core.queueing.classes import EquivalenceClass
from shim.core.queueing.fair_shares import shares, turns
from shim.core.queueing.order import ask_rank
from shim.core.simulation.explain import records
from shim.core.simulation.explain.records import MAX_LISTED
from shim.core.simulation.query import NotFound, Record, Records, Work
from shim.core.simulation.start_times import expected_start
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.nodes import Node
from shim.core.state.pod_groups import Gang
from shim.core.state.queues import Queue
from shim.core.state.reservations import used

MAX_CLASSES_TRIED = 100  # on one node


def application(core: Core, name: str) -> Records:
    partition = core.partition
    app = partition.apps.active.get(name)
    if app is None:
        raise NotFound(f"the core has no application {quote(name)}")
    classes = [eclass for eclass in partition.backlog.classes.values() if app in eclass.asks]
    obstacles = (each.obstacle for each in classes if each.unschedulable and each.obstacle and each.obstacle.blocker)
    first = min((eclass.asks[app].first() for eclass in classes), key=ask_rank, default=None)
    record = {
        "queue": {"path": app.queue.path, "user": app.user},
        "quotas": records.quotas(app.accounts, next(obstacles, None)),
        "used": used(app.allocated, app.reserved),
        "reserved": dict(app.reserved),
        "reservation": first and records.reservation(partition.reservations.of(first)),
        "gang": records.gang(next(iter(app.gangs.values()), None)),
        "gangs": list(map(records.gang, app.gangs.values())),
        "reasons": records.reasons((eclass, *records.pods_in(eclass, app)) for eclass in classes),
    }
    yield record | {"start": (yield from expected_start(partition, first)) if first else None}


def queue(core: Core, name: str) -> Records:
    partition = core.partition
    paths = partition.queues.by_path
    found = paths.get(name.lower()) or paths.get(f"root.{name.lower()}")
    ends = [queue for path, queue in paths.items() if path.endswith(f".{name.lower()}")]
    found = found or (ends[0] if len(ends) == 1 else None)
    if found is None:
        hint = suggestion(name if name.startswith("root.") else f"root.{name}", paths)
        raise NotFound(f"there is no queue {quote(name)}{hint}")
    classes = [eclass for eclass in partition.backlog.classes.values() if eclass.size and found in eclass.queue.lineage]
    yield {
        "name": found.path,
        "state": "Draining" if found.draining else "Active",
        "used": used(found.account.allocated, found.reserved),
        "reserved": dict(found.reserved),
        "guaranteed": dict(found.guaranteed),
        "fairShare": fair_share_records(partition).get(found),
        "quotas": records.quotas(above.account for above in found.lineage),
        "reasons": records.reasons((eclass, *_pods_in(eclass)) for eclass in classes),
    }


def fair_share_records(partition: Partition) -> dict[Queue, Record]:
    """Of each queue below root that has had work."""
    root, usage = partition.queues.root, partition.recent_usage
    in_line, found = turns(root, partition.backlog, usage), {}
    for each, own in shares(root, usage, partition.capacity()).items():
        is_next, reason = in_line.get(each, (False, "has no waiting pods"))
        if each.parent:
            found[each] = {
                "share": round(own.fair, 4),
                "recentUsage": round(own.recent, 4),
                "resource": own.resource,
                "halflifeSeconds": usage.halflife(each.parent),
                "next": is_next,
                "reason": reason,
            }
    return found


def claim(core: Core, name: str) -> Records:
    known = core.partition.framework.devices.store.claims.get(name)
    if known is None:
        raise NotFound(f"the core has no claim {quote(name)}")
    waiting = [ask for ask in known.users.values() if not (ask.node or ask.reservation)]
    yield {
        "allocated": records.allocated_devices(known.held),
        "assumed": known.assumed,
        "pods": [{"name": repr(ask), "node": str(ask.node)} for ask in known.placed if not ask.reservation],
        "waiting": [ask.key for ask in waiting[:1]],
    }


def node(core: Core, name: str) -> Records:
    partition = core.partition
    found = partition.nodes.by_name.get(name)
    if found is None:
        raise NotFound(f"the core has no node {quote(name)}")
    reasons = yield from _refusals(partition, found)
    yield {
        "capacity": dict(found.capacity),
        "used": used(found.used, found.reserved),
        "reserved": dict(found.reserved),
        "keptFor": [repr(ask) for ask in found.asks.values() if ask.reservation][:MAX_LISTED],
        "nodeDevices": _devices(partition, found),
        "reasons": reasons,
    }


def _pods_in(eclass: EquivalenceClass) -> tuple[Ask, int]:
    app, ask = eclass.head()
    return records.pods_in(eclass, app) if isinstance(eclass.key, Gang) else (ask, eclass.size)


def _refusals(partition: Partition, found: Node) -> Work[list[Record]]:
    """Why the waiting pods do not go to the node."""
    reasons = []
    for eclass in sorted(partition.backlog.classes.values(), key=lambda eclass: -eclass.size)[:MAX_CLASSES_TRIED]:
        if eclass.size:
            ask, pods = _pods_in(eclass)
            assert ask.app
            outcome = partition.find(ask.app, ask, partition.framework.only(found))
            if isinstance(outcome, Diagnosis):
                reasons.append(((outcome.causes or [outcome])[-1].describe(ask), ask, pods))
            else:
                reasons.append((records.waiting_reason(eclass, ask), ask, pods))
        yield None
    return records.by_frequency(reasons)


def _devices(partition: Partition, found: Node) -> Record:
    devices = partition.framework.devices
    reached = list(devices_at(devices.store, found))
    held: dict[Claim, list[str]] = {}
    for device, _ in reached:
        for holder in devices.store.holdings.holders(device.id):
            held.setdefault(holder, []).append(device.id.name)
    states = Counter(device_state(devices.store, *each) for each in reached)
    return {
        "total": len(reached),
        "free": states["free"],
        "states": states,
        "holders": [records.holder(claim, found, names) for claim, names in islice(held.items(), MAX_LISTED)],
    }
