"""Applications, as YuniKorn shows them and as our own API does."""

from collections import Counter
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from shim.config.names import ROOT
from shim.config.problems import quote, suggestion
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.query import Invalid, NotFound, Record, Records, Work
from shim.core.simulation.start_times import expected_starts, places_in_line
from shim.core.state.applications import Application, AppState
from shim.core.state.lifecycle import EndedApplication
from shim.core.state.pod_groups import Subgroup
from shim.core.state.queues import INT32_MIN
from shim.core.state.reservations import used
from shim.core.views.asks import allocation_record, request_record, reservation_for
from shim.core.views.demand import app_demand, backfill_reservations, live_asks
from shim.core.views.queues import named_queue
from shim.core.views.spelling import nanoseconds, omit_empty
from shim.core.views.view import encoded, named_partition
from shim.model.times import rfc3339
from shim.model.wire import APP_NAMESPACE_TAG

# In the cycle's unit of cost.
FREE_COST, SECONDS_PER_COST = 200, 0.005

_forecasts: WeakKeyDictionary[Core, tuple[float, dict[str, Record]]] = WeakKeyDictionary()
_ACTIVE_STATUSES = ("new", "accepted", "running", "completing", "failing", "resuming")
_NEVER = -62_135_596_800  # the zero of Go's time, in seconds
_HISTORY_FIELDS = {"used": "resourceUsage", "preempted": "preemptedResource", "placeholder": "placeholderResource"}


def yunikorn_applications(
    core: Core, partition: str = "", queue: str = "", state: str = "active", status: str = ""
) -> Records:
    home = named_partition(core, partition)
    apps = named_queue(home, queue).apps if queue else home.apps.active
    states = ("active",) if queue else ("active", "rejected", "completed")
    state, status = state.lower(), status.lower()
    if state not in states:
        raise Invalid(f"Only following application states are allowed: {', '.join(states)}")
    if state != "active":
        for ended in list(home.apps.ended):
            rejected = ended.state_log[-1][1] is AppState.REJECTED
            yield _ended_record(home, ended) if rejected == (state == "rejected") else None
        return
    if status and status not in _ACTIVE_STATUSES:
        raise Invalid(f"Only following active statuses are allowed: {','.join(_ACTIVE_STATUSES)}")
    for app in _live(home, apps.values()):
        yield (yield from _active_record(home, app)) if status in ("", app.state.lower()) else None


def yunikorn_application(core: Core, partition: str, application: str, queue: str = "") -> Records:
    home = named_partition(core, partition)
    app = (named_queue(home, queue).apps if queue else home.apps.active).get(application)
    if app is None:
        raise NotFound("Application not found")
    yield (yield from _active_record(home, app))


def app_summaries(core: Core, queue: str = "", ended: bool = False) -> Records:
    """Those in the queue or below it."""
    partition = core.partition
    top = partition.queues.by_path.get(queue.lower() or ROOT)
    if top is None:
        raise NotFound(f"there is no queue {quote(queue)}{suggestion(queue, partition.queues.by_path)}")
    for past in list(partition.apps.ended) if ended else ():
        within = top.parent is None or f"{past.queue}.".startswith(f"{top.path}.")
        yield _summary(past, past.queue) | {"message": past.message} if within else None
    starts, positions = (yield from _expected_starts(core)), places_in_line(partition)
    for app in _live(partition, partition.apps.active.values()):
        line = {"position": positions.get(app), "start": starts.get(app.id) if app in positions else None}
        yield (yield from _active_summary(partition, app)) | line if top in app.queue.lineage else None


def _expected_starts(core: Core) -> Work[dict[str, Record]]:
    """Lists are polled, and scheduling waits for a dry run, so a costly one serves for a while."""
    until, starts = _forecasts.get(core, (0.0, {}))
    if core.partition.timers.now >= until:
        starts, cost = (yield from expected_starts(core.partition)) if core.partition.backlog.class_of else ({}, 0)
        _forecasts[core] = core.partition.timers.now + max(0, cost - FREE_COST) * SECONDS_PER_COST, starts
    return starts


def app_namespaces(core: Core, name: str) -> Records:
    """Those of the ended applications of that id, which share one history."""
    yield {"namespaces": list(dict.fromkeys(past.namespace for past in core.partition.apps.ended if past.id == name))}


def app_queues(core: Core, names: list[str]) -> Records:
    for name in names:
        if app := core.partition.apps.active.get(name):
            yield name, app.queue.path


def _live(partition: Partition, apps: Iterable[Application]) -> Iterator[Application]:
    return (app for app in list(apps) if partition.apps.active.get(app.id) is app)


def _active_record(partition: Partition, app: Application) -> Work[Record]:
    asks = list(app.asks.values())
    demand = yield from app_demand(partition, app)
    requests = yield from encoded(
        None if ask.node else request_record(partition, ask) for ask in live_asks(partition, asks)
    )
    allocations = yield from encoded(
        allocation_record(partition, ask) if ask.node else None for ask in live_asks(partition, asks)
    )
    reservations = yield from encoded(ask.key if reservation_for(partition, ask) else None for ask in asks)
    return _record(partition, app, app.queue.path) | omit_empty(
        usedResource=app.allocated,
        pendingResource=demand.pending,
        requests=requests,
        allocations=allocations,
        hasReserved=bool(reservations),
        reservations=reservations,
        placeholderData=[_placeholders(each) for gang in app.gangs.values() for each in gang.subgroups.values()],
        maxRequestPriority=max((ask.priority for ask in app.asks.values() if not ask.node), default=INT32_MIN),
    )


def _placeholders(group: Subgroup) -> Record:
    return omit_empty(
        taskGroupName=group.spec.name,
        count=group.size,
        minResource=group.spec.min_resource,
        replaced=group.counts["replaced"],
        timedout=group.counts["timed out"],
    )


def _ended_record(partition: Partition, ended: EndedApplication) -> Record:
    return _record(partition, ended, ended.queue) | omit_empty(
        finishedTime=nanoseconds(ended.state_log[-1][0]), rejectedMessage=ended.message, maxRequestPriority=INT32_MIN
    )


def _record(partition: Partition, app: Application | EndedApplication, queue: str) -> Record:
    started = next((time for time, state in app.state_log if state is AppState.RUNNING), _NEVER)
    history: dict[str, Record] = {}
    for (kind, instance_type), seconds in app.history.items():
        history.setdefault(_HISTORY_FIELDS[kind], {})[instance_type] = seconds
    return {
        "applicationID": app.id,
        "partition": partition.name,
        "queueName": queue,
        "applicationState": app.state_log[-1][1],
        "stateLog": [{"time": nanoseconds(time), "applicationState": state} for time, state in app.state_log],
        "resourceHistory": history,
        "startTime": int(started * 1000),  # YuniKorn gives this one in milliseconds
    } | omit_empty(
        user=app.user,
        groups=app.groups,
        maxUsedResource=app.peak,
        submissionTime=nanoseconds(app.submitted),
    )


def _active_summary(partition: Partition, app: Application) -> Work[Record]:
    demand = yield from app_demand(partition, app)
    reasons = (ask.reported for ask in app.asks.values() if not ask.node and ask.reported)
    return _summary(app, app.queue.path) | {
        "used": used(app.allocated, app.reserved),
        "reserved": _reserved_for(partition, app),
        "pending": demand.pending,
        "placedPods": demand.placed,
        "waitingPods": demand.waiting,
        "message": next(reasons, ""),
    }


def _reserved_for(partition: Partition, app: Application) -> Counter[str]:
    return Counter(app.reserved) + backfill_reservations(partition, lambda other: other is app)


def _resource_seconds(app: Application | EndedApplication) -> Counter[str]:
    """Of its pods that have ended."""
    return sum((Counter(seconds) for (kind, _), seconds in app.history.items() if kind != "placeholder"), Counter())


def _summary(app: Application | EndedApplication, queue: str) -> Record:
    return {
        "id": app.id,
        "namespace": app.namespace if isinstance(app, EndedApplication) else app.tags.get(APP_NAMESPACE_TAG, ""),
        "queue": queue,
        "user": app.user,
        "state": app.state_log[-1][1],
        "submitted": rfc3339(app.submitted),
        "resourceSeconds": _resource_seconds(app),
        "used": {},
        "reserved": {},
        "position": None,
        "start": None,
        "pending": {},
        "placedPods": 0,
        "waitingPods": 0,
    }


def gang_states(core: Core) -> Records:
    yield Counter(gang.state.value for app in core.partition.apps.active.values() for gang in app.gangs.values())


VIEWS = {
    "gang-states": gang_states,
    "yunikorn.applications": yunikorn_applications,
    "yunikorn.application": yunikorn_application,
    "apps": app_summaries,
    "app-queues": app_queues,
    "app-namespaces": app_namespaces,
}
