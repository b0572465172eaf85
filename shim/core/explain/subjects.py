"""Explanations of an application, a node, a claim and a queue."""

from collections import Counter
from itertools import islice

from shim.core.asks import Ask
from shim.core.devices.claim import Claim
from shim.core.explain import records
from shim.core.explain.matches import is_free
from shim.core.explain.records import MAX_LISTED
from shim.core.machine import Core
from shim.core.nodes import Node
from shim.core.partition import Partition
from shim.core.queues.lanes import Lane
from shim.core.verdicts import Verdict
from shim.core.views.view import NotFound, Record, Records, Work
from shim.queuedoc.problems import quote, suggestion

MAX_LANES_TRIED = 100  # on one node


def application(core: Core, name: str) -> Records:
    partition = core.partition
    app = partition.apps.active.get(name)
    if app is None:
        raise NotFound(f"the core has no application {quote(name)}")
    lanes = [lane for lane in partition.backlog.lanes.values() if app in lane.asks]
    yield {
        "queue": {"path": app.queue.path, "user": app.user},
        "quotas": records.quotas(app.accounts, lanes[0].verdict if lanes else None),
        "used": dict(app.allocated),
        "gang": records.gang(app),
        "reasons": records.reasons((lane, *records.pods_in(lane, app)) for lane in lanes),
    }


def queue(core: Core, name: str) -> Records:
    partition = core.partition
    paths = partition.queues.by_path
    found = paths.get(name.lower()) or paths.get(f"root.{name.lower()}")
    if found is None:
        hint = suggestion(name if name.startswith("root.") else f"root.{name}", paths)
        raise NotFound(f"there is no queue {quote(name)}{hint}")
    lanes = [lane for lane in partition.backlog.lanes.values() if lane.size and found in lane.queue.lineage]
    yield {
        "name": found.path,
        "state": "Draining" if found.draining else "Active",
        "used": dict(found.account.allocated),
        "guaranteed": dict(found.guaranteed),
        "quotas": records.quotas(above.account for above in found.lineage),
        "reasons": records.reasons((lane, *_pods_in(lane)) for lane in lanes),
    }


def claim(core: Core, name: str) -> Records:
    known = core.partition.placer.devices.book.claims.get(name)
    if known is None:
        raise NotFound(f"the core has no claim {quote(name)}")
    waiting = [ask for ask in known.users.values() if not (ask.node or ask.stand_in)]
    yield {
        "allocated": records.allocated_devices(known.held),
        "assumed": known.assumed,
        "pods": [{"name": repr(ask), "node": str(ask.node)} for ask in known.placed if not ask.stand_in],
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
        "used": dict(found.used),
        "keptFor": [repr(ask) for ask in found.asks.values() if ask.stand_in][:MAX_LISTED],
        "nodeDevices": _devices(partition, found),
        "reasons": reasons,
    }


def _pods_in(lane: Lane) -> tuple[Ask, int]:
    app, ask = lane.head()
    return records.pods_in(lane, app) if app.gang and app.gang.waiting else (ask, lane.size)


def _refusals(partition: Partition, found: Node) -> Work[list[Record]]:
    """Why the waiting pods do not go to the node."""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for lane in sorted(partition.backlog.lanes.values(), key=lambda lane: -lane.size)[:MAX_LANES_TRIED]:
        if lane.size:
            ask, pods = _pods_in(lane)
            text = _refusal(partition, lane, ask, found)
            counts[text] += pods
            examples.setdefault(text, repr(ask))
        yield None
    return [{"pods": pods, "example": examples[text], "text": text} for text, pods in counts.most_common(MAX_LISTED)]


def _refusal(partition: Partition, lane: Lane, ask: Ask, found: Node) -> str:
    assert ask.app
    outcome = partition.find(ask.app, ask, partition.placer.only(found))
    if isinstance(outcome, Verdict):
        return outcome.causes[-1].describe(ask) if outcome.causes else outcome.describe(ask)
    return lane.verdict.describe(ask) if lane.verdict and lane.parked else "in line to be tried"


def _devices(partition: Partition, found: Node) -> Record:
    devices = partition.placer.devices
    reached = devices.reached_from(found)
    held: dict[Claim, list[str]] = {}
    for device in reached:
        for holder in devices.book.holdings.holders(device.id):
            held.setdefault(holder, []).append(device.id.name)
    return {
        "total": len(reached),
        "free": sum(map(is_free, reached)),
        "holders": [records.holder(claim, found, names) for claim, names in islice(held.items(), MAX_LISTED)],
    }
