"""Charges the pods that ended while no core ran, in the meter and in the recent usage of their queues."""

from collections.abc import Iterable

from shim.core.partition import Partition
from shim.core.reporting.meter import Meter
from shim.core.state.placement_rules import Submission
from shim.core.state.queues import Queue
from shim.model.resources import add_into
from shim.model.usage import EndedPod, Reading
from shim.model.wire import APP_FORCED_TAG, APP_NAMESPACE_TAG


def charge_ended_pods(partition: Partition, meter: Meter, pods: Iterable[EndedPod]) -> None:
    """Their claims have been freed, so each costs the least that it could have. A shared one counts once."""
    devices, charged = partition.framework.devices, set[str]()
    for pod in pods:
        namespace, queue = pod.tags.get(APP_NAMESPACE_TAG, ""), _queue(partition, pod)
        claims = [key for name in pod.claims if (key := f"{namespace}/{name}") not in charged]
        charged.update(claims)
        size = devices.store.least_charge(claims, [f"{namespace}/{name}" for name in pod.templates])
        add_into(size, pod.size)
        until = min(pod.until, partition.timers.now)  # a node's clock may be ahead
        if until > pod.since:
            used = {name: amount * (until - pod.since) for name, amount in size.items()}
            meter.closed.append(Reading(queue.path, namespace, pod.user, pod.app, pod.since, until, used))
            partition.recent_usage.add_past(queue, pod.user, size, pod.since, until)


def _queue(partition: Partition, pod: EndedPod) -> Queue:
    """The one that it would be counted in if it still ran."""
    if app := partition.apps.active.get(pod.app):
        return app.queue
    submission = Submission(pod.queue, pod.user, pod.groups or (pod.user,), pod.tags | {APP_FORCED_TAG: "true"})
    queue = partition.queues.leaf(partition.queues.route(submission).path)
    partition.queues.sweep_later(queue)
    return queue
