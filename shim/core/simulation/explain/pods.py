"""The explanation of a pod: where it is, or why it waits and what would let it run."""

from math import ceil

import numpy as np

from shim.config.problems import quote
from shim.core.actions.allocate import Allocate, Refused, place
from shim.core.actions.reclaim.action import Reclaim
from shim.core.actions.reclaim.objections import bar_to_preemption, delay_left, objection
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.queueing.order import ask_rank
from shim.core.simulation.dry_run import dry_run
from shim.core.simulation.explain import records
from shim.core.simulation.explain.filtering import Filtering
from shim.core.simulation.explain.matches import Matches
from shim.core.simulation.explain.suggestions import Suggester
from shim.core.simulation.query import NotFound, Record, Records, Work
from shim.core.simulation.start_times import expected_start
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Diagnosis
from shim.core.state.pod_groups import gang_of, pod_group_of
from shim.model.times import rfc3339


def pod(core: Core, key: str) -> Records:
    """`key` is the pod's UID."""
    partition = core.partition
    if (ask := partition.asks.get(key)) and ask.app and not ask.node:
        yield from partition.framework.devices.preparation(pod_group_of(ask).unplaced())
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
        "gang": records.gang(gang_of(ask)),
    }


def _waiting(core: Core, app: Application, ask: Ask) -> Work[Record]:
    partition = core.partition
    with partition.transaction.dry_run():
        outcome = place(partition, pod_group_of(ask), ask)
    record: Record = {
        "queue": _queue(app) | _place_in_line(partition, app, ask),
        "requests": dict(ask.resources),
        "gang": records.gang(gang_of(ask)),
    }
    if not isinstance(outcome, Refused):
        why = (
            "it fits, and waits only for its turn" if core.synced else "it fits, but this scheduler may not decide yet"
        )
        return record | {"reason": why, "gist": why, "quotas": records.quotas(app.accounts)}
    member, diagnosis = outcome.misfit.member, outcome.misfit.diagnosis
    of_gang = outcome.diagnosis != diagnosis
    filtering = Filtering(partition, member, behind_quota=diagnosis.quota)
    matches = Matches(partition, member, filtering.before_devices)
    record |= {
        "reason": outcome.diagnosis.describe(ask),
        "gist": _gist(ask, outcome.diagnosis),
        "causes": records.causes(ask, outcome.diagnosis) + (records.causes(member, diagnosis) if of_gang else []),
        "quotas": records.quotas(app.accounts, diagnosis),
        "funnel": _candidates(partition, filtering, outcome),
        "devices": matches.records(),
    }
    suggester = Suggester(partition, app, ask, matches.freest())
    would_do = filtering.closest(filtering.left, 1) if diagnosis.quota else []
    record["preemption"] = preemption(partition, ask, diagnosis)
    record["reservation"] = records.reservation(partition.reservations.of(ask))
    record["start"] = yield from expected_start(partition, ask)
    yield None
    record["suggestions"] = yield from suggester.run(member.task_group, next(iter(would_do), None))
    return record


def _gist(ask: Ask, diagnosis: Diagnosis) -> str:
    if len(diagnosis.removed) < 2:
        return diagnosis.describe(ask).removeprefix("waiting for quota: ")
    cause, count = diagnosis.removed[-1]
    return f"none of the {diagnosis.nodes} nodes will do; for the {count} that came closest: {cause.describe(ask)}"


def _queue(app: Application) -> Record:
    return {"path": app.queue.path, "application": app.id, "user": app.user}


def _candidates(partition: Partition, filtering: Filtering, refusal: Refused) -> Record | None:
    """Behind a quota it shows the nodes that would do. There is none if no node is to blame."""
    misfit = refusal.misfit
    if filtering.diagnosis.blocker:
        return None
    return {
        "nodes": len(partition.nodes.by_name),
        "removed": filtering.rows(misfit.member, misfit.diagnosis),
        "left": int(np.count_nonzero(filtering.left)) if misfit.diagnosis.blocker else 0,
    }


def _place_in_line(partition: Partition, app: Application, ask: Ask) -> Record:
    """Among the waiting pods of its own queue."""
    backlog = partition.backlog
    backlog.settle()
    classes = [eclass for eclass in backlog.classes.values() if eclass.queue is app.queue]
    counts: dict[Application, int] = {}
    for eclass in classes:
        for other in eclass.asks:
            counts[other] = counts.get(other, 0) + records.pods_in(eclass, other)[1]
    own, rank = backlog.app_rank(app) if app in counts else (), ask_rank(ask)
    ahead = sum(count for other, count in counts.items() if backlog.app_rank(other) < own)
    ahead += sum(ask_rank(other) < rank for other in app.asks.values() if not (other.node or other.reservation))
    return {"position": ahead + 1, "waiting": max(ahead + 1, sum(counts.values()))}


def preemption(partition: Partition, ask: Ask, diagnosis: Diagnosis) -> Record:
    """Why it does or does not help. For a gang, `diagnosis` is that of the member which found no node."""
    own = partition.reservations.of(ask)
    if own and own.preempting:
        return _objection(f"already under way: {own.describe() if own.ready else 'victims are being sought'}")
    if bar := bar_to_preemption(partition, ask, diagnosis):
        return _objection(bar)
    with dry_run(partition, (Allocate, Reclaim)) as run:
        run.enqueue(ask)
        run.run([ask])
    if run.preemptions:
        victims = [records.victim(*each) for each in run.evicted_from.items()]
        text = _intent(delay_left(partition, ask), len(victims), run.preemptions[0].grounds)
        return {"text": text, "victims": victims[: records.MAX_LISTED]}
    if run.cut_short:
        return _objection("the search for victims is too long for a dry run")
    return _objection(objection(partition, ask, diagnosis))


def _objection(text: str) -> Record:
    return {"text": text, "victims": []}


def _intent(delay: float, pods: int, grounds: str) -> str:
    when = f"in {ceil(delay)} s, when its queue's delay is over, it" if delay > 0 else "it"
    what = f"preempt {pods} pod{'s' * (pods > 1)}" if pods else "take the capacity of pods that are leaving"
    return f"{when} will {what}: {grounds}"
