"""The core's metrics, one sample a record: its name, its labels and its value."""

import re
from collections import Counter
from collections.abc import Iterator

from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.plugins.devices.reports import device_states
from shim.core.simulation.query import Records
from shim.core.state.applications import AppState
from shim.core.state.queues import Queue
from shim.core.views.demand import PodTotals, queue_demands, subtree
from shim.core.views.fragmentation import gpus_by_node
from shim.core.views.nodes import schedulable, usage_buckets
from shim.core.views.queues import own_max, reserved_in
from shim.model.fragmentation import Fragmentation
from shim.model.resources import Resources

Sample = tuple[str, dict[str, str], float]

_ENDS = (AppState.COMPLETED, AppState.FAILED, AppState.REJECTED)
_PASSING = tuple(state for state in AppState if state not in _ENDS)


def metrics(core: Core) -> Records:
    partition = core.partition
    yield from _scheduler(partition)
    yield from _events(partition)
    demands = yield from queue_demands(partition, partition.queues.root)
    cluster = partition.capacity()
    for queue in subtree(partition.queues.root):
        yield from _queue(queue, demands[queue], cluster)
        for resource, amount in {**dict.fromkeys(queue.account.allocated, 0), **reserved_in(partition, queue)}.items():
            yield "ykshim_queue_reserved", {"queue": queue.path, "resource": resource}, amount
    for resource, buckets in (yield from usage_buckets(partition)).items():
        for step, nodes in enumerate(buckets):
            span = f"({step * 10}%,{step * 10 + 10}%]" if step else "[0,10%]"
            yield f"yunikorn_scheduler_{_as_name(resource)}_node_usage_total", {"range": span}, len(nodes)
    yield from _devices(partition)
    yield from _fragmentation(Fragmentation.of((yield from gpus_by_node(partition)).values()))
    yield "ykshim_preemptions_total", {}, partition.events.counts["preemptions"]


def _scheduler(partition: Partition) -> Iterator[Sample]:
    counts, outcomes, nodes = partition.events.counts, partition.apps.outcomes, partition.nodes.by_name
    accepted, rejected = counts["applications accepted"], outcomes[AppState.REJECTED]
    states = Counter(app.state for app in partition.apps.active.values()) + outcomes
    yield from _by(
        "yunikorn_scheduler_container_allocation_attempt_total",
        "state",
        allocated=counts["allocations"],
        released=counts["allocations released"],
        rejected=counts["allocations rejected"],
    )
    yield from _by(
        "yunikorn_scheduler_application_submission_total",
        "result",
        new=accepted + rejected,
        accepted=accepted,
        rejected=rejected,
    )
    yield from _by("yunikorn_scheduler_application_total", "state", **{each.lower(): states[each] for each in AppState})
    yield from _by(
        "yunikorn_scheduler_node",
        "state",
        active=len(nodes),
        draining=sum(not schedulable(node) for node in nodes.values()),
        failed=counts["nodes rejected"],
        decommissioned=counts["nodes removed"],
    )


def _events(partition: Partition) -> Iterator[Sample]:
    """An event is stored as it is made, so every stage has seen them all."""
    events = partition.events
    tracked = events.recorded if events.recent.maxlen else 0
    for stage in ("created", "channeled", "processed", "stored", "collected"):
        yield f"yunikorn_event_total_{stage}", {}, tracked
    for stage in ("not_channeled", "not_stored"):
        yield f"yunikorn_event_total_{stage}", {}, 0


def _queue(queue: Queue, demand: PodTotals, cluster: Resources) -> list[Sample]:
    amounts = {
        "guaranteed": queue.guaranteed,
        "max": own_max(queue, cluster),
        "allocated": dict.fromkeys((*queue.guaranteed, *own_max(queue, cluster)), 0) | queue.account.allocated,
        "pending": dict.fromkeys(queue.account.allocated, 0) | demand.pending,
        "preempting": dict.fromkeys(queue.account.allocated, 0) | demand.preempting,
        "maxRunningApps": {"apps": queue.account.max_applications},
    }
    samples: list[Sample] = [
        ("yunikorn_queue_resource", {"queue": queue.path, "state": state, "resource": resource}, amount)
        for state, resources in amounts.items()
        for resource, amount in resources.items()
    ]
    if queue.is_leaf:
        states = Counter(app.state for app in queue.apps.values())
        samples += [("yunikorn_queue_app", {"queue": queue.path, "state": s.lower()}, states[s]) for s in _PASSING]
        samples += [
            ("yunikorn_queue_app_total", {"queue": queue.path, "state": end.lower()}, queue.outcomes[end])
            for end in (AppState.COMPLETED, AppState.FAILED)
        ]
        name = f"yunikorn_{_as_name(queue.path)}_queue_container"
        samples += _by(name, "state", allocated=queue.allocations, released=queue.releases)
    return samples


def _devices(partition: Partition) -> Records:
    devices: Counter[tuple[str, str]] = Counter()
    for device, state in device_states(partition.framework.devices.store):
        devices[device.id.driver, state] += 1
        yield None
    pools = Counter((pool.driver, pool.state) for pool in partition.framework.devices.pools())
    for name, counts in (("ykshim_devices", devices), ("ykshim_device_pools", pools)):
        for (driver, state), count in counts.items():
            yield name, {"driver": driver, "state": state}, count


def _fragmentation(figures: Fragmentation) -> Iterator[Sample]:
    yield "ykshim_gpus", {}, figures.gpus
    yield "ykshim_free_gpus", {}, figures.free_gpus
    yield "ykshim_stranded_gpus", {}, figures.stranded_gpus
    yield "ykshim_whole_free_gpu_nodes", {}, figures.whole_free_nodes
    yield "ykshim_largest_job_pods", {}, figures.largest_job.pods
    yield "ykshim_largest_job_gpus_per_pod", {}, figures.largest_job.gpus_per_pod


def _by(name: str, label: str, **values: int) -> list[Sample]:
    return [(name, {label: key}, value) for key, value in values.items()]


def _as_name(text: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_:]", "_", text)


VIEWS = {"metrics": metrics}
