"""Queues, as YuniKorn shows them and as our own API does."""

from collections import Counter
from collections.abc import Mapping

from shim.config.names import QUEUE_NAME, ROOT
from shim.config.spec import Allowance
from shim.core.machine import Core
from shim.core.partition import Partition
from shim.core.simulation.explain.subjects import fair_share_records
from shim.core.simulation.query import Invalid, NotFound, Record, Records, Work
from shim.core.state.queues import INT32_MIN, Queue
from shim.core.state.reservations import used
from shim.core.views.demand import PodTotals, backfill_reservations, queue_demands, subtree
from shim.core.views.devices import extra_shares
from shim.core.views.spelling import go_duration, omit_empty, percentages
from shim.core.views.view import encoded, named_partition
from shim.model.resources import DEVICES_SUFFIX, Resources

_BAD_NAME = (
    "invalid queue name, max 64 characters consisting of alphanumeric characters "
    "and '-', '_', '#', '@', '/', ':' allowed"
)


def named_queue(partition: Partition, path: str) -> Queue:
    if not all(QUEUE_NAME.fullmatch(name) for name in path.split(".")):
        raise Invalid(_BAD_NAME)
    if queue := partition.queues.by_path.get(path.lower()):
        return queue
    raise NotFound("Queue not found")


def reserved_in(partition: Partition, queue: Queue) -> Counter[str]:
    return Counter(queue.reserved) + backfill_reservations(partition, lambda app: queue in app.queue.lineage)


def own_max(queue: Queue, cluster: Resources) -> Resources:
    """The queue's own max. Root's is the cluster."""
    return queue.account.max if queue.parent else cluster


def yunikorn_queue(core: Core, partition: str = "", queue: str = ROOT, subtree: bool = True) -> Records:
    state = named_partition(core, partition)
    top = named_queue(state, queue)
    demands = yield from queue_demands(state, top)
    yield (yield from _tree(state, top, demands, state.capacity(), deep=subtree))


def queue_summaries(core: Core) -> Records:
    partition = core.partition
    demands = yield from queue_demands(partition, partition.queues.root)
    extra = yield from extra_shares(partition)
    cluster, fair_shares = partition.capacity(), fair_share_records(partition)
    for queue in subtree(partition.queues.root):
        demand, in_use = demands[queue], used(queue.account.allocated, queue.reserved)
        devices = {name: count - extra[queue][name] for name, count in in_use.items() if name.endswith(DEVICES_SUFFIX)}
        yield {
            "path": queue.path,
            "state": _state(queue),
            "leaf": queue.is_leaf,
            "dynamic": not queue.managed,
            "guaranteed": queue.guaranteed,
            "max": own_max(queue, cluster),
            "used": in_use,
            "reserved": reserved_in(partition, queue),
            "devicesInUse": devices,
            "pending": demand.pending,
            "runningApplications": len(queue.account.running),
            "maxApplications": queue.account.max_applications,
            "placedPods": demand.placed,
            "waitingPods": demand.waiting,
            "fairShare": fair_shares.get(queue),
        }


def queue_paths(core: Core) -> Records:
    yield list(core.partition.queues.by_path)


def _tree(
    partition: Partition, queue: Queue, demands: Mapping[Queue, PodTotals], cluster: Resources, *, deep: bool
) -> Work[Record]:
    children = []
    for _, child in sorted(queue.children.items()) if deep else ():
        record = yield from _tree(partition, child, demands, cluster, deep=True)
        children += yield from encoded([record])
    return _usage(partition, queue, demands[queue], cluster) | _policies(queue) | omit_empty(children=children)


def _usage(partition: Partition, queue: Queue, demand: PodTotals, cluster: Resources) -> Record:
    account, priority = queue.account, partition.backlog.priority(queue)
    return {
        "queuename": queue.path,
        "status": _state(queue),
        "partition": partition.name,
        "isLeaf": queue.is_leaf,
        "isManaged": queue.managed,
        "currentPriority": INT32_MIN if priority is None else priority,
    } | omit_empty(
        parent=queue.parent and queue.parent.path,
        childNames=sorted(child.path for child in queue.children.values()),
        maxResource=own_max(queue, cluster),
        guaranteedResource=queue.guaranteed,
        allocatedResource=account.allocated,
        pendingResource=demand.pending,
        preemptingResource=demand.preempting,
        headroom=_headroom(queue, cluster),
        absUsedCapacity=percentages(account.allocated, own_max(queue, cluster)),
        maxRunningApps=account.max_applications,
        runningApps=len(account.running),
        allocatingAcceptedApps=[
            app.id for each in subtree(queue) for app in each.apps.values() if app.reserved and not app.running
        ],
    )


def _policies(queue: Queue) -> Record:
    properties = queue.properties
    return {
        "sortingPolicy": "fair" if properties.fair or not queue.is_leaf else "fifo",
        "prioritySorting": properties.sort_by_priority,
        "preemptionEnabled": properties.preemption_policy != "disabled",
        "isPreemptionFence": properties.preemption_policy == "fence",
        "preemptionDelay": go_duration(properties.preemption_delay),
        "quotaPreemptionDelay": go_duration(properties.quota_preemption_delay),
        "isPriorityFence": properties.priority_fence,
    } | omit_empty(
        priorityOffset=properties.priority_offset,
        properties=queue.raw_properties,
        template=queue.template and _template(queue.template),
    )


def _template(template: Allowance) -> Record:
    return omit_empty(
        maxApplications=template.max_applications,
        maxResource=template.max,
        guaranteedResource=template.guaranteed,
        properties=template.properties,
    )


def _headroom(queue: Queue, cluster: Resources) -> dict[str, int]:
    remaining: dict[str, int] = {}
    for above in queue.lineage:
        for name, most in own_max(above, cluster).items():
            left = most - above.account.allocated.get(name, 0)
            remaining[name] = min(left, remaining.get(name, left))
    return remaining


def _state(queue: Queue) -> str:
    return "Draining" if queue.draining else "Active"


VIEWS = {"yunikorn.queue": yunikorn_queue, "queues": queue_summaries, "queue-paths": queue_paths}
