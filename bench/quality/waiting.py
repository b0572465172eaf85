"""How long jobs of whole GPUs wait on a busy cluster of equal nodes."""

import bisect
import heapq
import json
import math
from collections import Counter, defaultdict
from statistics import fmean
from typing import NamedTuple

from bench.quality import simulator
from bench.quality.traces import DAY, HOUR, MINUTE, TraceError
from shim.sandbox import manifests

NODE_GPUS = 8
LARGE = 12  # GPUs
LONGEST_RUN = 3 * DAY
# The trace has no time limits, so a job states the first of these that it stays under.
LIMITS = (15 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY)
PLUGIN_GPU = "nvidia.com/gpu"


class Gang(NamedTuple):
    """A job as equal pods that start together."""

    number: int
    arrival: int
    duration: int
    pods: int
    gpus: int  # of each pod

    @classmethod
    def of(cls, number, job):
        gpus = job.gpus if job.gpus <= NODE_GPUS else math.gcd(job.gpus, NODE_GPUS)
        return cls(number, job.arrival + 1, min(job.duration, LONGEST_RUN), job.gpus // gpus, gpus)

    @property
    def size(self):
        return self.pods * self.gpus

    @property
    def limit(self):
        return LIMITS[bisect.bisect(LIMITS, self.duration)]


def sized(jobs, days, load):
    """The jobs as gangs, and as many nodes as they load to that share."""
    gangs = [Gang.of(number, job) for number, job in enumerate(jobs)]
    work = sum(gang.size * gang.duration for gang in gangs)
    return gangs, math.ceil(max(work / (days * DAY * load), *(gang.size for gang in gangs)) / NODE_GPUS)


def measure(jobs, days, load, plugin, limits):
    """Each policy's waits in minutes."""
    gangs, nodes = sized(jobs, days, load)
    work = sum(gang.size * gang.duration for gang in gangs)
    starts, lost = by_ykshim(gangs, nodes, plugin, limits)
    return {
        "greedy": summary(gangs, reference(gangs, nodes, reserve=False)),
        "EASY": summary(gangs, reference(gangs, nodes, reserve=True)),
        "ykshim": summary(gangs, starts) | {"% of work lost": 100 * lost / work},
    }


def summary(gangs, starts):
    waits = [(starts[gang.number] - gang.arrival) / MINUTE for gang in gangs]
    large = [wait for wait, gang in zip(waits, gangs, strict=True) if gang.size >= LARGE]
    return {
        "mean": fmean(waits),
        "mean per GPU": fmean(waits, [gang.size for gang in gangs]),
        f"jobs of {LARGE}+ GPUs": fmean(large or [0]),
        "longest": max(waits),
    }


def reference(gangs, nodes, reserve):
    """When each job starts, oldest first and by best fit.

    Greedy starts whatever fits. EASY backfill reserves nodes for the oldest job that does not fit, at the time by
    which the running jobs' limits will have freed them, and starts only jobs that leave that reservation whole.
    """
    free, queue, running, starts = [NODE_GPUS] * nodes, [], {}, {}
    events = [(gang.arrival, gang) for gang in gangs]
    heapq.heapify(events)
    while events:
        now = events[0][0]
        while events and events[0][0] == now:
            _, gang = heapq.heappop(events)
            if gang in running:
                _add(free, running.pop(gang), 1)
            else:
                queue.append(gang)
        reserved_at, spare, refused = math.inf, None, set()
        for gang in queue:
            overlaps = now + gang.limit > reserved_at
            if (gang.pods, gang.gpus, overlaps) in refused:
                continue
            if taken := _best_fit(gang, [min(pair) for pair in zip(free, spare, strict=True)] if overlaps else free):
                _add(free, taken, -1)
                if overlaps:
                    _add(spare, taken, -1)
                running[gang], starts[gang.number] = taken, now
                heapq.heappush(events, (now + gang.duration, gang))
                continue
            refused.add((gang.pods, gang.gpus, overlaps))
            if reserve and spare is None:
                reserved_at, spare = _reservation(gang, free, running, starts)
        queue = [gang for gang in queue if gang.number not in starts]
    return starts


def _reservation(gang, free, running, starts):
    """Its time, and the GPUs of each node that it does not need then."""
    spare = free.copy()
    for end, other in sorted((starts[other.number] + other.limit, other) for other in running):
        _add(spare, running[other], 1)
        if taken := _best_fit(gang, spare):
            _add(spare, taken, -1)
            return end, spare
    raise AssertionError("the cluster is made to hold the largest job")


def _best_fit(gang, free):
    """The GPUs to take from each node, or None."""
    if sum(left // gang.gpus for left in free) < gang.pods:
        return None
    taken = Counter()
    for _ in range(gang.pods):
        _, node = min((left - taken[node], node) for node, left in enumerate(free) if left - taken[node] >= gang.gpus)
        taken[node] += gang.gpus
    return taken


def _add(free, taken, sign):
    for node, gpus in taken.items():
        free[node] += sign * gpus


def by_ykshim(gangs, nodes, plugin, limits):
    """When each job started for good, and the GPU seconds of the pods that were evicted."""
    finished, lost = defaultdict(list), 0.0
    for row in simulator.simulate(objects(gangs, nodes, plugin, limits)):
        gang = gangs[int(row["workload"].removeprefix("job-"))]
        if row["outcome"] == "finished":
            finished[gang.number].append(float(row["started"]))
        elif row["started"] and row["ended"]:
            lost += gang.gpus * (float(row["ended"]) - float(row["started"]))
    if unfinished := sum(len(finished[gang.number]) < gang.pods for gang in gangs):
        raise TraceError(f"ykshim left {unfinished} jobs unfinished")
    return {number: max(starts) for number, starts in finished.items()}, lost


def objects(gangs, nodes, plugin, limits):
    made = [] if plugin else [manifests.gpu_class()]
    for name in (f"node-{number}" for number in range(nodes)):
        made.append(manifests.node(name, cpu=64, memory="512Gi", resources={PLUGIN_GPU: NODE_GPUS} if plugin else {}))
        made += [] if plugin else [manifests.gpu_slice(name, NODE_GPUS)]
    made += [] if plugin else [simulator.claim_template(f"gpus-{count}", count) for count in range(1, NODE_GPUS + 1)]
    return made + [_job(gang, plugin, limits) for gang in gangs]


def _job(gang, plugin, limits):
    name, size = f"job-{gang.number}", {"cpu": str(4 * gang.gpus), "memory": f"{32 * gang.gpus}Gi"}
    gpus = {PLUGIN_GPU: str(gang.gpus)} if plugin else {}
    groups = json.dumps([{"name": "workers", "minMember": gang.pods, "minResource": size | gpus}])
    notes = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "workers"}
    spec = {} if plugin else simulator.from_template(f"gpus-{gang.gpus}")
    spec |= {"activeDeadlineSeconds": gang.limit} if limits else {}
    pod = manifests.pod(
        name, **size, resources=gpus, labels={"applicationId": name}, annotations=notes if gang.pods > 1 else {}, **spec
    )
    return {
        "kind": "Job",
        "metadata": {"name": name, "annotations": simulator.times(gang.arrival, gang.duration)},
        "spec": {"parallelism": gang.pods, "template": {"metadata": pod["metadata"], "spec": pod["spec"]}},
    }
