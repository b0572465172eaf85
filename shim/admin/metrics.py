"""Prometheus metrics. Nearly all are read off the cache and the core when they are scraped."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from aiohttp import web
from prometheus_client import Histogram, Metric, ProcessCollector, generate_latest

from shim.admin import listings, workloads
from shim.admin.errors import Refusal
from shim.admin.leadership import role
from shim.admin.queries import Queries
from shim.admin.replies import reply
from shim.admin.sources import Scheduler
from shim.cache.history import PASSING
from shim.cache.machines import Transition
from shim.cache.states import NodeState, TaskState

Sample = tuple[str, dict[str, str], float]

CORE_SECONDS = 8.0  # under Prometheus's usual timeout, so that a stuck core costs only its own metrics
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BIND_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)

# The type and the help text of each name, or pattern of names.
FAMILIES = {
    "yunikorn_scheduler_container_allocation_attempt_total": ("counter", "Pods placed, released and refused."),
    "yunikorn_scheduler_application_submission_total": ("counter", "Applications submitted."),
    "yunikorn_scheduler_application_total": ("gauge", "Applications by state."),
    "yunikorn_scheduler_node": ("gauge", "Nodes in the core."),
    "yunikorn_queue_resource": ("gauge", "Amounts of each queue."),
    "yunikorn_queue_app": ("gauge", "Applications of each leaf queue by state."),
    "yunikorn_queue_app_total": ("counter", "Applications that ended in each leaf queue."),
    # It counts, but prometheus-client would add `_total` to the name of a counter.
    "yunikorn_*_queue_container": ("unknown", "Pods placed and released in the queue."),
    "yunikorn_scheduler_*_node_usage_total": ("gauge", "Nodes by how much of the resource is allocated."),
    "yunikorn_event_total_*": ("gauge", "Event records."),
    "ykshim_ready": ("gauge", "Whether pods can be scheduled."),
    "ykshim_leader": ("gauge", "Whether this replica leads, as one without leader election does."),
    "ykshim_core_up": ("gauge", "Whether the core answered this scrape."),
    "ykshim_nodes": ("gauge", "Nodes by the state of their state machine."),
    "ykshim_pods": ("gauge", "Our pods by the state of their state machine."),
    "ykshim_transitions_total": ("counter", "Steps of the state machines."),
    "ykshim_stuck_objects": ("gauge", "Objects that have been in a passing state for too long."),
    "ykshim_watch_age_seconds": ("gauge", "Time since the API server last spoke on the watch of a resource."),
    "ykshim_preemptions_total": ("counter", "Pods chosen as victims."),
    "ykshim_devices": ("gauge", "Published devices by state."),
    "ykshim_free_devices": ("gauge", "Devices and extended resources that are free on healthy nodes."),
    "ykshim_longest_wait_seconds": ("gauge", "The age of the oldest waiting pod in each queue that has one."),
    "ykshim_device_pools": ("gauge", "Device pools by state."),
    "ykshim_gpus": ("gauge", "GPUs and other accelerators, of DRA drivers and of device plugins."),
    "ykshim_queue_reserved": ("gauge", "What is reserved for the pods of a queue that wait or are still to come."),
    "ykshim_free_gpus": ("gauge", "GPUs that are not used, reserved or tainted, on nodes that take pods."),
    "ykshim_stranded_gpus": ("gauge", "Free GPUs that none of the usual pods could use."),
    "ykshim_whole_free_gpu_nodes": ("gauge", "Nodes on which every GPU is free."),
    "ykshim_largest_job_gpus_per_pod": ("gauge", "The most GPUs that one pod could get now."),
    "ykshim_largest_job_pods": ("gauge", "How many pods of that size would fit now."),
    "ykshim_node_group_size": ("gauge", "The bounds and the target of each node group."),
    "ykshim_node_group_nodes": ("gauge", "Nodes of each node group by state."),
    "ykshim_node_group_state": ("gauge", "The state of each node group."),
    "ykshim_node_group_scaled_nodes_total": ("counter", "Nodes that the planner asked for and removed."),
    "ykshim_node_group_failures_total": ("counter", "Back-offs, and removals that were given up."),
    "ykshim_planner_round_seconds": ("gauge", "How long the planner's last round took."),
    "ykshim_configuration_valid": ("gauge", "Whether the latest queue configuration is valid."),
    "ykshim_configuration_rejections_total": ("counter", "Queue configurations that were invalid."),
    "ykshim_kubernetes_events_dropped_total": ("counter", "Kubernetes events that were not written."),
    "ykshim_audits_total": ("counter", "Drift audits that ran to their end."),
    "ykshim_drift_total": ("counter", "Differences that audits found in the cache or the core."),
    "ykshim_drift_unrepaired": ("gauge", "Differences that the latest audit could not repair."),
    "ykshim_journal_recording": ("gauge", "Whether the journal is being written."),
    "ykshim_journal_bytes": ("gauge", "The size of the journal's segments."),
}


class Metrics:
    def __init__(self, queries: Queries, scheduler: Scheduler) -> None:
        self._queries, self._scheduler = queries, scheduler
        self._transitions: Counter[tuple[str, str]] = Counter()
        self._process = ProcessCollector(registry=None)
        self._binds = Histogram(
            "ykshim_bind_duration_seconds", "Time from a decision to its binding.", buckets=BIND_BUCKETS, registry=None
        )
        scheduler.dispatcher.cache.shared.observers.append(self._count)
        scheduler.dispatcher.binder.on_bound.append(self._binds.observe)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self._scrape), web.get("/ws/v1/metrics", self._scrape)]

    def _count(self, transition: Transition) -> None:
        self._transitions[transition.kind, transition.event] += 1

    async def _scrape(self, request: web.Request) -> web.Response:
        leads = role(self._scheduler) == "leader"
        try:
            async with asyncio.timeout(CORE_SECONDS):
                samples = await self._queries.all("metrics", tuple[str, dict[str, str], float])
                samples += await self._of_waits_and_free_devices() if leads else []
                timings = await self._queries.one("timings", str)
                usage = await self._scheduler.accountant.metrics() if leads else ()
        except (Refusal, TimeoutError):
            samples, timings, usage = [], "", ()
        own: list[Sample] = [("ykshim_core_up", {}, bool(samples)), *self._of_replica()]
        # A standby says nothing of the cluster, so that a sum over the replicas counts everything once.
        samples = [*samples, *own, *self._of_cluster(), *_of_groups(self._scheduler)] if leads else own
        scrape = _Scrape(samples, [*usage, *self._binds.collect(), *self._process.collect()])
        return reply(request, await asyncio.to_thread(generate_latest, scrape) + timings.encode(), CONTENT_TYPE)

    async def _of_waits_and_free_devices(self) -> list[Sample]:
        """What waits and what is free, for alerts. A gated pod is not waiting for the scheduler."""
        cache, now = self._scheduler.dispatcher.cache, time.time()
        waits: dict[str, float] = {}
        for task in await workloads.pods(cache, self._queries, workloads.Filter(waiting=True)):
            if (created := task.pod.metadata.creation_timestamp) and task.app and not task.pod.spec.scheduling_gates:
                waits[task.app.name] = max(waits.get(task.app.name, 0), now - created.timestamp())
        longest: dict[str, float] = {}
        for app, queue in await self._queries.all("app-queues", tuple[str, str], names=list(waits)):
            longest[queue] = max(longest.get(queue, 0), waits[app])
        samples: list[Sample] = [
            ("ykshim_longest_wait_seconds", {"queue": queue}, wait) for queue, wait in longest.items()
        ]
        free = await listings.free_devices(self._queries, cache)
        return samples + [("ykshim_free_devices", {"resource": name}, count) for name, count in free.items()]

    def _of_cluster(self) -> Iterator[Sample]:
        scheduler = self._scheduler
        cache = scheduler.dispatcher.cache
        yield "ykshim_configuration_valid", {}, not scheduler.configuration.problem
        yield "ykshim_configuration_rejections_total", {}, scheduler.configuration.rejections
        yield "ykshim_kubernetes_events_dropped_total", {}, scheduler.dispatcher.events.dropped
        yield from _by_state("ykshim_nodes", NodeState, Counter(node.state for node in cache.nodes.by_name.values()))
        pods = Counter(task.state for task in cache.tasks.by_uid.values() if task.app)
        yield from _by_state("ykshim_pods", TaskState, pods)
        for (kind, event), count in self._transitions.items():
            yield "ykshim_transitions_total", {"kind": kind, "event": event}, count
        stuck = Counter((each.kind, each.state) for each in cache.history.stuck())
        for kind, states in PASSING.items():
            for state in states:
                yield "ykshim_stuck_objects", {"kind": kind, "state": str(state)}, stuck[kind, state]

    def _of_replica(self) -> Iterator[Sample]:
        scheduler = self._scheduler
        yield "ykshim_ready", {}, not scheduler.not_ready()
        yield "ykshim_leader", {}, role(scheduler) == "leader"
        auditor, journal = scheduler.auditor, scheduler.journal
        yield "ykshim_audits_total", {}, auditor.audits
        yield "ykshim_drift_unrepaired", {}, auditor.unrepaired
        for (where, kind), count in auditor.found.items():
            yield "ykshim_drift_total", {"where": where, "kind": kind}, count
        if journal:
            yield "ykshim_journal_recording", {}, journal.recording
            yield "ykshim_journal_bytes", {}, journal.size
        # Of two watches of one resource, the one that has been silent for longer counts.
        watches = sorted((each for each in scheduler.informers if each.served), key=lambda each: each.silence)
        for resource, silence in {each.kind.plural: each.silence for each in watches}.items():
            yield "ykshim_watch_age_seconds", {"resource": resource}, silence


def _of_groups(scheduler: Scheduler) -> Iterator[Sample]:
    if scheduler.planner is None:
        return
    yield "ykshim_planner_round_seconds", {}, scheduler.planner.round_seconds
    for report in scheduler.planner.report():
        group = {"group": report.id}
        for bound, size in (("min", report.min), ("target", report.target), ("max", report.max)):
            yield "ykshim_node_group_size", group | {"kind": bound}, size
        counts = {
            "ready": report.ready,
            "upcoming": report.upcoming,
            "unneeded": len(report.unneeded),
            "draining": len(report.draining),
        }
        for state, count in counts.items():
            yield "ykshim_node_group_nodes", group | {"state": state}, count
        yield "ykshim_node_group_state", group | {"state": report.state}, 1
        yield "ykshim_node_group_scaled_nodes_total", group | {"direction": "up"}, report.nodes_added
        yield "ykshim_node_group_scaled_nodes_total", group | {"direction": "down"}, report.nodes_removed
        yield "ykshim_node_group_failures_total", group, report.failures


def _by_state(name: str, states: Iterable[str], counts: Mapping[str, int]) -> Iterator[Sample]:
    return ((name, {"state": str(state)}, counts[state]) for state in states)


@dataclass
class _Scrape:
    samples: list[Sample]
    finished: list[Metric]

    def collect(self) -> Iterable[Metric]:
        """Two queues or resources can come to one name once their punctuation is replaced. Their samples add up."""
        values: dict[str, dict[tuple[tuple[str, str], ...], float]] = {}
        for name, labels, value in self.samples:
            series, key = values.setdefault(name, {}), tuple(labels.items())
            series[key] = series.get(key, 0) + value
        for name, series in values.items():
            family = _family(name)
            for key, value in series.items():
                family.add_sample(name, dict(key), value)
            yield family
        yield from self.finished


def _family(name: str) -> Metric:
    described = (entry for pattern, entry in FAMILIES.items() if fnmatchcase(name, pattern))
    kind, documentation = next(described, ("unknown", ""))
    return Metric(name.removesuffix("_total") if kind == "counter" else name, documentation, kind)
