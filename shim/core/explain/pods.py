"""The explanation of a pod: where it is, or why it waits and what would let it run."""

from typing import NamedTuple

import numpy as np

from shim.core.applications import Application
from shim.core.asks import Ask
from shim.core.attempts import Refused
from shim.core.dryrun.supposing import dry_run
from shim.core.explain import records
from shim.core.explain.matches import Matches
from shim.core.explain.preemption import preemption
from shim.core.explain.sieve import Sieve
from shim.core.explain.suggestions import Suggester
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.queues.order import app_rank, ask_rank
from shim.core.verdicts import Verdict
from shim.core.views.view import NotFound, Record, Records, Work
from shim.model.times import rfc3339
from shim.queuedoc.problems import quote


class _Place(NamedTuple):
    position: int
    waiting: int


def pod(core: Core, key: str) -> Records:
    """`key` is the pod's UID."""
    partition = core.partition
    ask = partition.asks.get(key)
    if ask is None:
        raise NotFound(f"the core has no pod with the UID {quote(key)}")
    if ask.app is None or ask.node:
        yield _placed(partition, ask)
        return
    record = yield from _waiting(core, ask.app, ask)
    yield record


def _placed(partition: Partition, ask: Ask) -> Record:
    record: Record = {"node": str(ask.node), "allocated": records.granted_devices(partition, ask)}
    if ask.app is None:
        return record
    return record | {
        "placedAt": rfc3339(ask.placed_at),
        "preempted": ask.preempted,
        "queue": _queue(ask.app),
        "gang": records.gang(ask.app),
    }


def _waiting(core: Core, app: Application, ask: Ask) -> Work[Record]:
    partition, attempts = core.partition, core.scheduler.placing
    with dry_run(partition):
        outcome = attempts.attempt(app, ask)
    record: Record = {
        "queue": _queue(app) | _place_in_line(partition, app, ask)._asdict(),
        "requests": dict(ask.resources),
        "gang": records.gang(app),
    }
    if not isinstance(outcome, Refused):
        why = (
            "it fits, and waits only for its turn" if core.synced else "it fits, but this scheduler may not decide yet"
        )
        return record | {"reason": why, "gist": why, "quotas": records.quotas(app.accounts)}
    seat, verdict = outcome.misfit.seat, outcome.misfit.verdict
    of_gang = outcome.verdict != verdict
    sieve = Sieve(partition, seat, behind_quota=verdict.quota)
    matches = Matches(partition, seat, sieve.before_devices)
    record |= {
        "reason": outcome.verdict.describe(ask),
        "gist": _gist(ask, outcome.verdict),
        "causes": records.causes(ask, outcome.verdict) + (records.causes(seat, verdict) if of_gang else []),
        "quotas": records.quotas(app.accounts, verdict),
        "funnel": _funnel(partition, sieve, outcome),
        "devices": matches.records(),
    }
    suggester = Suggester(partition, attempts, app, ask, matches.freest())
    would_do = sieve.closest(sieve.left, 1) if verdict.quota else []
    record["preemption"] = preemption(core, app, ask, verdict)
    yield None
    record["suggestions"] = yield from suggester.run(seat.task_group, next(iter(would_do), None))
    return record


def _gist(ask: Ask, verdict: Verdict) -> str:
    if len(verdict.removed) < 2:
        return verdict.describe(ask).removeprefix("waiting for quota: ")
    cause, count = verdict.removed[-1]
    return f"none of the {verdict.nodes} nodes will do; for the {count} that came closest: {cause.describe(ask)}"


def _queue(app: Application) -> Record:
    return {"path": app.queue.path, "application": app.id, "user": app.user}


def _funnel(partition: Partition, sieve: Sieve, refusal: Refused) -> Record | None:
    """Behind a quota it shows the nodes that would do. There is none if no node is to blame."""
    misfit = refusal.misfit
    if sieve.verdict.blocker:
        return None
    return {
        "nodes": len(partition.nodes.by_name),
        "removed": sieve.rows(misfit.seat, misfit.verdict),
        "left": int(np.count_nonzero(sieve.left)) if misfit.verdict.blocker else 0,
    }


def _place_in_line(partition: Partition, app: Application, ask: Ask) -> _Place:
    """Among the waiting pods of its own queue."""
    lanes = [lane for lane in partition.backlog.lanes.values() if lane.queue is app.queue]
    counts: dict[Application, int] = {}
    priorities = {app: ask.priority}
    for lane in lanes:
        for other, asks in lane.asks.items():
            counts[other] = counts.get(other, 0) + records.pods_in(lane, other)[1]
            priority = asks.first().priority
            priorities[other] = max(priority, priorities.get(other, priority))
    own, rank = app_rank(app, priorities[app]), ask_rank(ask)
    ahead = sum(count for other, count in counts.items() if app_rank(other, priorities[other]) < own)
    ahead += sum(ask_rank(other) < rank for other in app.asks.values() if not (other.node or other.stand_in))
    return _Place(ahead + 1, max(ahead + 1, sum(counts.values())))
